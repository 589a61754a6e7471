"""A job's `output`."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.formats import MASK, SHARD_FORMATS, SUFFIXES, ShardKind
from tokenmill_beam.settings.paths import TRAIN, is_split_name
from tokenmill_beam.settings.trainers import TRAINERS
from tokenmill_beam.settings.values import JobError, Location, Number, Size, Text, one_of

OutputFormat = Annotated[str, one_of(SHARD_FORMATS)]
_OPTIONS_OF_TOKENS = ("suffix", "header", "mask")
_MOST_BYTES_AFTER_A_HEADER = (1 << 32) - 1
"""It counts the ids in 31 bits."""


class OutputSettings(Section):
    path: Location
    """A folder; local, `s3://` or `gs://`."""
    trainer: Annotated[str, one_of(TRAINERS)] | None = None
    """The [trainer](trainers.md) whose format and columns are the defaults, and whose configuration the card gives."""
    format: OutputFormat = "parquet"
    """The [format](trainers.md#formats) of the shards."""
    suffix: Annotated[str, one_of(SUFFIXES)] = "bin"
    """For `tokens`: the files' extension, and with it the index that OLMo-core (`npy`) or nanotron (`ds`) reads."""
    header: Literal["llm.c"] | None = None
    """For `tokens`: what comes before the ids."""
    mask: bool = False
    """For `tokens`: write a file with a byte for each id, which is 1 where the loss covers it."""
    shard_size: Annotated[Size, Field(ge=16)] | None = None
    """Input bytes for each shard, roughly, such as `64MB`. By default it follows the corpus size."""
    max_shards: Annotated[Number, Field(ge=1)] | None = None
    """The most shards in a split, for which a last stage [joins them](trainers.md#the-number-of-shards). Given
    splits share this number. Without `shard_size`,
    the default is what the format's readers and the Hub take."""
    shuffle_seed: Annotated[Number, Field(ge=0, lt=1 << 63)] | None = None
    """Shuffle the whole corpus. Without it, rows keep the input's order, with files sorted by name."""
    splits: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """Shares to hold out, such as `{validation: 0.01}`. The rest is `train`."""
    split_by: Text | None = None
    """The field whose hash picks a record's split. By default a conversation's first user message, a prompt, a
    query, or else the text."""

    @field_validator("path")
    @classmethod
    def _check_writable(cls, path: str) -> str:
        if path.startswith("hf://"):
            raise ValueError("the Hub is only for input. Write to a folder or a bucket")
        return path

    @field_validator("splits")
    @classmethod
    def _check_splits(cls, splits: dict[str, float]) -> dict[str, float]:
        for name in splits:
            if name == TRAIN or not is_split_name(name):
                raise ValueError(f"{name!r} can't name a held-out split. Use letters, digits and _, and not 'train'")
        if sum(splits.values()) >= 1 or len(splits) > 100:
            raise ValueError("must be at most 100 shares that sum to less than 1, as the rest is train")
        return dict(sorted(splits.items()))

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for key in _OPTIONS_OF_TOKENS:
            is_set = getattr(self, key) != type(self).model_fields[key].default
            if is_set and self.format != "tokens" and (not self.trainer or "format" in self.model_fields_set):
                raise JobError(f"output.{key}", "only applies when output.format is tokens")
        if self.header and (self.mask or self.suffix != "bin"):
            raise JobError("output.header", "would be taken for ids by the readers of a mask or of another suffix")
        return self

    @property
    def shard_kind(self) -> ShardKind:
        kind = SHARD_FORMATS[self.format]
        if self.format == "tokens":
            kind = kind._replace(extensions=SUFFIXES[self.suffix] + (MASK,) * self.mask)
        if self.header:
            kind = kind._replace(has_header=True, most_bytes=_MOST_BYTES_AFTER_A_HEADER)
        return kind._replace(**TRAINERS[self.trainer].of_shards) if self.trainer else kind
