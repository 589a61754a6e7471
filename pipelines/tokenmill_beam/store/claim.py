"""Taking an output folder for a job: what may be kept, what must go, and what is someone else's.

Before we write a file, the state file records its hash or, for a shard, the pattern of its name. Later the manifest
does. So a kill at any moment leaves nothing that the next run can't tell for ours.
"""

import hashlib
import logging
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field, ValidationError

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill_beam.job.schema import TRAIN
from tokenmill_beam.store.card import UNFINISHED_CARD
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.manifest import MANIFEST, Manifest, Record, RelativePath, StoredFile, read_manifest
from tokenmill_beam.store.output import CARD, SHARD_NAME, STATE, TOKENIZER, WORK, Output, is_reserved
from tokenmill_beam.store.shards import shard_format

_log = logging.getLogger("tokenmill")


class _State(Record):
    identity: Identity | None = None
    """None while an earlier job's files are being removed."""
    attempt: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""
    shard_kinds: list[tuple[str, str]] = Field(default_factory=list)
    """The split and the extension of the shards that are ours."""
    files: dict[RelativePath, list[str]] = Field(default_factory=dict)
    """For each other file, the hashes of what we have written to it."""


class Claim:
    """An output that is this job's to finish. `complete` is its manifest if there is nothing left to do."""

    def __init__(self, output: Output, identity: Identity, overwrite: bool) -> None:
        self.output, self._identity = output, identity
        self._splits = [TRAIN, *identity.job["output"]["splits"]]
        sizes = storage.listing(output.url)
        self._state, manifest = self._what_is_there()
        changes = self._changes(manifest)
        self.complete = manifest if manifest and not changes and self._is_whole(manifest, sizes) else None
        if self.complete:
            self._remove_work()
            return
        self._refuse_strangers(sizes, manifest)
        if changes and not overwrite and (manifest or self._has_work(sizes)):
            raise SettingError(
                f"{output.url} holds the output of another job. What differs: {', '.join(changes)}.\n"
                "Run with --overwrite to replace it, or choose another output.path."
            )
        if manifest or changes or not self._state.identity:
            self._start_afresh(sizes)
        self.output = replace(output, attempt=self._state.attempt)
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
        self.output.check_attempt()
        self.write({f"{TOKENIZER}/{name}": content for name, content in files.items()})

    def stored_tokenizer(self) -> dict[str, bytes] | None:
        """The files of a tokenizer that an earlier run of this job wrote in full."""
        found = {name.partition("/")[2]: storage.read(f"{self.output.url}/{name}") for name in self._tokenizer_names()}
        files = {name: content for name, content in found.items() if content is not None}
        return files if files and len(files) == len(found) else None

    def finish(self, files: Mapping[str, bytes], manifest: Manifest) -> Manifest:
        """Write the card and the like, then the manifest, which lists them and the tokenizer."""
        self.output.check_attempt()
        sizes = storage.listing(self.output.url)
        written = {file.path: file for file in manifest.shard_files}
        for path, fault in self.output.faults(written.values(), sizes, read=False):
            raise DataError(f"{self.output.url}/{path} is {fault}. Can all workers reach the output? Run again.")
        # A runner that retried a user's step may have left shards which no receipt names.
        storage.remove(self.output.url, (name for name in sizes if self._is_our_shard(name) and name not in written))
        tokenizer = [_entry(f"{TOKENIZER}/{name}", data) for name, data in (self.stored_tokenizer() or {}).items()]
        manifest = manifest.model_copy(update={"files": tokenizer + self.write(files)})
        self.output.write(MANIFEST, manifest.to_json())
        self._remove_work()
        return manifest

    def _what_is_there(self) -> tuple[_State, Manifest | None]:
        """The folder's state, and its manifest unless that is already on its way out."""
        try:
            manifest, content = read_manifest(self.output.url), storage.read(f"{self.output.url}/{STATE}")
            stored = None if content is None else _State.model_validate_json(content)
        except DataError as error:
            raise SettingError(f"{error}.\nIt is in the way: move it, or choose another output.path.") from None
        except ValidationError:
            raise DataError(f"{self.output.url}/{STATE} is damaged. Remove the output and run again.") from None
        if manifest is None or (stored and stored.identity is None):
            return stored or _State(), None
        return _State(
            identity=Identity.of_manifest(manifest),
            shard_kinds=sorted({_kind(file.path) for file in manifest.shard_files}),
            files={file.path: [file.sha256] for file in manifest.files},
        ), manifest

    def _changes(self, manifest: Manifest | None) -> list[str]:
        changes = self._identity.changes_since(self._state.identity) if self._state.identity else []
        is_strict = self._identity.job["input"].get("on_bad_record") == "fail"
        return changes + ["input.on_bad_record"] * bool(manifest and manifest.rejected and is_strict)

    def _keeps_tokenizer(self) -> bool:
        return self._state.identity is not None and self._identity.has_tokenizer_of(self._state.identity)

    def _has_work(self, sizes: Mapping[str, int]) -> bool:
        """Whether starting afresh would throw away anything that took time."""
        was_learned = self._state.identity is not None and self._state.identity.tokenizer is None
        stages = tuple(f"{WORK}/{self._state.attempt}/{stage}/" for stage in ("shards", "survey"))
        loses_vocabulary = was_learned and bool(self._tokenizer_names()) and not self._keeps_tokenizer()
        return loses_vocabulary or any(name.startswith(stages) for name in sizes)

    def _is_whole(self, manifest: Manifest, sizes: Mapping[str, int]) -> bool:
        faults = dict(self.output.faults(manifest.shard_files, sizes, read=not storage.scheme(self.output.url)))
        # People edit the card, which is no reason to do the job again.
        faults |= {file.path: "missing" for file in manifest.files if file.path not in sizes}
        for path, fault in list(faults.items())[:1]:
            _log.info("%s is %s, so the output is made again.", path, fault)
        return not faults

    def _refuse_strangers(self, sizes: Mapping[str, int], manifest: Manifest | None) -> None:
        listed = {file.path for file in manifest.shard_files} if manifest else None
        splits = {*self._splits, *(split for split, _ in self._state.shard_kinds)}
        for name in sizes:
            if name in (TOKENIZER, *self._splits):
                raise self._in_the_way(name)
            if SHARD_NAME.fullmatch(name):
                is_ours = self._is_our_shard(name) if listed is None else name in listed
                if name.partition("/")[0] in splits and not is_ours:
                    raise self._in_the_way(name)
            elif name != MANIFEST and is_reserved(name) and name.rpartition("/")[0] in ("", TOKENIZER, *splits):
                self._refuse_if_changed(name)

    def _refuse_if_changed(self, name: str) -> None:
        content = storage.read(f"{self.output.url}/{name}")
        if content is not None and hashlib.sha256(content).hexdigest() not in self._state.files.get(name, ()):
            raise self._in_the_way(name)

    def _in_the_way(self, name: str) -> SettingError:
        return SettingError(
            f"{self.output.url}/{name} is in the way, and is not as Tokenmill wrote it, so it won't be replaced.\n"
            "Move it, or choose another output.path."
        )

    def _start_afresh(self, sizes: Mapping[str, int]) -> None:
        kept = [CARD, *(self._tokenizer_names() if self._keeps_tokenizer() else ())]
        self._save(self._state.model_copy(update={"identity": None, "attempt": ""}))
        self.write({CARD: UNFINISHED_CARD})
        storage.remove(self.output.url, {MANIFEST} & sizes.keys())
        ours = {name for name in self._state.files if is_reserved(name)}
        ours |= {name for name in sizes if self._is_our_shard(name) or name.startswith(f"{WORK}/")}
        storage.remove(self.output.url, (ours & sizes.keys()) - {*kept, STATE})
        shutil.rmtree(self.output.spools, ignore_errors=True)
        extensions = shard_format(self._identity.job["output"]["format"]).EXTENSIONS
        kinds = [(split, extension) for split in self._splits for extension in extensions]
        files = {name: self._state.files[name] for name in kept}
        self._save(_State(identity=self._identity, attempt=uuid.uuid4().hex, shard_kinds=kinds, files=files))

    def _save(self, state: _State) -> None:
        self.output.write(STATE, state.model_dump_json().encode())
        self._state = state

    def _is_our_shard(self, name: str) -> bool:
        return bool(SHARD_NAME.fullmatch(name)) and _kind(name) in self._state.shard_kinds

    def _tokenizer_names(self) -> list[str]:
        return sorted(name for name in self._state.files if name.startswith(f"{TOKENIZER}/"))

    def _remove_work(self) -> None:
        shutil.rmtree(self.output.spools, ignore_errors=True)
        storage.remove_all(f"{self.output.url}/{WORK}")


def _kind(shard: str) -> tuple[str, str]:
    return shard.partition("/")[0], "." + shard.rpartition(".")[2]


def _entry(name: str, content: bytes) -> StoredFile:
    return StoredFile(path=name, bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
