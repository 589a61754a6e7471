"""A job's `output`."""

from typing import Annotated

from pydantic import Field, field_validator

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.paths import TRAIN, is_split_name
from tokenmill_beam.settings.values import Location, Number, Size, Text, one_of

OutputFormat = Annotated[str, one_of(SHARD_FORMATS)]


class OutputSettings(Section):
    path: Location
    """A folder; local, `s3://` or `gs://`."""
    format: OutputFormat = "parquet"
    """The format of the shards."""
    shard_size: Annotated[Size, Field(ge=16)] | None = None
    """Input bytes for each shard, roughly, such as `64MB`. By default it follows the corpus size."""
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
