"""The figures that travel with batches, and end up in checkpoints."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Annotated, Self

from pydantic import Field

from tokenmill.layouts.protocol import LayoutCounts
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.origins import Origin


@dataclass(frozen=True)
class Rejected:
    """The bad records of a block, which were skipped."""

    file: str
    """Its name within the corpus."""
    unit: str
    start: int
    """The byte of the file from which their numbers count."""
    packed: str
    """Their numbers, reasons and ids, in a few bytes each."""

    @classmethod
    def of(cls, origin: Origin, reasons: list[tuple[int, str, str | None]]) -> Self:
        packed = base64.b64encode(zlib.compress(json.dumps(reasons).encode(), 1)).decode()
        return cls(origin.name, origin.unit, origin.start, packed)

    @property
    def reasons(self) -> list[tuple[int, str, str | None]]:
        """Each record's number, reason and any id. Several that are of one line have the same number."""
        return list(map(tuple, json.loads(zlib.decompress(base64.b64decode(self.packed)))))


@dataclass(slots=True)
class Counters(LayoutCounts):
    """Figures that merge by adding."""

    progress: int = 0
    """Bytes of the stage's input that are done."""
    documents: int = 0
    rejected: int = 0
    encoded: int = 0
    """The ids that the tokenizer gave."""
    filtered_ids: int = 0
    """The encoded ids that a user's step left out."""
    padding: int = 0
    added_to_train_pieces: int = 0
    unknown: int = 0
    special_text: int = 0
    too_long: int = 0
    unbounded_scores: int = 0
    """The scores outside 0 to 1, which can't be probabilities."""
    checked_bytes: int = 0
    """Text that also went through the reference."""
    text_size: int = 0
    """For a count: the size of the good records."""
    good_records: int = 0
    available: int = 0
    """For a count of tokens: the tokens of the records that are not held out."""
    trained: int = 0
    """For records with an answer: the ids in the rows that the loss covers."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """The records of the input that are no data, by their kind."""
    left_out: Counter[str] = field(default_factory=Counter)
    """For each kind of thing that a chat template drops: the records in which it did."""
    unread_keys: Counter[str] = field(default_factory=Counter)
    """The keys of messages that neither we nor the template read."""
    held_out: Counter[str] = field(default_factory=Counter)
    """The records of each split but `train`."""
    names: Counter[str] = field(default_factory=Counter)
    """For a count: the labels or tags that occur."""
    classes: Counter[str] = field(default_factory=Counter)
    """Labels or tags in the rows, by their split and their number with a space between."""
    lengths: Counter[int] = field(default_factory=Counter)
    """Documents by their bin of `figures.LENGTH_EDGES`."""
    commonest: Counter[int] = field(default_factory=Counter)
    """An estimate of how often the commonest ids occur."""
    filled: Counter[str] = field(default_factory=Counter)
    """For each of `DocumentMaker.unseen`: the records that have it."""
    source_tokens: Counter[str] = field(default_factory=Counter)
    """The tokens in the rows of `train`, by the name of their source."""
    growth: Counter[str] = field(default_factory=Counter)
    """For a learned BPE, in a sample: the tokens at each size, or the bytes at size 0, by the size and the source."""
    removed: Counter[str] = field(default_factory=Counter)
    """In a user's own pipeline, as with the next two: what `Clean` and `Mix` did. A job has that from its stages."""
    unused: int = 0
    repeats: int = 0
    rejections: list[Rejected] = field(default_factory=list)
    reads: list[RangeRead] = field(default_factory=list)

    @classmethod
    def total(cls, all_counters: Iterable["Counters"]) -> Self:
        total = cls()
        for counters in all_counters:
            total.add(counters)
        return total

    def add(self, other: "Counters") -> None:
        for name in _NAMES:
            mine = getattr(self, name)
            theirs = getattr(other, name)
            if isinstance(mine, Counter):
                mine.update(theirs)
            elif isinstance(mine, list):
                mine.extend(theirs)
            else:
                setattr(self, name, mine + theirs)

    def plus(self, other: "Counters") -> "Counters":
        return Counters.total((self, other))


_NAMES = [one.name for one in fields(Counters)]

StoredCounters = Annotated[Counters, Field(validation_alias="tally", serialization_alias="tally")]
"""Counters as a field of a stored model, under the name that its files have for it."""
HISTOGRAMS = [name for name in _NAMES if isinstance(getattr(Counters(), name), Counter)]
