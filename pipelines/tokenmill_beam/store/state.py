"""The state of an unfinished job, in its output's work folder.

Before a file is written, the state records its hash or, for a shard, the pattern of its name. Later the manifest
does. So a kill at any moment leaves nothing that the next run can't tell for ours.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, ValidationError

from tokenmill.errors import DataError
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.sources.changes import KnownFile, changed_files, stamp_fingerprint
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.manifest import Record, RelativePath, StoredFile
from tokenmill_beam.store.output import SHARD_NAME, TOKENIZER, WORK, Output
from tokenmill_beam.store.receipts import ReceiptBook, StageName

STATE = f"{WORK}/state.json"
ANY_SPLIT = "*"
"""A user's own pipeline tells its splits only as it writes them."""
_INPUTS = "inputs.json"
_STAGES_THAT_READ: tuple[StageName, ...] = ("unpacked", "counts", "survey", "shards")


class Switch(Record):
    """What it takes to put a whole staged output in the place of the earlier one."""

    pointers: list[RelativePath]
    """The files by which readers find the shards."""
    data: list[RelativePath]
    stale: list[RelativePath]
    """The earlier output's files that the new one doesn't have."""


class State(Record):
    identity: Identity | None = None
    """None while an earlier job's files are being removed."""
    attempt: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""
    is_staged: bool = False
    may_replace: bool = False
    """Whether the attempt was begun with leave to overwrite."""
    shard_kinds: list[tuple[str, str]] = Field(default_factory=list)
    """The split and the extension of the shards that are the attempt's."""
    files: dict[RelativePath, list[str]] = Field(default_factory=dict)
    """For each other file, the hashes of what the attempt has written to it."""
    switch: Switch | None = None
    """Once this is set, the staged output is the output."""

    def of(self, output: Output) -> Output:
        return Output(output.url, self.attempt, self.is_staged)

    def save(self, output: Output) -> None:
        output.root.write(STATE, self.model_dump_json().encode())

    def owns_shard(self, name: str) -> bool:
        found = SHARD_NAME.fullmatch(name)
        if found is None:
            return False
        extension = name[name.rindex(".") :]
        return (found["split"], extension) in self.shard_kinds or (ANY_SPLIT, extension) in self.shard_kinds

    def tokenizer_files(self, output: Output) -> dict[str, bytes] | None:
        """The files of a tokenizer that the attempt wrote in full, if they are still as it wrote them."""
        files = {}
        for path, hashes in self.files.items():
            if path.startswith(f"{TOKENIZER}/"):
                content = self.of(output).target.read(path)
                if content is None or StoredFile.of(path, content).sha256 not in hashes:
                    return None
                files[path.removeprefix(f"{TOKENIZER}/")] = content
        return files or None


class KnownInputs(Record):
    """The files that an attempt reads. They are apart from the state, which every worker reads for every part."""

    files: list[KnownFile]
    counted: list[RangeRead] = Field(default_factory=list)
    """What an earlier attempt read for a vocabulary that this one has taken over."""

    def save(self, output: Output) -> None:
        output.work.write(_INPUTS, self.model_dump_json().encode())


def read_state(output: Output) -> State:
    """One that is missing or damaged owns nothing."""
    try:
        return State.model_validate_json(output.root.read(STATE) or b"")
    except ValidationError:
        return State()


def check_attempt(output: Output) -> State:
    state = read_state(output)
    if state.attempt != output.attempt:
        raise DataError(f"another run has taken over {output.url}, or a worker can't reach it")
    return state


def read_inputs(output: Output) -> KnownInputs | None:
    try:
        return KnownInputs.model_validate_json(output.work.read(_INPUTS) or b"")
    except ValidationError:
        return None


def reads_so_far(output: Output) -> list[RangeRead]:
    """All that the attempt's finished work rests on."""
    known = read_inputs(output)
    receipts = (receipt for stage in _STAGES_THAT_READ for receipt in ReceiptBook.of(output, stage).read())
    return [*(known.counted if known else ()), *(read for receipt in receipts for read in receipt.tally.reads)]


def changes_to_input(state: State, output: Output, files: Sequence[InputFile]) -> list[str]:
    """How the files differ from those that an attempt has worked on."""
    assert state.identity is not None
    known = read_inputs(output)
    if known is None:
        return [] if state.identity.inputs == stamp_fingerprint(files) else ["their names, sizes or times"]
    if known.files == list(map(KnownFile.of, files)):
        return []
    has_vocabulary = state.identity.learns_tokenizer and state.tokenizer_files(output) is not None
    reads_all = state.identity.job["input"].get("limit") is None

    def was_counted(file: InputFile) -> bool:
        return has_vocabulary and reads_all and file.split == TRAIN

    return changed_files(known.files, reads_so_far(output), files, was_read=was_counted)
