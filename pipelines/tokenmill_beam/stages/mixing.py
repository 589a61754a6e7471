"""Deciding how many copies each record gets, so that each source gives its share of a budget.

A source is taken whole as often as fits its share. The rest goes to the records with the lowest keys, which are a
seeded hash of their text. The last of those is found in two passes, without holding the keys of all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import shift_down, times
from tokenmill_beam.sources.tasks import TaskTable
from tokenmill_beam.stages.budget import Budget
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.steps.mixing.survey import HELD_OUT, MEASURES, measures_name
from tokenmill_beam.steps.selector import Copies
from tokenmill_beam.store.manifest import Model, StoredFile
from tokenmill_beam.store.output import Folder

COPIES_FILE = "copies"
MIXTURE_FILE = "mixture.json"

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


class _Part(NamedTuple):
    source: int
    numbers: Int64s
    keys: Int64s
    tokens: Int64s
    """0 for a held-out record."""
    is_held_out: NDArray[np.bool_]
    sizes: Int64s


class _Cut(NamedTuple):
    """Each record gets `epochs` copies, and one more if it comes before the one of this key and number."""

    epochs: int
    key: int
    number: int

    def copies(self, part: _Part) -> Int64s:
        comes_before = (part.keys < self.key) | ((part.keys == self.key) & (part.numbers < self.number))
        return np.where(part.is_held_out, 1, np.where(comes_before, self.epochs + 1, self.epochs))


@dataclass(frozen=True)
class Mixer:
    budget: Budget
    seed: int
    numbering: Numbering
    tasks: TaskTable
    folder: Folder

    def mix(self) -> list[StoredFile]:
        bins = np.zeros((len(self.budget.names), _BINS), np.int64)
        for part in self._parts():
            np.add.at(bins[part.source], part.keys // _KEYS_IN_A_BIN, part.tokens)
        available = bins.sum(axis=1).tolist()
        return self._write(self._cuts(bins, self.budget.targets(available)), available)

    def _parts(self) -> Iterator[_Part]:
        for place in range(self.numbering.part_count):
            part = self.numbering.part_at(place)
            measures = np.frombuffer(self.folder.fetch(measures_name(part)), MEASURES)
            keys = measures["hash"].astype(np.int64)
            _seed(keys, self.seed)
            numbers = self.numbering.records_at(place).start + np.arange(len(keys))
            tokens = measures["tokens"]
            source = self.tasks.source(part.task)
            yield _Part(source, numbers, keys, np.maximum(tokens, 0), tokens == HELD_OUT, measures["size"])

    def _cuts(self, bins: Int64s, targets: Sequence[int]) -> list[_Cut]:
        """`bins` has each source's tokens by ranges of keys. Only the range in which its share ends is looked into."""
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
        draft = self.folder.draft(COPIES_FILE)
        with draft.writing() as path, open(path, "wb") as file:
            for part in self._parts():
                copies = cuts[part.source].copies(part)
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
        return [self.folder.publish(draft), self.folder.store(MIXTURE_FILE, mixture.model_dump_json().encode())]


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
    """From hashes to keys of 63 bits that have nothing to do with which records are held out."""
    for index in range(len(keys)):
        keys[index] = shift_down(mix(keys[index] ^ mix(times(seed + 1, GOLDEN))), 1)
