"""The state of an unfinished job, in its output's work folder.

Before a file is written, the state records its hash or, for a shard, the pattern of its name. Later the manifest
does. So a kill at any moment leaves nothing that the next run can't tell for ours.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap, zip_longest
from typing import Annotated, NamedTuple

from pydantic import Field, ValidationError

from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.settings.paths import STATE, TRAIN
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.planning.changes import InputChanges, KnownFile, changed_files, changes_by_stamps
from tokenmill_beam.store.checkpoints import CHECKPOINT_NAME, CheckpointStore, read_in_full
from tokenmill_beam.store.files import Model, RelativePath, StoredFile
from tokenmill_beam.store.long_lists import LongList, gzipped_lists, read_lists
from tokenmill_beam.store.manifest import sources_in
from tokenmill_beam.store.output import LEDGER, SHARD_NAME, TOKENIZER, Folder, Output

ANY_SPLIT = "*"
"""A wildcard for a user's own pipeline, which tells its splits only as it writes them."""
_INPUTS = "inputs.jsonl.gz"


class Switch(Model):
    """What it takes to put a whole staged output in the place of the earlier one."""

    pointers: list[RelativePath]
    """The files by which readers find the shards."""
    data: list[RelativePath]
    stale: list[RelativePath]
    """The earlier output's files that the new one doesn't have."""


class State(Model):
    identity: Identity | None = None
    """The attempt's job, or None while an earlier job's files are being removed."""
    attempt: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""
    is_staged: bool = False
    may_replace: bool = False
    """Whether the attempt was begun with leave to overwrite."""
    is_append: bool = False
    """Whether it stages only the shards that the output is to gain."""
    shard_kinds: list[tuple[str, str]] = Field(default_factory=list)
    """The split and the extension of the shards that are the attempt's."""
    files: dict[RelativePath, list[str]] = Field(default_factory=dict)
    """For each other file, the hashes of what the attempt has written to it."""
    unchecked: list[str] = Field(default_factory=list)
    """Files that are known for ours, though their hashes are lost."""
    switch: Switch | None = None
    """The switch that is under way. Once this is set, the staged output is the output."""

    @property
    def is_in_place(self) -> bool:
        """Whether an attempt has been writing to the folder itself."""
        return not self.is_staged and bool(self.files or self.unchecked)

    def of(self, output: Output) -> Output:
        return Output(output.url, self.attempt, self.is_staged)

    def save(self, output: Output) -> None:
        output.root.write(STATE, self.model_dump_json().encode())

    def owns(self, name: str) -> bool:
        """Whether a file is the attempt's. The ledger has a checksum of its own, and needs no hash."""
        is_ledger = name == LEDGER and self.is_in_place
        return is_ledger or name in self.files or name in self.unchecked or self.owns_shard(name)

    def owns_shard(self, name: str) -> bool:
        found = SHARD_NAME.fullmatch(name)
        if found is None:
            return False
        extension = found["extension"]
        return (found["split"], extension) in self.shard_kinds or (ANY_SPLIT, extension) in self.shard_kinds

    def tokenizer_files(self, output: Output) -> dict[str, bytes] | None:
        """The files of a tokenizer that the attempt wrote in full, if they are still as it wrote them."""
        return read_tokenizer(self.of(output).target, self.files)

    def changes_to_input(self, output: Output, files: Sequence[InputFile]) -> InputChanges:
        """How the files differ from those that the attempt has worked on."""
        assert self.identity is not None
        known = read_inputs(output)
        if known is None:
            return changes_by_stamps(self.identity.inputs, files)
        if all(starmap(operator.eq, zip_longest(known.files, map(KnownFile.of, files)))):
            return InputChanges()
        has_vocabulary = self.identity.learns_tokenizer and self.tokenizer_files(output) is not None
        reads_all = all(source.get("limit") is None for source in sources_in(self.identity.job).values())

        def was_counted(file: InputFile) -> bool:
            return has_vocabulary and reads_all and file.split == TRAIN

        return changed_files(known.files, reads_so_far(output), files, was_read=was_counted)


class KnownInputs(NamedTuple):
    """The files that an attempt reads. They are apart from the state, which every worker reads for every part."""

    files: LongList[KnownFile]
    counted: LongList[RangeRead]
    """What an earlier attempt read for a vocabulary that this one has taken over."""

    def save(self, output: Output) -> None:
        output.work.write(_INPUTS, gzipped_lists(b"{}", self._asdict()))


def tokenizer_paths(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{TOKENIZER}/{name}": content for name, content in sorted(files.items())}


def read_tokenizer(folder: Folder, hashes: Mapping[str, Sequence[str]]) -> dict[str, bytes] | None:
    """The tokenizer's files among those with hashes, if all are there and have one of theirs."""
    files = {}
    for path in hashes:
        if path.startswith(f"{TOKENIZER}/"):
            content = folder.read(path)
            if content is None or StoredFile.of(path, content).sha256 not in hashes[path]:
                return None
            files[path.removeprefix(f"{TOKENIZER}/")] = content
    return files or None


def read_state(output: Output) -> State:
    """Read an output's state. One that is missing or damaged owns nothing."""
    try:
        return State.model_validate_json(output.root.read(STATE) or b"")
    except ValidationError:
        return State()


def check_attempt(output: Output) -> State:
    return State.model_validate_json(output.own_state())


def read_inputs(output: Output) -> KnownInputs | None:
    head, pieces = read_lists(output.work.read(_INPUTS))
    return KnownInputs(LongList(KnownFile, pieces["files"]), LongList(RangeRead, pieces["counted"])) if head else None


def reads_so_far(output: Output) -> Iterator[RangeRead]:
    """All that the attempt's finished work rests on."""
    known = read_inputs(output)
    stages = sorted({found["stage"] for found in map(CHECKPOINT_NAME.fullmatch, output.work.listing()) if found})
    checkpoints = (checkpoint for stage in stages for checkpoint in CheckpointStore.of(output, stage).read())
    yield from known.counted if known else ()
    yield from (read for checkpoint in read_in_full(output, checkpoints) for read in checkpoint.counters.reads)
