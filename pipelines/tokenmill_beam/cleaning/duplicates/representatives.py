"""Deciding which copies go. A record goes only for an earlier one that stays, so the records are taken in order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import view
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill_beam.cleaning.disk_arrays import DiskArray, on_disk
from tokenmill_beam.cleaning.duplicates.matching import Matching
from tokenmill_beam.cleaning.duplicates.signatures import SAME_SPLIT_KEY, Signatures, score


class Representatives(NamedTuple):
    """For each record of the corpus: the one that stays in its place."""

    scores: Bytes
    """A record's score against its representative, or 0 if it stays."""
    records: Int64s
    """Its representative. For one that stays, this means nothing."""
    is_protected: NDArray[np.bool_]
    leak: Int64s
    """A protected record that is like one of `train` which stays, and that one. Only an append can bring this about."""


class _StandIns(NamedTuple):
    """The records that stay although they are like some that went, and so stand in for those.

    Their later copies were paired with them, and perhaps not with it. Without this, all of those would stay too.
    """

    places: Int64s
    """For each record of the corpus: the place of its stand-in in the other two, or 0."""
    records: Int64s
    signatures: Signatures


class _Alike(NamedTuple):
    """Records that are like earlier ones. Row i is like `earlier[offsets[i]:offsets[i + 1]]`, which are in order."""

    records: Int64s
    signatures: Signatures
    offsets: Int32s
    earlier: Int64s
    scores: Int32s


def find_representatives(matching: Matching, first_new: int) -> Representatives:
    """Decide which records go, and for which.

    The records of other given splits than `train` are protected: they stay, whatever their representatives.
    Those before `first_new` are in the output already.
    """
    count = matching.numbering.record_count
    representatives = Representatives(
        on_disk(count, np.uint8), on_disk(count, np.int64), on_disk(count, np.bool_), np.zeros(2, np.int64)
    )
    cells = matching.minhash.cells
    signatures = DiskArray((count + 1) * cells, np.uint16)
    stand_ins = _StandIns(on_disk(count, np.int64), on_disk(count + 1, np.int64), signatures.items.reshape(-1, cells))
    used = 0
    for records in matching.held_out.ranges:
        representatives.is_protected[records.start : records.stop] = True
    for pairs in matching.sharing_split_keys():
        in_train, held_out = pairs[pairs[:, 1] < pairs[:, 0]].T
        representatives.scores[in_train] = SAME_SPLIT_KEY
        representatives.records[in_train] = held_out
        for in_shards, new in pairs[(pairs[:, 0] < first_new) & (first_new <= pairs[:, 1])][:1]:
            representatives.leak[:] = new, in_shards
    for table in map(matching.alike, range(matching.group_count())):
        earlier = table["earlier"].combine_chunks()
        alike = _Alike(
            view(table["record"], np.int64),
            matching.signatures_in(table),
            view(earlier.offsets, np.int32),
            view(earlier.values, np.int64),
            view(table["scores"].combine_chunks().values, np.int32),
        )
        signatures.reserve((used + len(table) + 1) * cells)
        used = _decide(alike, matching.minhash.least_score, first_new, representatives, stand_ins, used)
    return representatives


@inlined
def _best_representative(
    alike: _Alike, row: int, representatives: Representatives, stand_ins: _StandIns
) -> tuple[int, int]:
    """The likest of the records that stay, and its score."""
    best = 0
    best_score = 0
    for pair in range(alike.offsets[row], alike.offsets[row + 1]):
        other = alike.earlier[pair]
        other_score = np.int64(alike.scores[pair])
        if representatives.scores[other]:
            place = stand_ins.places[other]
            other = stand_ins.records[place]
            other_score = np.int64(score(alike.signatures, row, stand_ins.signatures, place) if place else 0)
        if other_score > best_score:
            best = other
            best_score = int(other_score)
    return best, best_score


@kernel
def _decide(
    alike: _Alike, least_score: int, first_new: int, representatives: Representatives, stand_ins: _StandIns, used: int
) -> int:
    """Decide on the records of one group. Returns how many stand-ins there are now."""
    for row in range(len(alike.records)):
        record = alike.records[row]
        representative, best_score = _best_representative(alike, row, representatives, stand_ins)
        if representatives.is_protected[record]:
            copies_an_old_one = best_score >= least_score and representative < first_new <= record
            if copies_an_old_one and not representatives.is_protected[representative]:
                representatives.leak[0] = record
                representatives.leak[1] = representative
            continue
        if best_score >= least_score:
            representatives.records[record] = representative
            representatives.scores[record] = best_score
            continue
        if representatives.scores[record]:
            continue
        used += 1
        stand_ins.records[used] = record
        for cell in range(alike.signatures.shape[1]):
            stand_ins.signatures[used, cell] = alike.signatures[row, cell]
        for pair in range(alike.offsets[row], alike.offsets[row + 1]):
            if not stand_ins.places[alike.earlier[pair]]:
                stand_ins.places[alike.earlier[pair]] = used
    return used
