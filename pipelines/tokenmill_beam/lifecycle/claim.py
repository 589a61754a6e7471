"""Acting on a decision: taking the folder for a job, and writing the files beside its shards."""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill.spec import TokenizerSpec
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.lifecycle.decision import Action, Decision, decide, in_the_way
from tokenmill_beam.lifecycle.situation import Findings, Request, look
from tokenmill_beam.lifecycle.state import KnownInputs, State, check_attempt, read_inputs, read_state, tokenizer_paths
from tokenmill_beam.lifecycle.switch import carry_out, clear_work, commit
from tokenmill_beam.settings.paths import MANIFEST, STATE, WORK
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.planning.changes import KnownFile
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.files import StoredFile
from tokenmill_beam.store.finished import was_edited
from tokenmill_beam.store.integrity import Memo
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.long_lists import LongList
from tokenmill_beam.store.manifest import Manifest, shard_kind_in
from tokenmill_beam.store.output import CARD, ORIGINS, UNFINISHED_CARD, Folder, Output, WorkFile, is_reserved

Files = Mapping[str, bytes | WorkFile]
_OF_ORIGINS = (ORIGINS, f".{ORIGINS}")


def look_and_decide(request: Request, *, overwrite: bool, append: bool = False) -> tuple[Findings, Decision]:
    """Look and decide, for a run that holds the folder's lock. A switch was decided earlier, and is finished first."""
    state = read_state(request.output)
    if state.switch:
        carry_out(state.of(request.output), state.switch)
    found = look(request)
    if overwrite and found.vocabulary and found.vocabulary.is_renewed:
        found = replace(found, vocabulary=None)
    finished = found.situation.finished
    if state.switch and state.may_replace and finished and not finished.difference:
        overwrite = False  # That was this job's own.
    return found, permitted(request, decide(found.situation, overwrite=overwrite, append=append))


def leave_complete(request: Request, found: Findings, decision: Decision) -> Manifest:
    """Clear away what an earlier run left behind, if anything."""
    assert found.description is not None
    if not decision.keeps_unfinished and any(name.startswith(f"{WORK}/") for name in found.listing):
        clear_work(request.output)
    remember(request, found.description.manifest, found.listing)
    return found.description.manifest


def remember(request: Request, manifest: Manifest, listing: Mapping[str, storage.Stamp]) -> None:
    """Note that the input and the shards are as the manifest says, so that the next run need not read them.

    Local shards are always read, since a disk can lose bytes without a trace.
    """
    assert manifest.inputs is not None
    memo = Memo(request.output)
    for file in request.files:
        memo.learn(file.url, file.stamp, manifest.inputs.fingerprint)
    if storage.scheme(request.output.url):
        for shard in manifest.part_files:
            memo.learn(f"{request.output.url}/{shard.path}", listing[shard.path], shard.sha256)
    memo.save()


def permitted(request: Request, decision: Decision) -> Decision:
    if decision.action == Action.REFUSE:
        raise SettingError(f"{request.output.url} {decision.reason}")
    return decision


@dataclass(frozen=True)
class Claim:
    """An attempt's right to write to an output. It lasts until the output is finished, or another job takes it."""

    output: Output

    @classmethod
    def take(cls, request: Request, found: Findings, decision: Decision, overwrite: bool) -> "Claim":
        """Take the folder. A finished output stays, and an unfinished one's work goes unless the decision keeps it."""
        # Without its drafts, a worker of an earlier run can't publish the shard that it is writing.
        storage.remove_all(request.output.root.drafts)
        resumed = found.state.model_copy(update={"identity": request.identity})
        state = resumed if decision.keeps_unfinished else _new_state(request, found, decision, overwrite)
        claim = cls(state.of(request.output))
        counted: Iterable[RangeRead] = found.vocabulary.counted if found.vocabulary else []
        if decision.keeps_unfinished:
            known = read_inputs(claim.output)
            counted = known.counted if known else []
        else:
            _remove_unfinished_files(request.output, found, kept=state.files)
        files = LongList.of(KnownFile, map(KnownFile.of, request.files))
        KnownInputs(files, LongList.of(RangeRead, counted)).save(claim.output)
        state.save(request.output)
        if not state.is_staged:
            claim.write({CARD: UNFINISHED_CARD})
        if found.vocabulary:
            claim.write_tokenizer(found.vocabulary.files)
        if not decision.keeps_unfinished:
            _remove_earlier_work(request.output, found)
        return claim

    def write(self, files: Files) -> list[StoredFile]:
        """Write files other than shards. Returns their entries for the manifest."""
        state = check_attempt(self.output)
        entries = entries_of(files)
        hashes = {entry.path: sorted({*state.files.get(entry.path, ()), entry.sha256}) for entry in entries}
        if CARD in files:
            self._refuse_edited_card(state)
        state.model_copy(update={"files": state.files | hashes}).save(self.output)
        _put(files, self.output.target)
        return entries

    def write_tokenizer(self, files: Mapping[str, bytes]) -> None:
        self.write(tokenizer_paths(files))

    def share_tokenizer(self, spec: TokenizerSpec) -> None:
        """Put the job's tokenizer where its workers will look for it."""
        self.write_tokenizer(spec.files)
        StoredTokenizer(self.output).describe(spec)

    def stored_tokenizer(self) -> dict[str, bytes] | None:
        return check_attempt(self.output).tokenizer_files(self.output)

    def check_input(self, files: Sequence[InputFile]) -> None:
        """Refuse changed input. Workers notice another size or time, and this notices an edit that kept both."""
        now = []
        for file in files:
            stamp = file.stamp if storage.scheme(file.url) else storage.stamp(file.url)
            now.append(file if stamp in (None, file.stamp) else file._replace(stamp=stamp))
        if changes := check_attempt(self.output).changes_to_input(self.output, now):
            raise DataError(f"the input changed during the run ({changes}). When it is final, run again.")

    def check_shards(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Check the shards against their checkpoints, as a superseded worker may have written over one."""
        target = self.output.target
        if faults := CheckpointStore.of(self.output, "shards").faults(checkpoints, trusts_versions=True):
            raise DataError(f"{target.url}/{faults[0]}. Can all workers reach the output? Run again.")
        # A runner that retried a user's step may have left shards which no checkpoint names.
        state = check_attempt(self.output)
        named = {file.path for checkpoint in checkpoints for file in checkpoint.files}
        storage.remove(target.url, (name for name in target.listing() if state.owns_shard(name) and name not in named))

    def finish(self, files: Files, ledger: Ledger, interim: Mapping[str, bytes]) -> Manifest:
        """Write the card and the like, and then the ledger and the manifest, which list them.

        `interim` are the files that lead readers to the shards while those are staged.
        """
        entries = self.write(files)
        manifest = ledger.write_with_manifest(self.output.target, entries)
        if self.output.is_staged:
            carry_out(self.output, commit(self.output, manifest, interim))
        else:
            clear_work(self.output)
        return manifest

    def restore_shards(self, paths: Sequence[str]) -> None:
        """For a repair: put staged shards in the place of damaged ones."""
        root = self.output.root
        storage.in_parallel(lambda path: root.copy_from(self.output.target, path), paths, root.url)

    def restore(self, files: Files, manifest: Manifest, ledger: Ledger | None) -> Manifest:
        """End a repair with the other files. Another release may word one otherwise, so their hashes go first."""
        check_attempt(self.output)
        root = self.output.root
        entries = entries_of(files)
        if ledger:
            manifest = ledger.write_with_manifest(root, entries)
        else:
            manifest = manifest.with_files(entries)
            root.update(MANIFEST, manifest.to_json())
        _put(files, root)
        clear_work(self.output)
        return manifest

    def _refuse_edited_card(self, state: State) -> None:
        content = self.output.target.read(CARD)
        is_ours = content is None or StoredFile.of(CARD, content).sha256 in state.files.get(CARD, ())
        if not is_ours and was_edited(self.output.target, CARD):
            raise SettingError(f"{self.output.url} {in_the_way([CARD])}")


def entries_of(files: Files) -> list[StoredFile]:
    return [one.entry if isinstance(one, WorkFile) else StoredFile.of(name, one) for name, one in files.items()]


def _put(files: Files, folder: Folder) -> None:
    for name, content in files.items():
        if isinstance(content, WorkFile):
            folder.copy_from(content.folder, name)
        else:
            folder.update(name, content)


def _new_state(request: Request, found: Findings, decision: Decision, overwrite: bool) -> State:
    is_staged = found.description is not None
    extensions = shard_kind_in(request.identity.job).extensions
    # A vocabulary that is in its place already stays there.
    kept = tokenizer_paths(found.vocabulary.files) if found.vocabulary and not is_staged else {}
    return State(
        identity=request.identity,
        attempt=uuid.uuid4().hex,
        is_staged=is_staged,
        may_replace=overwrite,
        is_append=decision.action == Action.APPEND,
        shard_kinds=[(split, f".{extension}") for split in request.splits for extension in extensions] + [_OF_ORIGINS],
        files={path: [StoredFile.of(path, content).sha256] for path, content in kept.items()},
    )


def _remove_unfinished_files(output: Output, found: Findings, kept: Collection[str]) -> None:
    """Remove an unfinished job's files. Its state owns them until they are gone, but names no job to resume."""
    state = found.state
    if state.is_staged:
        return
    ours = (name for name in found.listing if state.owns(name))
    leaving = [name for name in ours if is_reserved(name) and name not in (CARD, *kept)]
    if leaving:
        state.model_copy(update={"identity": None, "attempt": ""}).save(output)
        output.root.write(CARD, UNFINISHED_CARD)
        storage.remove(output.url, leaving)


def _remove_earlier_work(output: Output, found: Findings) -> None:
    storage.remove(output.url, (name for name in found.listing if name.startswith(f"{WORK}/") and name != STATE))
    storage.remove_all(output.spools.url)
