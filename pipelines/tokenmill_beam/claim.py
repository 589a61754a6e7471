"""Taking an output folder for a job: what may be kept, what must go, and what is someone else's.

Every file that we write is on record before it exists, in the state file and later in the manifest. So a kill at
any moment leaves nothing that the next run can't tell for ours, and nothing else is ever replaced or removed.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Mapping

from pydantic import ValidationError

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill_beam.card import UNFINISHED_CARD
from tokenmill_beam.identity import Identity
from tokenmill_beam.job import TRAIN
from tokenmill_beam.manifest import MANIFEST, Manifest, Record, RelativePath, StoredFile, read_manifest
from tokenmill_beam.output import CARD, SHARD_NAME, TOKENIZER, WORK, Output, is_reserved
from tokenmill_beam.receipts import Receipt

_STATE = f"{WORK}/state.json"
_log = logging.getLogger("tokenmill")


class _State(Record):
    identity: Identity | None
    """None while an earlier job's files are being removed."""
    splits: list[str]
    files: dict[RelativePath, list[str]]
    """For each file but the shards, the hashes of what we have written to it."""


class Claim:
    """An output that is this job's to finish. `complete` is its manifest if there is nothing left to do."""

    def __init__(self, output: Output, identity: Identity, overwrite: bool) -> None:
        self.output, self._identity = output, identity
        self._splits = [TRAIN, *identity.job["output"]["splits"]]
        self.complete: Manifest | None = None
        sizes = storage.listing(output.url)
        manifest, stored = self._manifest(), self._stored_state()
        self._state = stored or _State(identity=None, splits=[], files={})
        if manifest and (stored is None or stored.identity):
            files = {file.path: [file.sha256] for file in manifest.files}
            self._state = _State(identity=Identity.of_manifest(manifest), splits=[*manifest.by_split()], files=files)
        elif stored:
            manifest = None
        earlier = self._state.identity
        changes = identity.changes_since(earlier) if earlier else []
        if manifest and manifest.rejected and identity.job["input"].get("on_bad_record") == "fail":
            changes.append("input.on_bad_record")
        if manifest and not changes and self._is_whole(manifest, sizes):
            self.complete = manifest
            self._remove_work()
            return
        self._refuse_strangers(sizes, manifest)
        keeps_tokenizer = earlier is not None and identity.has_tokenizer_of(earlier)
        has_work = any(name.startswith((f"{WORK}/shards/", f"{WORK}/survey/")) for name in sizes)
        has_work |= bool(earlier and not earlier.tokenizer and not keeps_tokenizer and self._tokenizer_names())
        if changes and (manifest or has_work) and not overwrite:
            raise SettingError(
                f"{output.url} holds the output of another job. What differs: {', '.join(changes)}.\n"
                "Run with --overwrite to replace it, or choose another output.path."
            )
        if manifest or changes or not earlier:
            self._start_afresh(sizes, keeps_tokenizer)
        storage.remove(output.url, (name for name in sizes if name.startswith(f"{WORK}/drafts/")))
        self.write({CARD: UNFINISHED_CARD})

    def write(self, files: Mapping[str, bytes]) -> list[StoredFile]:
        """Write files other than shards. Returns their entries for the manifest."""
        entries = [_entry(name, content) for name, content in files.items()]
        recorded = dict(self._state.files)
        for entry in entries:
            self._refuse_if_changed(entry.path)
            recorded[entry.path] = sorted({*recorded.get(entry.path, ()), entry.sha256})
        self._save(self._state.model_copy(update={"files": recorded}))
        for name, content in files.items():
            self.output.write(name, content)
        return entries

    def write_tokenizer(self, files: Mapping[str, bytes]) -> None:
        self.write({f"{TOKENIZER}/{name}": content for name, content in files.items()})

    def stored_tokenizer(self) -> dict[str, bytes] | None:
        """The files of a tokenizer that an earlier run of this job wrote in full."""
        found = {name.partition("/")[2]: storage.read(f"{self.output.url}/{name}") for name in self._tokenizer_names()}
        files = {name: content for name, content in found.items() if content is not None}
        return files if files and len(files) == len(found) else None

    def receipts(self, stage: str, folder: Output | None = None) -> list[Receipt]:
        """The receipts that still stand. A bucket keeps objects whole, so there a shard's size is check enough."""
        folder = folder or self.output
        ledger = folder.ledger(stage)
        receipts = ledger.read()
        files = [file for receipt in receipts for shard in receipt.shards for file in shard.files]
        sizes = storage.listing(folder.url) if files else {}
        damaged = dict(folder.faults(files, sizes, read=not storage.scheme(folder.url)))
        is_strict = self._identity.job["input"].get("on_bad_record") == "fail"

        def stands(receipt: Receipt) -> bool:
            is_whole = not any(file.path in damaged for shard in receipt.shards for file in shard.files)
            return is_whole and not (is_strict and receipt.tally.rejected)

        ledger.remove(receipt for receipt in receipts if not stands(receipt))
        return list(filter(stands, receipts))

    def finish(self, files: Mapping[str, bytes], manifest: Manifest) -> Manifest:
        """Write the card and the like, then the manifest, which lists them and the tokenizer."""
        stored = self._stored_state()
        if stored is None or stored.identity != self._state.identity:
            raise DataError(f"another run has taken over {self.output.url}")
        sizes = storage.listing(self.output.url)
        written = {file.path: file for shard in manifest.shards for file in shard.files}
        for path, fault in self.output.faults(written.values(), sizes, read=False):
            raise DataError(f"{self.output.url}/{path} is {fault}. Can all workers reach the output? Run again.")
        # A runner that retried a user's step may have left shards which no receipt names.
        storage.remove(self.output.url, (name for name in sizes if self._is_shard(name) and name not in written))
        tokenizer = [_entry(f"{TOKENIZER}/{name}", data) for name, data in (self.stored_tokenizer() or {}).items()]
        manifest = manifest.model_copy(update={"files": tokenizer + self.write(files)})
        self.output.write(MANIFEST, manifest.to_json())
        self._remove_work()
        return manifest

    def _manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.output.url)
        except DataError as error:
            raise SettingError(f"{error}.\nIt is in the way: move it, or choose another output.path.") from None

    def _stored_state(self) -> _State | None:
        content = storage.read(f"{self.output.url}/{_STATE}")
        try:
            return None if content is None else _State.model_validate_json(content)
        except ValidationError:
            raise DataError(f"{self.output.url}/{_STATE} is damaged. Remove the output and run again.") from None

    def _save(self, state: _State) -> None:
        self.output.write(_STATE, state.model_dump_json().encode())
        self._state = state

    def _is_shard(self, name: str) -> bool:
        found = SHARD_NAME.fullmatch(name)
        return found is not None and found[1] in self._state.splits

    def _tokenizer_names(self) -> list[str]:
        return sorted(name for name in self._state.files if name.startswith(f"{TOKENIZER}/"))

    def _is_whole(self, manifest: Manifest, sizes: Mapping[str, int]) -> bool:
        files = [file for shard in manifest.shards for file in shard.files]
        faults = dict(self.output.faults(files, sizes, read=not storage.scheme(self.output.url)))
        # People edit the card, which is no reason to do the job again.
        faults |= {file.path: "missing" for file in manifest.files if file.path not in sizes}
        for path, fault in list(faults.items())[:1]:
            _log.info("%s is %s, so the output is made again.", path, fault)
        return not faults

    def _refuse_strangers(self, sizes: Mapping[str, int], manifest: Manifest | None) -> None:
        listed = {file.path for shard in manifest.shards for file in shard.files} if manifest else None
        splits = self._state.splits + self._splits
        for name in sizes:
            if SHARD_NAME.fullmatch(name):
                is_ours = self._is_shard(name) if listed is None else name in listed
                if name.partition("/")[0] in splits and not is_ours:
                    raise self._in_the_way(name)
            elif name != MANIFEST and is_reserved(name) and name.rpartition("/")[0] in ("", TOKENIZER, *splits):
                self._refuse_if_changed(name)
        for name in (TOKENIZER, *self._splits):
            if name in sizes:
                raise self._in_the_way(name)

    def _refuse_if_changed(self, name: str) -> None:
        content = storage.read(f"{self.output.url}/{name}")
        if content is not None and hashlib.sha256(content).hexdigest() not in self._state.files.get(name, ()):
            raise self._in_the_way(name)

    def _in_the_way(self, name: str) -> SettingError:
        return SettingError(
            f"{self.output.url}/{name} is in the way, and is not as Tokenmill wrote it, so it won't be replaced.\n"
            "Move it, or choose another output.path."
        )

    def _start_afresh(self, sizes: Mapping[str, int], keeps_tokenizer: bool) -> None:
        self._save(self._state.model_copy(update={"identity": None}))
        self.write({CARD: UNFINISHED_CARD})
        storage.remove(self.output.url, {MANIFEST} & sizes.keys())
        kept = [CARD, *(self._tokenizer_names() if keeps_tokenizer else ())]
        ours = (
            name
            for name in sizes
            if (name in self._state.files and is_reserved(name)) or self._is_shard(name) or name.startswith(WORK + "/")
        )
        storage.remove(self.output.url, [name for name in ours if name not in (*kept, _STATE)])
        shutil.rmtree(self.output.spool, ignore_errors=True)
        files = {name: self._state.files[name] for name in kept}
        self._save(_State(identity=self._identity, splits=self._splits, files=files))

    def _remove_work(self) -> None:
        shutil.rmtree(self.output.spool, ignore_errors=True)
        system, path = storage.locate(self.output.work)
        with contextlib.suppress(FileNotFoundError):
            system.rm(path, recursive=True)


@contextlib.contextmanager
def locked(output: Output) -> Iterator[None]:
    """Keep other runs on this machine out. The lock is on the folder itself, and ends with the process."""
    if storage.scheme(output.url):
        yield
        return
    os.makedirs(output.url, exist_ok=True)
    folder = os.open(output.url, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DataError(f"another run is writing to {output.url}. Wait for it, or stop it first.") from None
        except OSError:
            pass  # Some network file systems can't lock a folder. As in a bucket, `finish` then catches a takeover.
        yield
    finally:
        os.close(folder)


def _entry(name: str, content: bytes) -> StoredFile:
    return StoredFile(path=name, bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
