"""Finding, for each record, the earlier ones that it is a copy of. No step holds more than a share of the corpus.

Records are taken in groups of consecutive numbers, and four steps pass rows on through exchanges:

1. `send_keys`: each group sends its records' keys to partitions, so that equal keys meet.
2. `pair`: the records with one key are a bucket. Each is paired with a few earlier ones of its bucket, never with
   all. The pair goes to the later record's group, and a request for the signature to the earlier one's.
3. `answer`: each group sends the signatures that were asked for.
4. `compare`: each group scores its pairs, and stores those that are alike.

Split keys go along with the first step, each with its record's number inverted, and the second judges them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, arrow, list_array, offsets_of, table_of, view
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill_beam.cleaning.duplicates.held_out import HeldOut
from tokenmill_beam.cleaning.duplicates.signatures import NO_KEY, MinHashSettings, Signatures, score, split_keys_in
from tokenmill_beam.cleaning.step import CorpusFacts, Measured
from tokenmill_beam.stages.exchange import Exchange, further_passes, passes_for, rows_of
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.stage import ComputeStage, Stage
from tokenmill_beam.store.files import StoredFile, Temporary
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.tables import table_from, tables_bytes

_RECORDS_IN_A_GROUP = 1 << 16
_KEYS_IN_A_PARTITION = 1 << 20

# A record is paired with the first of its bucket, and unless the bucket is crowded, with those just before it.
_FIRST = 2
_RECENT = 6
_CROWDED = 32


_LIKELY_RECORD_BYTES = 32
"""A low guess at a record's size. Few corpora have shorter records."""


@dataclass(frozen=True)
class Matching:
    """The four steps. Each step takes the number of a group or a partition, and gives the files that it wrote."""

    minhash: MinHashSettings
    measured: Measured
    corpus: CorpusFacts

    def stages(self) -> list[Stage]:
        steps = (
            ("keys", self.send_keys, self.group_count, self.keys),
            ("pairs", self.pair, self.partition_count, self.pairs),
            ("answers", self.answer, self.group_count, self.answers),
            ("compared", self.compare, self.group_count, None),
        )
        stages: list[Stage] = []
        for number, (name, make, count, exchange) in enumerate(steps, 1):
            title = f"Finding duplicates, step {number} of 4"
            cleaned = self.measured.stage
            stages.append(ComputeStage(cleaned.output, make, count, name=cleaned.group + name, title=title))
            stages += further_passes(stages[-1], exchange, self._most_passes) if exchange else ()
        return stages

    @property
    def numbering(self) -> Numbering:
        return self.measured.stage.numbering

    @property
    def folder(self) -> Folder:
        return self.measured.stage.folder

    @cached_property
    def held_out(self) -> HeldOut:
        numbering = self.numbering
        others = np.flatnonzero(numbering.parts["is_train"] == 0).tolist()
        ends = [*map(numbering.records_before, self.corpus.first_tasks[1:]), numbering.record_count]
        is_named = self.corpus.is_split_key_named
        return HeldOut(list(map(numbering.records_at, others)), ends, spares_common_keys=not is_named)

    def group_count(self) -> int:
        return max(1, math.ceil(self.numbering.record_count / _RECORDS_IN_A_GROUP))

    def partition_count(self) -> int:
        return max(1, math.ceil(self.numbering.record_count * self.minhash.key_count / _KEYS_IN_A_PARTITION))

    def keys(self) -> Exchange:
        return Exchange("keys", self.folder, self.partition_count(), self._most_passes, range(self.group_count()))

    def pairs(self) -> Exchange:
        """The exchange with a partition for each group's pairs, and then one for the requests to each group."""
        return Exchange("pairs", self.folder, 2 * self.group_count(), self._most_passes, range(self.partition_count()))

    def answers(self) -> Exchange:
        return Exchange("answers", self.folder, self.group_count(), self._most_passes, range(self.group_count()))

    @property
    def _most_passes(self) -> int:
        records = self.corpus.size / _LIKELY_RECORD_BYTES
        partitions = max(2 * records / _RECORDS_IN_A_GROUP, records * self.minhash.key_count / _KEYS_IN_A_PARTITION)
        return passes_for(partitions)

    def send_keys(self, group: int) -> list[StoredFile | Temporary]:
        signatures = self._signatures(group)
        keys = self.minhash.keys(signatures)
        if self.minhash.has_split_keys:
            keys = np.column_stack((keys, split_keys_in(signatures)))
        places = np.flatnonzero(keys != NO_KEY)
        records = places // keys.shape[1] + group * _RECORDS_IN_A_GROUP
        if self.minhash.has_split_keys:
            np.invert(records, out=records, where=places % keys.shape[1] == self.minhash.key_count)
        found = keys.reshape(-1)[places]
        table = table_of({"key": arrow(found), "record": arrow(records)})
        return [self.keys().write(group, rows_of(table), found % self.partition_count())]

    def pair(self, partition: int) -> list[StoredFile | Temporary]:
        """Pair up the records that share a key, and send the pairs and the requests for signatures.

        A pair is sent as one number: the later record's place in its group, and then the earlier record.
        So is a request: the earlier record, and then the group that asks for it.
        """
        keys = self.keys().read(partition)
        stored = []
        if self.minhash.has_split_keys:
            records = view(keys["record"], np.int64)
            shared = self.held_out.pairs(view(keys["key"], np.int64)[records < 0], ~records[records < 0])
            stored.append(self.folder.store(_shared_name(partition), shared.tobytes()))
            keys = keys.take(arrow(np.flatnonzero(records >= 0)))
        later, earlier = _pairs_in(keys)
        later_groups, later_places = np.divmod(later, _RECORDS_IN_A_GROUP)
        pairs = later_places * self.numbering.record_count + earlier
        requests = _distinct(earlier * self.group_count() + later_groups)
        asked_records = requests // self.group_count()
        asked_groups = asked_records // _RECORDS_IN_A_GROUP
        table = table_of({"number": arrow(np.concatenate((pairs, requests)))})
        partitions = np.concatenate((later_groups, self.group_count() + asked_groups))
        return [*stored, self.pairs().write(partition, rows_of(table), partitions)]

    def answer(self, group: int) -> list[StoredFile | Temporary]:
        requests = _distinct(view(self.pairs().read(self.group_count() + group)["number"], np.int64))
        records, asking_groups = np.divmod(requests, self.group_count())
        signatures = self._signatures(group)

        def rows(places: Int64s) -> pa.Table:
            chosen = records[places]
            column = _signature_column(signatures[chosen % _RECORDS_IN_A_GROUP])
            return table_of({"record": arrow(chosen), "signature": column})

        return [self.answers().write(group, rows, asking_groups)]

    def compare(self, group: int) -> list[StoredFile | Temporary]:
        """Store a row for each record that is like an earlier one, with those and their scores."""
        pairs = _distinct(view(self.pairs().read(group)["number"], np.int64))
        places, earlier = np.divmod(pairs, max(1, self.numbering.record_count))
        answers = self.answers().read(group)
        signatures = self._signatures(group)
        scores = np.empty(len(pairs), np.int32)
        rows = np.searchsorted(view(answers["record"], np.int64), earlier)
        _score(signatures, places, self.signatures_in(answers), rows, scores)
        are_alike = scores >= self.minhash.least_score
        counts = np.bincount(places[are_alike])
        copies = np.flatnonzero(counts)
        offsets = offsets_of(counts[copies])
        columns = {
            "record": arrow(copies + group * _RECORDS_IN_A_GROUP),
            "signature": _signature_column(signatures[copies]),
            "earlier": list_array(earlier[are_alike], offsets),
            "scores": list_array(scores[are_alike], offsets),
        }
        return [self.folder.store(_alike_name(group), tables_bytes(table_of(columns)))]

    def alike(self, group: int) -> pa.Table:
        """What `compare` stored."""
        return table_from(self.folder.fetch(_alike_name(group)))

    def sharing_split_keys(self) -> Iterator[Int64s]:
        """What `HeldOut.pairs` gave for each partition."""
        for partition in range(self.partition_count() if self.minhash.has_split_keys else 0):
            yield np.frombuffer(self.folder.fetch(_shared_name(partition)), np.int64).reshape(-1, 2)

    def signatures_in(self, table: pa.Table) -> Signatures:
        cells = view(table["signature"].combine_chunks().flatten(), np.uint16)
        return cells.reshape(-1, self.minhash.cells)

    def _signatures(self, group: int) -> Signatures:
        records = range(self.numbering.record_count)[group * _RECORDS_IN_A_GROUP :][:_RECORDS_IN_A_GROUP]
        content = self.measured.read(records, 2 * self.minhash.cells)
        return np.frombuffer(content, np.uint16).reshape(-1, self.minhash.cells)


def _shared_name(partition: int) -> str:
    return f"shared-{partition:06}"


def _alike_name(group: int) -> str:
    return f"alike-{group:06}"


def _signature_column(signatures: Signatures) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(arrow(signatures.reshape(-1)), signatures.shape[1])


def _distinct(numbers: Int64s) -> Int64s:
    """The distinct numbers, in order. The hash table of `np.unique` is many times slower than a sort for these."""
    ordered = np.sort(numbers)
    return ordered.compress(np.diff(ordered, prepend=-1) != 0)


def _pairs_in(keys: pa.Table) -> tuple[Int64s, Int64s]:
    """The later and the earlier record of each pair. The keys come in the order of their records."""
    encoded = keys["key"].combine_chunks().dictionary_encode()
    buckets = np.zeros((len(encoded.dictionary), _FIRST + 2), np.int32)
    pairs = allocate(2 * len(keys) * (_FIRST + _RECENT), np.int32).reshape(-1, 2)
    count = _pair(view(encoded.indices, np.int32), buckets, np.empty(len(keys), np.int32), pairs)
    records = view(keys["record"], np.int64)
    return records[pairs[:count, 0]], records[pairs[:count, 1]]


# A bucket's row holds its first members, and then these.
_SIZE = _FIRST
_LAST = _FIRST + 1


@inlined
def _add_pair(pairs: Int32s, count: int, later: int, earlier: int) -> int:
    pairs[count, 0] = later
    pairs[count, 1] = earlier
    return count + 1


@kernel
def _pair(bucket_of: Int32s, buckets: Int32s, before: Int32s, pairs: Int32s) -> int:
    """Write the pairs, and return their number. `before` links each member to the one before it in its bucket."""
    count = 0
    for member in range(len(bucket_of)):
        bucket = bucket_of[member]
        size = buckets[bucket, _SIZE]
        for place in range(min(size, _FIRST)):
            count = _add_pair(pairs, count, member, buckets[bucket, place])
        recent = buckets[bucket, _LAST]
        before[member] = recent
        if size < _CROWDED:
            for _ in range(min(size - _FIRST, _RECENT)):
                count = _add_pair(pairs, count, member, recent)
                recent = before[recent]
        if size < _FIRST:
            buckets[bucket, size] = member
        buckets[bucket, _SIZE] = size + 1
        buckets[bucket, _LAST] = member
    return count


@kernel
def _score(
    signatures: Signatures, rows: Int64s, other_signatures: Signatures, other_rows: Int64s, scores: Int32s
) -> None:
    for pair in range(len(scores)):
        scores[pair] = score(signatures, rows[pair], other_signatures, other_rows[pair])
