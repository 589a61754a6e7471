"""Deciding how many copies each record gets, so that each source gives its share of a budget.

A source is taken whole as often as fits its share. The rest goes to the records with the lowest keys, which are a
seeded hash of their text. The last of those is found in two passes, without holding the keys of all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import shift_down, times
from tokenmill_beam.records.batch import INDEX, Batch
from tokenmill_beam.records.origins import origins_of
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.budget import Budget
from tokenmill_beam.stages.counting import HELD_OUT_TOKENS, MEASURES, CountRecordsStage, measures_name, places_name
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.numbering import Copies, Numbering
from tokenmill_beam.stages.stage import Report, Stage, Task, task_done
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.files import Model, StoredFile
from tokenmill_beam.store.origins import open_writer
from tokenmill_beam.store.output import UNUSED, WorkFile
from tokenmill_beam.store.tables import table_from

COPIES = f"{OURS}copies"
"""The column that says how often the shuffle is to give each document."""
_COPIES_FILE = "copies"
_MIXTURE_FILE = "mixture.json"

_BINS = 1 << 16
_KEYS_IN_A_BIN = (1 << 63) // _BINS


class Share(Model):
    """What a source gives to `train`."""

    available: int
    tokens: int
    unused: int
    repeats: int


class Mixture(Model):
    shares: list[Share]
    records: list[int]
    """For each part, with their copies."""
    text_size: int


class _Measured(NamedTuple):
    source: int
    numbers: Int64s
    keys: Int64s
    tokens: Int64s
    """0 for a held-out record."""
    is_held_out: NDArray[np.bool_]
    sizes: Int64s


class _Cut(NamedTuple):
    """Where a source's share ends: each record gets `epochs` copies, and one more if it is before this one."""

    epochs: int
    key: int
    number: int

    def copies(self, part: _Measured) -> Int64s:
        comes_before = (part.keys < self.key) | ((part.keys == self.key) & (part.numbers < self.number))
        return np.where(part.is_held_out, 1, np.where(comes_before, self.epochs + 1, self.epochs))


@dataclass(frozen=True)
class MixStage(Stage):
    counted: CountRecordsStage
    train: range
    """The numbers of the tasks that are mixed."""
    budget: Budget
    seed: int
    _: KW_ONLY
    name: str = "mixed"
    title: str = "Mixing"

    @cached_property
    def numbering(self) -> Numbering:
        return self.counted.numbering.of_tasks(self.train)

    def mixture(self) -> Mixture:
        return Mixture.model_validate_json(self.folder.fetch(_MIXTURE_FILE))

    def listed(self) -> WorkFile:
        """The list of the unused records."""
        return self.work_file(UNUSED)

    def tasks(self) -> Sequence[Task]:
        if refusal := self.budget.refusal(self.numbering.by_source("tokens", len(self.budget.names))):
            raise refusal
        return super().tasks()

    def work(self, part: Part, report: Report) -> Checkpoint:
        bins = np.zeros((len(self.budget.names), _BINS), np.int64)
        for own in self._parts():
            np.add.at(bins[own.source], own.keys // _KEYS_IN_A_BIN, own.tokens)
        available = bins.sum(axis=1).tolist()
        return task_done(part, self._write(self._cuts(bins, self.budget.targets(available)), available))

    def _parts(self) -> Iterator[_Measured]:
        for place in range(len(self.numbering.parts)):
            part = self.numbering.part_at(place)
            measures = np.frombuffer(self.counted.folder.fetch(measures_name(part)), MEASURES)
            keys = measures["hash"].astype(np.int64)
            _seed(keys, self.seed)
            numbers = self.numbering.records_at(place).start + np.arange(len(keys))
            tokens = measures["tokens"]
            source = int(self.numbering.parts["source"][place])
            yield _Measured(source, numbers, keys, np.maximum(tokens, 0), tokens == HELD_OUT_TOKENS, measures["size"])

    def _cuts(self, bins: Int64s, targets: Sequence[int]) -> list[_Cut]:
        """Each source's cut, from its tokens by ranges of keys. Only the range where its share ends is looked into."""
        epochs, rests = np.divmod(targets, np.maximum(bins.sum(axis=1), 1))
        ends = bins.cumsum(axis=1)
        last_bins = (ends > rests[:, None]).argmax(axis=1)
        found: list[list[Int64s]] = [[np.empty((3, 0), np.int64)] for _ in targets]
        for part in self._parts():
            inside = part.keys // _KEYS_IN_A_BIN == last_bins[part.source]
            found[part.source].append(np.stack((part.keys[inside], part.numbers[inside], part.tokens[inside])))
        cuts = []
        for source, last_bin in enumerate(last_bins):
            wanted = rests[source] - (ends[source, last_bin] - bins[source, last_bin])
            key, number = _end_of_share(np.hstack(found[source]), wanted) if rests[source] else (0, 0)
            cuts.append(_Cut(int(epochs[source]), key, number))
        return cuts

    def _write(self, cuts: Sequence[_Cut], available: Sequence[int]) -> list[StoredFile]:
        tokens, unused, repeats = ([0] * len(cuts) for _ in range(3))
        records = []
        text_size = 0
        draft = self.folder.draft(_COPIES_FILE)
        listed = self.folder.draft(UNUSED)
        with draft.writing() as path, open(path, "wb") as file, listed.writing() as to, open_writer(to) as writer:
            for place, part in enumerate(self._parts()):
                copies = cuts[part.source].copies(part)
                if not copies.all():
                    places = table_from(self.counted.folder.fetch(places_name(self.numbering.part_at(place))))
                    writer.write_table(origins_of(places.take(arrow(np.flatnonzero(copies == 0)))))
                file.write(copies.astype(Copies).tobytes())
                tokens[part.source] += int(copies @ part.tokens)
                unused[part.source] += int(np.sum(copies == 0))
                repeats[part.source] += int(np.maximum(copies - 1, 0).sum())
                records.append(int(copies.sum()))
                text_size += int(copies @ part.sizes)
        shares = [
            Share(available=own, tokens=tokens[source], unused=unused[source], repeats=repeats[source])
            for source, own in enumerate(available)
        ]
        mixture = Mixture(shares=shares, records=records, text_size=text_size)
        stored = self.folder.store(_MIXTURE_FILE, mixture.model_dump_json().encode())
        return [self.folder.publish(listed), self.folder.publish(draft), stored]


@dataclass(frozen=True)
class Mixed(Derived):
    """The documents that a budget takes, each with its number of copies. Only a shuffle makes more than one."""

    stage: MixStage

    def batches(self, part: Part) -> Iterator[Batch]:
        if part.id.task not in self.stage.train:
            yield from self.upstream.batches(part)
            return
        copies = self.stage.numbering.copies_in(f"{self.stage.folder.url}/{_COPIES_FILE}", part.id)
        for batch in self.stage.numbering.numbered(part.id, self.upstream.batches(part)):
            own = copies[batch.indices]
            yield batch.without([INDEX]).with_column(COPIES, arrow(own)).take(np.flatnonzero(own))


def _end_of_share(records: Int64s, wanted: int) -> tuple[int, int]:
    """The key and the number before which the records' tokens come nearest to those wanted.

    `records` has a row of keys, one of numbers and one of tokens.
    """
    keys, numbers, tokens = records[:, np.argsort(records[0], kind="stable")]
    ends = tokens.cumsum()
    last = int(np.searchsorted(ends, wanted, side="right"))
    is_taken = 2 * (ends[last] - wanted) < tokens[last]
    return int(keys[last]), int(numbers[last]) + (1 if is_taken else 0)


@kernel
def _seed(keys: Int64s, seed: int) -> None:
    """Turn hashes into keys of 63 bits that have nothing to do with which records are held out."""
    for index in range(len(keys)):
        keys[index] = shift_down(mix(keys[index] ^ mix(times(seed + 1, GOLDEN))), 1)
