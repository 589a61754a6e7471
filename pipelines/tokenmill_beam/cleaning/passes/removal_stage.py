"""The stage that ends a round of cleaning, and the documents that it leaves."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow
from tokenmill_beam.cleaning.passes.cleaner import (
    FIRST_INDEX,
    PARTS_SO_FAR,
    CleanStage,
    Rewritten,
)
from tokenmill_beam.cleaning.passes.quoting import with_matches_quoted, with_records_quoted
from tokenmill_beam.cleaning.passes.removal_log import PLACES_SO_FAR, SCHEMA, EarlierRemovals, RemovalLog
from tokenmill_beam.records.batch import INDEX, Batch
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Derived, Documents
from tokenmill_beam.stages.stage import Report, Stage, task_done
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.files import Temporary
from tokenmill_beam.store.output import REMOVED, WorkFile
from tokenmill_beam.store.removals import Examples, Removals
from tokenmill_beam.store.tables import write_tables

_COPIES = "kept"
_BY_PART = "removed.arrow"
_REMOVALS = "removals.json"
_EXAMPLES = "examples.json"
_ROWS_IN_A_GROUP = 1 << 18
_log = logging.getLogger("tokenmill")


@dataclass(frozen=True)
class RemovalStage(Stage):
    """The end of a round, in which one worker goes through all parts in order, and adds to the list of the one before.

    What it remembers of each record is on disk.
    """

    cleaned: CleanStage
    source_names: Sequence[str]
    root: str
    earlier: EarlierRemovals | None
    _: KW_ONLY
    previous: "RemovalStage | None" = None
    is_last: bool = True
    name: str = "removals"
    title: str = "Listing removals"

    @property
    def rounds(self) -> list["RemovalStage"]:
        return [*(self.previous.rounds if self.previous else ()), self]

    def work(self, part: Part, report: Report) -> Checkpoint:
        log = self._new_log()
        copies = self.folder.draft(_COPIES)
        listed = self.folder.draft(REMOVED if self.is_last else _BY_PART)
        with copies.writing() as copies_path, open(copies_path, "wb") as file, listed.writing() as listed_path:
            by_part = self._after_previous(log.by_part(file))
            if self.is_last:
                _write_in_groups(
                    chain(self._earlier_removals(), (one.select(SCHEMA.names) for one in by_part)), listed_path
                )
            else:
                with pa.OSFile(listed_path, "wb") as sink:
                    write_tables(sink, by_part, compression="lz4")
        found = {_REMOVALS: log.removals(), _EXAMPLES: with_records_quoted(log.examples(), self.cleaned)}
        stored = (self.folder.store(name, model.model_dump_json().encode()) for name, model in found.items())
        return task_done(part, [self.folder.publish(listed), self.folder.publish(copies), *stored, *self._so_far(log)])

    def _new_log(self) -> RemovalLog:
        """A log that goes on from the round before, or else from the output that is appended to."""
        before = Removals(by_reason={}, by_source=[0] * len(self.source_names))
        if self.previous:
            before = self.previous.removals()
        elif self.earlier:
            before = self.earlier.removals
        return RemovalLog([one.cleaned for one in self.rounds], self.source_names, self.root, self.earlier, before)

    def _so_far(self, log: RemovalLog) -> Iterator[Temporary]:
        """For the next append: the parts that were measured, and the places of their records."""
        if self.cleaned.measured.memory:
            yield self.folder.store_temporary(PARTS_SO_FAR, self.cleaned.numbering.parts.tobytes())
            draft = self.folder.draft(PLACES_SO_FAR)
            with draft.writing() as path:
                log.places.save(path)
            yield self.folder.publish_temporary(draft)

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Warn of a source that has lost all its records, and refuse a corpus that has."""
        if self.earlier or not self.is_last:
            return
        removals = self.removals()
        records = self.rounds[0].cleaned.numbering.by_source("records", len(self.source_names))
        for name, count, removed in zip(self.source_names, records, removals.by_source, strict=True):
            if name and count == removed > 0:
                _log.warning("Every record of the source %s was removed. %s will say why.", name, REMOVED)
        if sum(records) == sum(removals.by_source) > 0:
            reasons = ", ".join(f"{count:,} by {reason}" for reason, count in removals.by_reason.items())
            raise DataError(
                f"there are no rows: all {sum(records):,} records of train were removed ({reasons}). "
                "Loosen `clean`, and run with --overwrite."
            )

    def kept(self) -> Documents:
        return Kept(Rewritten(self.cleaned.documents, self.cleaned), self)

    def removals(self) -> Removals:
        return Removals.model_validate_json(self.folder.fetch(_REMOVALS))

    def examples(self) -> Examples:
        """The examples of all rounds."""
        own = Examples.model_validate_json(self.folder.fetch(_EXAMPLES))
        own = with_matches_quoted(own, self.cleaned.steps[0])
        before = self.previous.examples() if self.previous else Examples()
        return Examples(**{kind: [*examples, *getattr(own, kind)] for kind, examples in before})

    def listed(self) -> WorkFile:
        return self.work_file(REMOVED)

    def _after_previous(self, by_part: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Each part's removals, with those of the rounds before among them."""
        if self.previous is None:
            yield from by_part
            return
        with storage.open_file(f"{self.previous.folder.url}/{_BY_PART}") as file:
            for own, before in zip(by_part, pa.ipc.open_stream(file), strict=True):
                yield pa.concat_tables([pa.Table.from_batches([before]), own]).sort_by(FIRST_INDEX)

    def _earlier_removals(self) -> Iterator[pa.Table]:
        """The earlier rows, with input files named as they are now. A match that is no record is in no such file."""
        if self.earlier is None:
            return
        prefix = self.earlier.prefix
        deciders = filter(None, (one.cleaned.decider for one in self.rounds))
        of_records = pa.array([reason for step in deciders for reason in step.reasons], pa.string())
        with storage.open_file(f"{self.output.url}/{REMOVED}") as file:
            listed = pq.ParquetFile(file)
            for batch in listed.iter_batches() if listed.num_row_groups else ():
                columns = {"id": pa.nulls(len(batch))} | dict(zip(batch.column_names, batch.columns, strict=True))
                own = pc.binary_join_element_wise(prefix, batch["file"], "")
                matched = pc.binary_join_element_wise(prefix, batch["matched_file"], "")
                is_record = pc.is_in(batch["reason"], of_records)
                renamed = {"file": own, "matched_file": pc.if_else(is_record, matched, batch["matched_file"])}
                yield pa.table({name: columns[name] for name in SCHEMA.names} | renamed, schema=SCHEMA)


def _write_in_groups(tables: Iterable[pa.Table], path: str) -> None:
    with pq.ParquetWriter(path, SCHEMA, compression="zstd") as writer:
        held: list[pa.Table] = []
        for removed in filter(len, tables):
            held.append(removed)
            if sum(map(len, held)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.concat_tables(held).combine_chunks())
                held = []
        if held:
            writer.write_table(pa.concat_tables(held).combine_chunks())


@dataclass(frozen=True)
class Kept(Derived):
    """The documents that a round leaves, from those that `Rewritten` gives."""

    stage: RemovalStage

    def batches(self, part: Part) -> Iterator[Batch]:
        copies = self.stage.cleaned.numbering.copies_in(f"{self.stage.folder.url}/{_COPIES}", part.id)
        for batch in self.upstream.batches(part):
            left = batch.take(np.flatnonzero(copies[batch.indices]))
            if self.stage.previous is None:
                left = left.with_column(FIRST_INDEX, arrow(left.indices))
            yield left.without([INDEX, FIRST_INDEX] if self.stage.is_last else [INDEX])
