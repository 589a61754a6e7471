"""manifest.json: what an output holds, and what made it. It is written last."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, ValidationError

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill.layouts import LAYOUTS, LayoutKind
from tokenmill_beam.settings.formats import SHARD_FORMATS, ShardKind
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.paths import MANIFEST
from tokenmill_beam.store.files import STAGING, Model, Origins, Shard, StoredFile

FORMAT_VERSION = 3

LEFT_OUT = "left_out_"
"""The prefix in `statistics` of each kind of thing that a chat template dropped."""
PASSED_OVER = "_passed_over"
"""The suffix of each kind of thing that lay in the input and was not read."""


class Inputs(Model):
    files: NonNegativeInt
    bytes: NonNegativeInt
    fingerprint: str
    commits: dict[str, str] = Field(default_factory=dict)
    """For each repository on the Hub: the commit that the latest run read."""


class TokenizerFacts(Model):
    sha256: str
    engine: str
    size: NonNegativeInt
    pad_id: int | None
    eos_id: int | None
    learned: dict[str, int]
    """For a tokenizer that was learned: how many tokens were counted, were distinct, and are covered."""


NO_TOKENIZER = TokenizerFacts(sha256="", engine="", size=0, pad_id=None, eos_id=None, learned={})


class SourceFigures(Model):
    documents: NonNegativeInt
    rejected: NonNegativeInt
    removed: NonNegativeInt
    unused: NonNegativeInt
    repeats: NonNegativeInt
    available_tokens: NonNegativeInt
    """The tokens that it had for `train` after cleaning."""
    tokens: NonNegativeInt
    """The tokens that it has in the rows of `train`."""
    share: float
    epochs: float


class StepFigures(Model):
    """What a cleaning step did. Bytes are those of text."""

    removed: NonNegativeInt = 0
    removed_bytes: NonNegativeInt = 0
    rewritten: NonNegativeInt = 0
    bytes_cut: int = 0
    scores: list[tuple[float, int]] = Field(default_factory=list)
    """How many records had each score, to two digits."""
    limits: list[float] = Field(default_factory=list)


class Appended(Model):
    first_task: NonNegativeInt
    """The number with which those of its shards begin."""
    shard_size: Annotated[int, Field(gt=0)]
    files: list[str]


class Manifest(Model):
    format_version: int
    job: dict[str, dict[str, Any]]
    inputs: Inputs | None
    """What was read, or None for the output of a user's own pipeline."""
    appended: list[Appended] = Field(default_factory=list)
    has_row_hashes: bool = False
    """Whether it grew from an output of format version 2, and so goes on picking splits as that did."""
    tokenizer: TokenizerFacts
    columns: list[str]
    """The layout's columns, without the kept ones."""
    dtype: str | None = None
    """The type of the ids, by NumPy's name."""
    classes: list[str] | None = None
    """The names of the labels or tags, by number."""
    versions: dict[str, str]
    documents: NonNegativeInt
    rejected: NonNegativeInt
    removed: NonNegativeInt = 0
    """The records that `clean` took out."""
    removed_by: dict[str, int] = Field(default_factory=dict)
    steps: dict[str, StepFigures] = Field(default_factory=dict)
    unused: NonNegativeInt = 0
    """The records that a budget left out."""
    repeats: NonNegativeInt = 0
    """The copies of records beyond their first."""
    sources: dict[str, SourceFigures] = Field(default_factory=dict)
    dropped: NonNegativeInt
    truncated: NonNegativeInt
    rows: NonNegativeInt
    tokens: NonNegativeInt
    statistics: dict[str, int]
    unread_keys: list[str] = Field(default_factory=list)
    """The keys of messages that neither Tokenmill nor the chat template read."""
    files: list[StoredFile]
    """Every other file that the job wrote."""
    shards: list[Shard]
    origins: list[Origins] = Field(default_factory=list)

    def to_json(self) -> bytes:
        shards = [shard.model_dump(exclude_none=True) for shard in self.shards]
        # Joining the encoder's pieces at once would take ten times the text's size.
        text = io.StringIO()
        json.dump(self.model_dump(exclude={"shards"}) | {"shards": shards}, text, indent=1)
        return f"{text.getvalue()}\n".encode()

    @property
    def shard_files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files]

    @property
    def part_files(self) -> list[StoredFile]:
        """The files that workers write."""
        return [*self.shard_files, *self.origins]

    @property
    def all_files(self) -> list[StoredFile]:
        return [*self.part_files, *self.files]

    @property
    def splits_by_row(self) -> bool:
        """Whether a record with an answer is held out by its whole encoded text."""
        return self.has_row_hashes or self.format_version < 3

    @property
    def shard_kind(self) -> ShardKind:
        return shard_kind_in(self.job)

    @property
    def left_out(self) -> dict[str, int]:
        """For each kind of thing that the chat template dropped: in how many records."""
        found = (name for name in self.statistics if name.startswith(LEFT_OUT))
        return {name.removeprefix(LEFT_OUT).replace("_", " "): self.statistics[name] for name in found}

    @property
    def first_source(self) -> dict[str, Any]:
        """The keys of the input. All sources name the same kinds of field."""
        return next(iter(sources_in(self.job).values()))

    @property
    def layout_kind(self) -> LayoutKind:
        return LAYOUTS[self.setting("layout.kind")]

    @property
    def prefix(self) -> str:
        """What every path begins with while an overwrite is moving files into place. At other times it is empty."""
        staging = re.match(STAGING, self.shards[0].path) if self.shards else None
        return staging[0] if staging else ""

    def under(self, prefix: str) -> Self:
        files = [file.under(prefix) for file in self.files]
        shards = [shard.under(prefix) for shard in self.shards]
        origins = [file.under(prefix) for file in self.origins]
        return self.model_copy(update={"files": files, "shards": shards, "origins": origins})

    def in_place(self) -> Self:
        """The manifest without the staging prefix on its paths."""
        if not self.prefix:
            return self
        return self.model_validate_json(self.model_dump_json().replace(f'"path":"{self.prefix}', '"path":"'))

    def with_files(self, entries: Iterable[StoredFile]) -> Self:
        """The manifest with more files, or with other entries for those that it has."""
        by_path = {file.path: file for file in (*self.files, *entries)}
        return self.model_copy(update={"files": list(by_path.values())})

    def by_split(self) -> dict[str, list[Shard]]:
        splits: dict[str, list[Shard]] = {}
        for shard in self.shards:
            splits.setdefault(shard.split, []).append(shard)
        return splits

    def of_split(self, split: str | None) -> Self:
        """The manifest with the shards of one split, or as it is."""
        splits = self.by_split()
        if split is not None and split not in splits:
            raise SettingError(f"--split must be one of {', '.join(splits)}")
        return self if split is None else self.model_copy(update={"shards": splits[split]})

    @property
    def has_ids(self) -> bool:
        """Whether its records have names of their own."""
        return any(source.get("id") for source in sources_in(self.job).values())

    @property
    def has_tokens_by_source(self) -> bool:
        """Whether it has sources whose tokens were counted. Those of records are counted only for a budget."""
        return any(source.tokens for source in self.sources.values())

    def setting(self, key: str) -> Any:
        section, name = key.split(".")
        return self.job.get(section, {}).get(name)

    @property
    def fill(self) -> float | None:
        """The share of a row that is not padding, where rows have one length."""
        length = self.setting("layout.length")
        kind = LAYOUTS.get(self.setting("layout.kind"))
        is_fixed = kind and kind.fills_length and self.setting("layout.pad") and isinstance(length, int)
        return self.tokens / (self.rows * length) if is_fixed and self.rows * length else None


def sources_in(job: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The settings of each source, from a described job. A single input has an empty name."""
    return job["input"].get("sources") or {"": job["input"]}


def shard_kind_in(job: Mapping[str, dict[str, Any]]) -> ShardKind:
    output = OutputSettings.model_construct(**job["output"])
    if output.format not in SHARD_FORMATS:
        raise DataError(f"{output.format!r} is not a format that this version of Tokenmill knows")
    return output.shard_kind


def digest(shards: Iterable[Shard]) -> str:
    return hashlib.sha256("".join(shard.sha256 for shard in shards).encode()).hexdigest()[:16]


class NewerFormat(DataError):
    """An output of a later format version. It may be whole, so it must not be taken for damaged."""


class _Versioned(Model):
    format_version: int = FORMAT_VERSION


def read_manifest(folder: str) -> Manifest | None:
    content = storage.read(f"{folder}/{MANIFEST}")
    if content is None:
        return None
    try:
        version = _Versioned.model_validate_json(content).format_version
        if version > FORMAT_VERSION:
            raise NewerFormat(f"{folder} has format version {version}. Upgrade Tokenmill to open it")
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        reason = f"{key}: {problem['msg']}" if key else problem["msg"]
        raise DataError(f"{folder}/{MANIFEST} is not a Tokenmill manifest ({reason})") from None
