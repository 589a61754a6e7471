"""The end of cleaning: which records stay, and the list of those that don't."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.disk_arrays import on_disk
from tokenmill_beam.cleaning.duplicates.matching import Matching
from tokenmill_beam.cleaning.duplicates.representatives import Representatives, find_originals
from tokenmill_beam.cleaning.duplicates.signatures import HASHES, SAME_SPLIT_KEY, SAME_TEXT
from tokenmill_beam.cleaning.exclude.runs import NO_TEXT
from tokenmill_beam.records.batch import NUMBER, ORIGIN
from tokenmill_beam.sources.origins import file_names
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.steps.cleaning.cleaner import EVALUATION_TEXT, REASON, Cleaning, verdicts_name
from tokenmill_beam.steps.cleaning.filters import EXCLUDE, PASSED
from tokenmill_beam.steps.selector import Copies
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.output import REMOVED, Folder
from tokenmill_beam.store.removals import (
    DUPLICATE,
    HELD_OUT,
    NEAR_DUPLICATE,
    DuplicatePair,
    EvaluationHit,
    Examples,
    Removals,
    ShownRecord,
)
from tokenmill_beam.store.tables import table_from

KEPT = "kept"
FINDINGS = "removals.json"
EXAMPLES = "examples.json"

_SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("file", pa.string()),
        ("line", pa.int64()),
        ("reason", pa.string()),
        ("matched_file", pa.string()),
        ("matched_line", pa.int64()),
        ("similarity", pa.float64()),
    ]
)
_ROWS_IN_A_GROUP = 1 << 18
_LEAST_ALIKE_SHOWN = 4
_HITS_SHOWN = 10
_REASONS_BY_SCORE = {SAME_TEXT: DUPLICATE, SAME_SPLIT_KEY: HELD_OUT}
_OF_MATCHING = (DUPLICATE, NEAR_DUPLICATE, HELD_OUT)


class Settled(NamedTuple):
    """What an output that is appended to has settled. Its records keep their fates, whatever we would make of them."""

    first_task: int
    """The first of the append."""
    removals: Removals
    listed: str
    """The URL of its removed.parquet."""
    prefix: str
    """What now comes before the names of its input files."""


@dataclass(frozen=True)
class Account:
    cleaning: Cleaning
    numbering: Numbering
    matching: Matching | None
    folder: Folder
    source_names: list[str]
    root: str
    lines_before: Int64s
    """For each part: those of its file, before its range."""
    settled: Settled | None

    def settle(self) -> list[StoredFile]:
        """One worker goes through all parts in order. What it has to remember of each record lies on its disk."""
        kept = self.folder.draft(KEPT)
        listed = self.folder.draft(REMOVED)
        with (
            kept.writing() as kept_path,
            open(kept_path, "wb") as copies,
            listed.writing() as listed_path,
            pq.ParquetWriter(listed_path, _SCHEMA, compression="zstd") as writer,
        ):
            settling = _Settling(self, self._originals())
            settling.write(copies, writer)
        found = {FINDINGS: settling.removals(), EXAMPLES: settling.examples()}
        findings = [self.folder.store(name, model.model_dump_json().encode()) for name, model in found.items()]
        return [self.folder.publish(kept), self.folder.publish(listed), *findings]

    def _originals(self) -> Representatives:
        numbering = self.numbering
        if self.matching is None:
            return Representatives.none(numbering.record_count)
        return find_originals(self.matching, numbering.records_before(self.settled.first_task) if self.settled else 0)


class _Settling:
    def __init__(self, account: Account, originals: Representatives) -> None:
        self._account = account
        self._originals = originals
        evaluation = account.cleaning.filters[0].evaluation
        self._evaluation = evaluation.load() if evaluation else None
        # Where each record stands, for those that name it later.
        self._file_names: list[str] = []
        self._files = on_disk(account.numbering.record_count, np.int32)
        self._lines = on_disk(account.numbering.record_count, np.int64)
        earlier = account.settled.removals if account.settled else None
        self._by_reason = Counter(earlier.by_reason if earlier else {})
        self._by_source = list(earlier.by_source) if earlier else [0] * len(account.source_names)
        self._hits = Counter[int]()
        self._first_with_score: dict[int, int] = {}

    def write(self, copies: BinaryIO, writer: pq.ParquetWriter) -> None:
        held: list[pa.Table] = []
        for removed in filter(len, chain(self._earlier_removals(), self._new_removals(copies))):
            held.append(removed)
            if sum(map(len, held)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.concat_tables(held).combine_chunks())
                held = []
        if held:
            writer.write_table(pa.concat_tables(held).combine_chunks())
        self._refuse_leak()

    def _new_removals(self, copies: BinaryIO) -> Iterator[pa.Table]:
        for place in range(self._account.numbering.part_count):
            stays, removed = self._part(place)
            copies.write(stays.astype(Copies).tobytes())
            yield removed

    def _earlier_removals(self) -> Iterator[pa.Table]:
        settled = self._account.settled
        if settled is None:
            return
        with storage.open_file(settled.listed) as file:
            listed = pq.ParquetFile(file)
            for batch in listed.iter_batches(columns=_SCHEMA.names) if listed.num_row_groups else ():
                yield _under(settled.prefix, batch)

    def _refuse_leak(self) -> None:
        if self._originals.leak.any():
            new, old = (f"{one.file}, line {one.line}" for one in map(self._shown, self._originals.leak.tolist()))
            raise DataError(
                f"{new} is a copy of {old} or has its split key. That is in a shard of train already, and an append "
                "changes no shard. Run with --overwrite to take it out of train."
            )

    def _shown(self, record: int) -> ShownRecord:
        return ShownRecord(number=record, file=self._file_names[self._files[record]], line=int(self._lines[record]))

    def _part(self, place: int) -> tuple[NDArray[np.bool_], pa.Table]:
        account = self._account
        part = account.numbering.part_at(place)
        source = account.cleaning.tasks.source(part.task)
        verdicts = table_from(account.folder.fetch(verdicts_name(part))).combine_chunks()
        first = account.numbering.records_at(place).start
        records = slice(first, first + len(verdicts))
        self._note_places(records, verdicts, int(account.lines_before[place]))

        names = [*account.cleaning.filters[source].reasons, *_OF_MATCHING]
        reasons = view(verdicts[REASON], np.int16).copy()
        scores = self._originals.scores[records]
        reasons[scores > 0] = names.index(NEAR_DUPLICATE)
        for score, reason in _REASONS_BY_SCORE.items():
            reasons[scores == score] = names.index(reason)
        if account.settled and part.task < account.settled.first_task:
            return reasons == PASSED, _SCHEMA.empty_table()
        gone = np.flatnonzero(reasons != PASSED)
        evaluation_texts = view(verdicts[EVALUATION_TEXT], np.int32)[gone]

        self._by_source[source] += len(gone)
        self._by_reason.update({names[number]: int(count) for number, count in enumerate(np.bincount(reasons[gone]))})
        self._hits.update(evaluation_texts[evaluation_texts != NO_TEXT].tolist())
        for score, index in zip(*np.unique(scores, return_index=True), strict=True):
            self._first_with_score.setdefault(int(score), first + int(index))
        columns = {
            "source": pa.repeat(pa.scalar(account.source_names[source] or None, pa.string()), len(gone)),
            "file": self._names_of(first + gone),
            "line": arrow(self._lines[first + gone]),
            "reason": strings(names).take(arrow(reasons[gone])),
            **self._matches(first + gone, evaluation_texts),
        }
        return reasons == PASSED, pa.Table.from_arrays(list(columns.values()), list(columns)).cast(_SCHEMA)

    def _note_places(self, records: slice, verdicts: pa.Table, lines_before: int) -> None:
        names = file_names(verdicts[ORIGIN], self._account.root).dictionary_encode()
        self._files[records] = view(names.indices, np.int32) + len(self._file_names)
        self._file_names += names.dictionary.to_pylist()
        self._lines[records] = view(verdicts[NUMBER], np.int64) + lines_before

    def _names_of(self, records: Int64s) -> pa.Array:
        files, places = np.unique(self._files[records], return_inverse=True)
        return strings(self._file_names[file] for file in files).take(arrow(places))

    def _matches(self, records: Int64s, evaluation_texts: NDArray[np.int32]) -> dict[str, pa.Array]:
        scores = self._originals.scores[records]
        # Only the records up to here have places, and a record that is no copy has none of its own to name.
        originals = np.where(scores > 0, self._originals.records[records], records)
        copies = pa.array(np.arange(len(records)), mask=scores == 0)
        columns = {
            "matched_file": self._names_of(originals).take(copies),
            "matched_line": arrow(self._lines[originals]).take(copies),
            "similarity": pa.array(np.minimum(scores, HASHES) / HASHES, mask=np.isin(scores, (0, SAME_SPLIT_KEY))),
        }
        if self._evaluation:
            matched = self._evaluation.table.select(["file", "line"])
            matched = matched.take(pa.array(evaluation_texts, mask=evaluation_texts == NO_TEXT))
            for name in matched.column_names:
                columns[f"matched_{name}"] = pc.coalesce(columns[f"matched_{name}"], one_array(matched[name]))
        return columns

    def removals(self) -> Removals:
        in_order = (name for filters in self._account.cleaning.filters for name in filters.reasons)
        reasons = [name for name in (*in_order, *_OF_MATCHING) if self._by_reason[name]]
        return Removals(
            by_reason={name: self._by_reason[name] for name in reasons},
            by_source=self._by_source,
            short_evaluation_texts=self._evaluation.too_short if self._evaluation else 0,
        )

    def examples(self) -> Examples:
        """Without their texts."""
        scores = sorted(self._first_with_score.keys() - {0})
        shown = sorted({*scores[:_LEAST_ALIKE_SHOWN], *scores[len(scores) // 2 :][:1], *scores[-2:]})
        most_hit = sorted(self._hits, key=lambda text: (-self._hits[text], text))[:_HITS_SHOWN]
        return Examples(pairs=list(map(self._pair, shown)), evaluation_hits=list(map(self._hit, most_hit)))

    def _pair(self, score: int) -> DuplicatePair:
        removed = self._first_with_score[score]
        return DuplicatePair(
            kept=self._shown(int(self._originals.records[removed])),
            removed=self._shown(removed),
            reason=_REASONS_BY_SCORE.get(score, NEAR_DUPLICATE),
            similarity=None if score in _REASONS_BY_SCORE else score / HASHES,
        )

    def _hit(self, index: int) -> EvaluationHit:
        assert self._evaluation is not None
        [place] = self._evaluation.table.select(["file", "line"])[index : index + 1].to_pylist()
        return EvaluationHit(number=index, **place, removed=self._hits[index])


def _under(prefix: str, removals: pa.RecordBatch) -> pa.Table:
    """With the input's files named from a folder further up. An evaluation set is no input."""
    columns = dict(zip(_SCHEMA.names, removals.columns, strict=True))
    file, matched = (pc.binary_join_element_wise(prefix, columns[name], "") for name in ("file", "matched_file"))
    matched = pc.if_else(pc.equal(columns["reason"], EXCLUDE), columns["matched_file"], matched)
    return pa.table(columns | {"file": file, "matched_file": matched}, schema=_SCHEMA)
