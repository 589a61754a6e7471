"""Looking at an output folder on a job's behalf. Nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.storage import Stamp
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.sources.changes import changed_files, named_as_before, stamp_fingerprint
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.store.card import UNFINISHED_CARD
from tokenmill_beam.store.decision import Difference, Finished, Situation, Unfinished
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.integrity import MISSING, Fault, Memo, find_faults
from tokenmill_beam.store.ledger import Ledger, read_ledger
from tokenmill_beam.store.manifest import MANIFEST, Manifest, NewerFormat, StoredFile, read_manifest
from tokenmill_beam.store.output import CARD, FOR_PEOPLE, LEDGER, SHARD_NAME, TOKENIZER, WORK, Output, is_reserved
from tokenmill_beam.store.state import ANY_SPLIT, State, changes_to_input, read_state, reads_so_far


@dataclass(frozen=True)
class Request:
    """A job that wants the folder."""

    output: Output
    identity: Identity
    files: Sequence[InputFile] = ()
    """None are known for a user's own pipeline."""
    splits: Sequence[str] = (TRAIN, ANY_SPLIT)


@dataclass(frozen=True)
class Vocabulary:
    """One that an earlier run learned, and that the job would learn again."""

    files: dict[str, bytes]
    counted: list[RangeRead]


@dataclass(frozen=True)
class Found:
    """The situation, and the records behind it, for whoever acts on the decision."""

    situation: Situation
    state: State = field(default_factory=State)
    listing: Mapping[str, Stamp] = field(default_factory=dict)
    manifest: Manifest | None = None
    ledger: Ledger | None = None
    is_input_checked: bool = False
    """False for a finished output that has lost its ledger, and can't tell whether its input was edited."""
    vocabulary: Vocabulary | None = None


def look(request: Request) -> Found:
    state = read_state(request.output)
    if state.switch:
        return Found(Situation(is_switching=True), state)
    try:
        return _Look(request, state).found()
    except _Obstacle as obstacle:
        return Found(Situation(obstacle=str(obstacle)))


class _Obstacle(Exception):
    pass


class _Look:
    def __init__(self, request: Request, state: State) -> None:
        self._request = request
        self._output = request.output
        self._listing = self._output.root.listing()
        self._memo = Memo(self._output)
        self._state = state
        self._manifest: Manifest | None = None
        self._ledger: Ledger | None = None
        self._record_faults: list[Fault] = []
        self._vocabulary: Vocabulary | None = None
        self._is_input_checked = True

    def found(self) -> Found:
        self._read_records()
        finished = self._finished(self._manifest) if self._manifest else None
        unfinished = self._unfinished(self._state.identity) if self._state.identity else None
        strangers, edited = self._files_in_the_way()
        return Found(
            Situation(finished, unfinished, strangers=strangers, edited=edited),
            self._state,
            self._listing,
            self._manifest,
            self._ledger,
            self._is_input_checked,
            self._vocabulary,
        )

    def _read_records(self) -> None:
        """The manifest and the ledger, either of which makes up for the other."""
        is_in_place = not self._state.is_staged and bool(self._state.files)
        stored = read_ledger(self._output.root)
        try:
            manifest = read_manifest(self._output.url)
        except DataError as error:
            if stored is None or isinstance(error, NewerFormat):
                raise _Obstacle(str(error)) from None
            manifest = None
        if manifest is None:
            # A first run writes its ledger before its manifest, and is unfinished until then.
            if stored and not is_in_place:
                self._ledger, self._manifest = stored
                self._record_faults.append(Fault(MANIFEST, "altered" if MANIFEST in self._listing else MISSING))
            return
        if is_in_place:
            self._state = State()  # Its run ended just before it could clear up.
        self._manifest = manifest
        if stored and _belong_together(manifest, stored[1]):
            self._ledger, copy = stored
            if _figures(manifest) != _figures(copy):
                self._manifest = copy
                self._record_faults.append(Fault(MANIFEST, "altered"))
        elif manifest.format_version > 1:
            self._record_faults.append(Fault(LEDGER, "altered" if LEDGER in self._listing else MISSING))

    def _finished(self, manifest: Manifest) -> Finished:
        identity = self._request.identity
        earlier = Identity.of_manifest(manifest)
        if identity.inputs is None or earlier.inputs is None:
            return Finished(Difference(is_unknown=True))
        settings = identity.changes_since(earlier)
        if manifest.rejected and identity.job["input"]["on_bad_record"] == "fail":
            settings.append("input.on_bad_record")
        would_learn_it = identity.would_learn_as(earlier)
        if settings and not would_learn_it:
            return Finished(Difference(settings))
        inputs = self._changes_to_input(manifest)
        is_doubtful = manifest.format_version == 1 and self._was_input_written_to()
        if would_learn_it and not inputs and self._is_input_checked and not is_doubtful:
            self._take_vocabulary(manifest)
        difference = Difference(settings, inputs)
        if difference:
            return Finished(difference)
        return Finished(difference, self._damage(manifest), is_doubtful)

    def _changes_to_input(self, manifest: Manifest) -> list[str]:
        assert manifest.inputs is not None
        files = self._request.files
        fingerprint = manifest.inputs.fingerprint

        def was_checked(file: InputFile) -> bool:
            return self._memo.knows(file.url, file.stamp, fingerprint)

        if self._ledger:
            files = named_as_before(self._ledger.files, files)
            known = self._ledger.files
            return changed_files(known, self._ledger.reads, files, was_checked=was_checked)
        if manifest.format_version == 1:
            return [] if fingerprint == stamp_fingerprint(files) else ["their names, sizes or times"]
        if (manifest.inputs.files, manifest.inputs.bytes) != (len(files), sum(file.size for file in files)):
            return ["their number or sizes"]
        self._is_input_checked = all(map(was_checked, files))
        return []

    def _was_input_written_to(self) -> bool:
        finished = self._listing[MANIFEST].changed
        return bool(finished) and any(file.stamp.changed > finished for file in self._request.files)

    def _damage(self, manifest: Manifest) -> list[Fault]:
        def is_trusted(file: StoredFile, stamp: Stamp) -> bool:
            return self._memo.knows(f"{self._output.url}/{file.path}", stamp, file.sha256)

        files = (file for file in manifest.all_files if file.path != LEDGER)
        faults = find_faults(self._output.url, files, self._listing, is_trusted)
        damage = [fault for fault in faults if fault.problem == MISSING or fault.path not in FOR_PEOPLE]
        return damage + self._record_faults

    def _take_vocabulary(self, manifest: Manifest) -> None:
        hashes = {file.path: [file.sha256] for file in manifest.files}
        if files := State(files=hashes).tokenizer_files(self._output):
            self._vocabulary = Vocabulary(files, self._ledger.reads if self._ledger else [])

    def _unfinished(self, earlier: Identity) -> Unfinished:
        identity = self._request.identity
        attempt = self._state.of(self._output)
        difference = Difference(is_unknown=True)
        learned = self._state.tokenizer_files(attempt) if earlier.learns_tokenizer else None
        if identity.inputs is not None and earlier.inputs is not None:
            difference = Difference(identity.changes_since(earlier))
            would_learn_it = learned is not None and identity.would_learn_as(earlier)
            if would_learn_it or not difference:
                difference = replace(difference, inputs=changes_to_input(self._state, attempt, self._request.files))
            if learned and would_learn_it and not difference.inputs:
                self._vocabulary = Vocabulary(learned, reads_so_far(attempt))
        loses_vocabulary = learned is not None and (self._vocabulary is None or self._vocabulary.files != learned)
        stages = tuple(f"{WORK}/{attempt.attempt}/{stage}/" for stage in ("shards", "survey"))
        has_receipts = any(name.startswith(stages) for name in self._listing)
        return Unfinished(difference, has_receipts or loses_vocabulary, self._state.may_replace)

    def _files_in_the_way(self) -> tuple[list[str], list[str]]:
        """Among the files that have one of our names: those that no job wrote, and those that were edited since."""
        state = State() if self._state.is_staged else self._state
        listed = self._manifest.all_files if self._manifest else []
        hashes = state.files | {file.path: [file.sha256] for file in listed}
        splits = {*self._request.splits, *(split for split, _ in state.shard_kinds)}
        splits.update(self._manifest.by_split() if self._manifest else ())
        folders = {"", TOKENIZER, *splits}
        if ANY_SPLIT in splits:
            folders.update(found["split"] for found in map(SHARD_NAME.fullmatch, self._listing) if found)
        ours = [name for name in sorted(self._listing) if is_reserved(name) and name.rpartition("/")[0] in folders]
        strangers = [name for name in (TOKENIZER, *self._request.splits) if name in self._listing]
        edited = [MANIFEST] if Fault(MANIFEST, "altered") in self._record_faults else []
        for name in ours:
            if name == MANIFEST or (name == CARD and self._output.root.read(CARD) == UNFINISHED_CARD):
                continue
            if name not in hashes and not state.owns_shard(name):
                strangers.append(name)
            elif _can_be_edited(name) and storage.sha256(f"{self._output.url}/{name}") not in hashes[name]:
                edited.append(name)
        return strangers, edited


def _can_be_edited(name: str) -> bool:
    return name != LEDGER and not SHARD_NAME.fullmatch(name)


def _belong_together(manifest: Manifest, copy: Manifest) -> bool:
    """A ledger that was copied in from another output has neither the listed hash nor the same shards."""
    return copy.files[-1] in manifest.files or copy.shards == manifest.shards


def _figures(manifest: Manifest) -> Manifest:
    """The manifest's own word stands on which job it is of."""
    return manifest.model_copy(update={"job": {}, "versions": {}})
