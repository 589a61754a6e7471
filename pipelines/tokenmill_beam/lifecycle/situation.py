"""Looking at an output folder on a job's behalf. Nothing here writes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.storage import Stamp
from tokenmill.tokenizer_files import CONFIG
from tokenmill_beam.lifecycle.decision import Difference, Finished, Situation, Unfinished
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.state import ANY_SPLIT, State, read_inputs, read_state, read_tokenizer, reads_so_far
from tokenmill_beam.settings.paths import MANIFEST, TRAIN, WORK
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import is_compressed
from tokenmill_beam.sources.planning import changes
from tokenmill_beam.sources.planning.changes import InputChanges
from tokenmill_beam.store.files import StoredFile
from tokenmill_beam.store.finished import Description, find_changes, read_description, was_edited
from tokenmill_beam.store.integrity import Fault, Memo
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.long_lists import LongList
from tokenmill_beam.store.manifest import sources_in
from tokenmill_beam.store.output import (
    CARD,
    LEDGER,
    ORIGINS,
    REMOVED,
    SHARD_NAME,
    TOKENIZER,
    UNUSED,
    Output,
    is_reserved,
)


@dataclass(frozen=True)
class Request:
    """A job that wants the folder."""

    output: Output
    identity: Identity
    files: Sequence[InputFile] = ()
    """The input files. None are known for a user's own pipeline."""
    splits: Sequence[str] = (TRAIN, ANY_SPLIT)
    stand_in: Mapping[str, bytes] = field(default_factory=dict)
    """For a job that learns its tokenizer: the files of one that it has learned from no text."""


@dataclass(frozen=True)
class EarlierVocabulary:
    """A vocabulary that an earlier run learned, and that the job would learn again."""

    files: dict[str, bytes]
    counted: LongList[RangeRead]
    is_renewed: bool
    """Whether an overwrite learns it anew all the same, as it may come out otherwise or was asked for again."""


@dataclass
class Findings:
    """The situation, and what lies behind it, for whoever acts on the decision."""

    situation: Situation = field(default_factory=Situation)
    state: State = field(default_factory=State)
    listing: Mapping[str, Stamp] = field(default_factory=dict)
    description: Description | None = None
    """The description of the finished output."""
    is_input_checked: bool = False
    """Whether the finished output can tell if its input was edited."""
    vocabulary: EarlierVocabulary | None = None
    prefix: str = ""
    """What now comes before the names that the finished output has for its input files."""
    begun_with: Sequence[str] = ()
    """The files of an unfinished first run, if the job has new ones beside them."""

    @property
    def has_grown(self) -> bool:
        """Whether the job has new files, and is otherwise that of the finished output."""
        return self.situation.finished is not None and self.situation.finished.difference.is_growth


def look(request: Request) -> Findings:
    state = read_state(request.output)
    if state.switch and state.is_append:
        return Findings(Situation(Finished(Difference()), is_switching=True), state)
    if state.switch:
        # The staged output is the output now.
        staged = replace(request, output=Output(state.of(request.output).target.url))
        return Findings(replace(look(staged).situation, is_switching=True), state)
    try:
        description = read_description(request.output.root)
    except DataError as error:
        return Findings(Situation(obstacle=str(error)))
    return _Look(request, state, description).found


class _Look:
    def __init__(self, request: Request, state: State, description: Description | None) -> None:
        self._request = request
        self._output = request.output
        self._listing = self._output.root.listing()
        self._memo = Memo(self._output)
        if state.is_in_place and MANIFEST in self._listing:
            state = State()  # Its run ended just before it could clear up.
        elif state.is_in_place:
            description = None  # A first run writes its ledger before its manifest.
        elif description is None and not state.is_staged and self._output.has_unfinished_card():
            state = State(unchecked=list(filter(is_reserved, self._listing)))  # The state was lost.
        self._state = state
        self._description = description
        self.found = Findings(state=state, listing=self._listing, description=description, is_input_checked=True)

        finished = self._finished(description) if description else None
        unfinished = self._unfinished(state.identity) if state.identity else None
        strangers, edited = self._files_in_the_way()
        not_folders = [name for name in (TOKENIZER, *request.splits) if name in self._listing]
        self.found.situation = Situation(finished, unfinished, strangers, edited, not_folders)

    def _finished(self, description: Description) -> Finished:
        manifest = description.manifest
        identity = self._request.identity
        earlier = Identity.of_manifest(manifest)
        if identity.inputs is None or earlier.inputs is None:
            return Finished(Difference(is_unknown=True), cannot_grow="it is not known which files a pipeline read")
        settings = identity.changes_since(earlier)
        rejected = {name: source.rejected for name, source in manifest.sources.items()} or {"": manifest.rejected}
        if any(rejected.get(name) and own["on_bad_record"] == "fail" for name, own in sources_in(identity.job).items()):
            settings.append("input.on_bad_record")
        if "input.format" in settings and description.ledger and not _has_archives(description.ledger):
            settings.remove("input.format")  # Each file's own format is compared.
        would_learn_it = identity.would_learn_as(earlier)
        if settings and not would_learn_it:
            return Finished(Difference(settings))
        inputs = self._changes_to_input(description)
        doubt = None
        if manifest.format_version == 1 and self._was_input_written_to():
            self.found.is_input_checked = False
            doubt = "its input was written to since, and it has no hashes to tell whether that changed anything"
        if would_learn_it and not inputs:
            learned = read_tokenizer(self._output.root, {file.path: [file.sha256] for file in manifest.files})
            if learned and self._has_other_roles(learned):
                doubt = "this release gives its special tokens other roles"
            elif learned and self.found.is_input_checked and not (manifest.appended and settings):
                counted = description.ledger.reads if description.ledger else LongList(RangeRead)
                self.found.vocabulary = EarlierVocabulary(learned, counted, self._is_renewed(learned, bool(settings)))
        difference = Difference(settings, inputs)
        damage = [] if difference.beside_growth else self._damage(description)
        return Finished(difference, damage, None if difference else doubt, _why_it_cannot_grow(description))

    def _changes_to_input(self, description: Description) -> InputChanges:
        manifest, ledger, _ = description
        assert manifest.inputs is not None
        files = self._request.files
        fingerprint = manifest.inputs.fingerprint

        def was_checked(file: InputFile) -> bool:
            return self._memo.knows(file.url, file.stamp, fingerprint)

        if ledger:
            renamed = changes.named_as_before(ledger.files, files)
            # The memo knows that a file was part of this input, but not in which place.
            moved = {file.url for file, before in zip(files, renamed, strict=True) if file.name != before.name}

            def was_checked_there(file: InputFile) -> bool:
                return file.url not in moved and was_checked(file)

            by_place = changes.changed_files(ledger.files, ledger.reads, renamed, was_checked=was_checked_there)
            return by_place and (self._changes_by_name(ledger, was_checked) or by_place)
        if manifest.format_version == 1:
            return changes.changes_by_stamps(fingerprint, files)
        if (manifest.inputs.files, manifest.inputs.bytes) != (len(files), sum(file.size for file in files)):
            return InputChanges(others=["their number or sizes"])
        self.found.is_input_checked = all(map(was_checked, files))
        return InputChanges()

    def _changes_by_name(self, ledger: Ledger, was_checked: Callable[[InputFile], bool]) -> InputChanges:
        """The changes to the input, going by the files' names.

        The memo knows that a file is one of the earlier ones. It is trusted if the sizes tell which.
        """
        files = self._request.files
        prefixes = changes.likely_prefixes(ledger.files, files)
        is_known = was_checked if len(prefixes) == 1 else lambda file: False
        by_name = InputChanges()
        for prefix in prefixes:
            moved = ledger.under(prefix)
            by_name = changes.changed_files(moved.files, moved.reads, files, was_checked=is_known)
            self.found.prefix = prefix
            if Difference(inputs=by_name).is_growth:
                break
        return by_name

    def _was_input_written_to(self) -> bool:
        finished = self._listing[MANIFEST].changed
        return bool(finished) and any(file.stamp.changed > finished for file in self._request.files)

    def _has_other_roles(self, learned: Mapping[str, bytes]) -> bool:
        def roles(files: Mapping[str, bytes]) -> dict[str, str]:
            return {key: value for key, value in json.loads(files.get(CONFIG, "{}")).items() if key.endswith("_token")}

        return roles(learned) != roles(self._request.stand_in)

    def _damage(self, description: Description) -> list[Fault]:
        def is_trusted(file: StoredFile, stamp: Stamp) -> bool:
            return self._memo.knows(f"{self._output.url}/{file.path}", stamp, file.sha256)

        return find_changes(self._output.root, description, self._listing, is_trusted).damage

    def _unfinished(self, earlier: Identity) -> Unfinished:
        identity = self._request.identity
        attempt = self._state.of(self._output)
        difference = Difference(is_unknown=True)
        # An append, and the repair of what was appended to, hold a vocabulary of only some of their files.
        was_appended_to = self._description is not None and bool(self._description.manifest.appended)
        is_of_all_files = self._state.may_replace or not (self._state.is_append or was_appended_to)
        learned = self._state.tokenizer_files(attempt) if earlier.learns_tokenizer and is_of_all_files else None
        if identity.inputs is not None and earlier.inputs is not None:
            # So a budget that was refused can be put right without losing the cleaning and the counts.
            is_undecided = self._has_checkpoints("weighed") and not self._has_checkpoints("mixed", "shards")
            may_go_on = is_undecided and identity.differs_in_budget_alone(earlier)
            difference = Difference([] if may_go_on else identity.changes_since(earlier))
            would_learn_it = bool(learned and identity.would_learn_as(earlier) and not self._has_other_roles(learned))
            if would_learn_it or not difference:
                difference = replace(difference, inputs=self._state.changes_to_input(attempt, self._request.files))
            if learned and would_learn_it and not difference.inputs:
                counted = LongList.of(RangeRead, reads_so_far(attempt))
                self.found.vocabulary = EarlierVocabulary(learned, counted, self._is_renewed(learned, bool(difference)))
            if difference.inputs and not difference.settings and self._description is None:
                difference = self._as_growth(attempt) or difference
        taken_over = self.found.vocabulary.files if self.found.vocabulary else None
        loses_vocabulary = learned is not None and learned != taken_over
        has_work = loses_vocabulary or self._has_checkpoints("cleaned", "weighed", "spooled", "encoded", "shards")
        return Unfinished(difference, has_work, self._state.may_replace, self._state.is_append)

    def _as_growth(self, attempt: Output) -> Difference | None:
        """How the input differs from an unfinished first run's, if it only has more files."""
        known = read_inputs(attempt)
        if known is None:
            return None
        for prefix in changes.likely_prefixes(known.files, self._request.files):
            below = (file for file in self._request.files if file.name.startswith(prefix))
            files = [file._replace(name=file.name.removeprefix(prefix)) for file in below]
            if files and not self._state.changes_to_input(attempt, files).others:
                self.found.prefix = prefix
                self.found.begun_with = [file.name for file in known.files]
                old = {prefix + name for name in self.found.begun_with}
                new = [file.name for file in self._request.files if file.name not in old]
                return Difference(inputs=InputChanges(new))
        return None

    def _is_renewed(self, learned: Mapping[str, bytes], is_of_another_job: bool) -> bool:
        is_current = learned.get(CONFIG) == self._request.stand_in.get(CONFIG)
        return self._request.identity.has_steps or not is_of_another_job or not is_current

    def _has_checkpoints(self, *stages: str) -> bool:
        folders = tuple(f"{WORK}/{self._state.attempt}/{stage}/" for stage in stages)
        return any(name.startswith(folders) for name in self._listing)

    def _files_in_the_way(self) -> tuple[list[str], list[str]]:
        """The files with one of our names that no job wrote, and those that were edited since."""
        state = State() if self._state.is_staged else self._state
        manifest = self._description.manifest if self._description else None
        listed = {file.path: file.sha256 for file in manifest.all_files} if manifest else {}
        splits = {*self._request.splits, *(split for split, _ in state.shard_kinds)}
        splits.update(manifest.by_split() if manifest else ())
        if ANY_SPLIT in splits:
            splits.update(found["split"] for found in map(SHARD_NAME.fullmatch, self._listing) if found)
        folders = {"", TOKENIZER, ORIGINS, *splits}
        strangers = []
        altered = [fault.path for fault in self._description.faults] if self._description else []
        for name in sorted(self._listing):
            if name == MANIFEST or not is_reserved(name) or name.rpartition("/")[0] not in folders:
                continue
            if name == CARD and self._output.has_unfinished_card():
                continue
            if name not in listed and not state.owns(name):
                strangers.append(name)
            elif name not in (LEDGER, REMOVED, UNUSED) and not SHARD_NAME.fullmatch(name):
                hashes = [listed[name]] if name in listed else state.files.get(name, [])
                if storage.sha256(f"{self._output.url}/{name}") not in hashes and name not in state.unchecked:
                    altered.append(name)
        return strangers, [name for name in altered if was_edited(self._output.root, name)]


def _has_archives(ledger: Ledger) -> bool:
    """Whether the input had archives, or compressed files, which may be archives too."""
    return any(is_compressed(file.name) for file in ledger.files)


def _why_it_cannot_grow(description: Description) -> str | None:
    manifest = description.manifest
    sources = sources_in(manifest.job).values()
    if manifest.format_version == 1:
        return "it is of format version 1, which does not list its input files"
    if manifest.setting("input.tokens") or any(source.get("weight") for source in sources):
        return "it was made under a budget or weights, which new files would upset"
    if any(source.get("limit") for source in sources):
        return "it was made with input.limit"
    return None if description.ledger else f"its {LEDGER} is damaged. A run without the new files repairs that"
