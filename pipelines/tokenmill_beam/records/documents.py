"""From the records that a source gives to batches of documents. A bad record goes no further than this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import arrow, table_of, view
from tokenmill.kernels.spans import strings
from tokenmill.shapes.encoded import Flags
from tokenmill_beam.records.batch import FIELD, ID, IS_HTML, NUMBER, ORIGIN, SOURCE, SPLIT_KEY, Batch
from tokenmill_beam.records.kept_copies import Copy, noting
from tokenmill_beam.records.splits import split_key_from
from tokenmill_beam.settings.fields import names_in
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import OF_SHAPE, PendingRecords, Shape
from tokenmill_beam.sources.formats import Columns, ReadSpec
from tokenmill_beam.sources.formats.reasons import Reason, mark
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.reading.parts import Part, read_part
from tokenmill_beam.sources.reading.records import RecordBlock
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import Counters, Rejected


class Screening(NamedTuple):
    """What a step makes of records by their fields alone."""

    fail: Flags
    """For each record: whether the step will take it out."""
    doubts: dict[int, str]
    """Why it can't tell, by index. Such a record is bad, unless some step will take it out anyway."""


@dataclass(frozen=True)
class DocumentMaker:
    """The maker of the documents of one source."""

    spec: ReadSpec
    shape: Shape
    kept: Mapping[str, pa.DataType]
    """The kept columns of all sources."""
    source: str = ""
    """Its name, in a job that has sources."""
    unseen: Sequence[str] = ()
    """Kept fields that the first records lack."""
    split_by: str | None = None
    has_ids: bool = False
    """Whether any source of the job names its records."""
    is_cleaned: bool = False
    may_be_rewritten: bool = False
    is_extracted: bool = False
    step_fields: Sequence[str] = ()
    in_template: Mapping[str, bool] = field(default_factory=dict)
    """The fields of the layout's template, each with whether a record may lack it."""
    screens: Sequence[Callable[[Columns], Screening | None]] = ()
    written: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The fields that a step will write, and that something goes by."""
    writes_kept: bool = True
    """Whether kept columns go into the rows, and are not only for the user's steps."""
    skips_all_bad: bool = False
    """Whether no bad record stops it: for a sample, and for those that any release has put in the output already."""

    @classmethod
    def of(cls, source: Source, shape: Shape, kept: Mapping[str, pa.DataType], split_by: str | None = None) -> Self:
        # A step may rewrite the text, and its split goes by what the step gives.
        is_the_text = "text" in source.spec.roles and source.spec.roles["text"].field == split_by
        spec = replace(source.spec, width=len(kept))
        return cls(spec, shape, kept, source.name, source.sample.unseen, None if is_the_text else split_by)

    @property
    def may_reject(self) -> bool:
        return self.spec.settings.on_bad_record == "skip" or self.skips_all_bad

    @property
    def example(self) -> Batch:
        """A batch without documents, which has their columns."""
        return self.batch(PartId(0), 0, True, [RecordBlock.empty(self.spec)])

    def batches(self, part: Part) -> Iterator[Batch]:
        """The documents of a part, a few megabytes at a time."""
        held: list[RecordBlock] = []
        size = 0
        index = 0
        for block in read_part(part, self.spec):
            held.append(block)
            size += block.size
            if size >= self.spec.batch_size // 2:
                batch = self.batch(part.id, index, False, held, part.split == TRAIN)
                held = []
                size = 0
                index += 1
                yield batch
        last = self.batch(part.id, index, True, held or [RecordBlock.empty(self.spec)], part.split == TRAIN)
        last.counters.reads += part.reads
        yield last

    def batch(self, part: PartId, index: int, is_last: bool, blocks: list[RecordBlock], is_train: bool = True) -> Batch:
        counters = Counters()
        table = pa.concat_tables([self._documents(block, counters, is_train) for block in blocks])
        return Batch(part, index, is_last, table.combine_chunks(), counters, self.shape)

    def _documents(self, block: RecordBlock, counters: Counters, is_train: bool) -> pa.Table:
        """A block's good records. Only in `train` must the fields that steps and splits go by be readable."""
        count = len(block.numbers)
        kept = {name: block.fields[name] for name in self.spec.kept_columns}
        ids = self._ids(block)
        composed = self.shape.compose(
            PendingRecords(block.by_key, kept, block.bad, counters, self.is_cleaned, self.may_be_rewritten)
        )
        columns = {OF_SHAPE + name: column for name, column in composed.items()}
        columns[ORIGIN] = pa.DictionaryArray.from_arrays(arrow(block.owners), strings(map(str, block.origins)))
        columns[NUMBER] = arrow(block.numbers)
        if self.has_ids:
            columns[ID] = ids
        if self.is_extracted:
            is_html = arrow(np.full(count, bool(block.is_html), np.int8))
            columns[IS_HTML] = (pa.nulls(count) if block.is_html is None else is_html).cast(pa.bool_())
        if self.source:
            columns[SOURCE] = source_column(self.source, count)
        columns |= {FIELD + name: pa.nulls(count, type_) for name, type_ in self.written.items()}
        columns |= {FIELD + name: block.fields[name] for name in self.step_fields if name not in self.written}
        lacking: dict[int, str] = {}
        for name, is_optional in self.in_template.items():
            if name in self.written:
                continue
            columns[FIELD + name] = block.fields[name]
            reason = f"it has no value in {name!r}, which layout.template takes. If that is optional, write {{{name}?}}"
            mark({} if is_optional else lacking, block.fields[name].is_null(), reason)
        screenings = [screen(block.fields) for screen in self.screens] if is_train else []
        block.bad.update(doubts_of([*screenings, Screening(np.zeros(count, np.bool_), lacking)]) | block.bad)
        if self.split_by:
            columns[SPLIT_KEY] = split_key_from(block.fields[self.split_by], self.split_by in self.spec.loose)
            reason = f"it has no value in {self.split_by!r}, which output.split_by names"
            mark(block.bad if is_train else {}, pc.equal(columns[SPLIT_KEY], ""), reason)
        self._account_for(block, ids, counters)
        table = table_of(columns)
        for name in self.step_fields:
            if copies := [copy for copy in self._copies_in(name) if copy.is_whole and not copy.path]:
                place = table.column_names.index(FIELD + name)
                table = table.set_column(place, noting(table.field(place), copies), table[place])
        for name, type_ in self.kept.items():
            column = kept[name].cast(type_) if name in kept else pa.nulls(count, type_)
            copies = list(self._copies_in(name)) if name in self.spec.keep else []
            table = table.append_column(noting(pa.field(name, type_), copies), column)
        return table.take(arrow(np.delete(np.arange(count), list(block.bad)))) if block.bad else table

    def _ids(self, block: RecordBlock) -> pa.Array:
        """What `input.id` names. It is null for a record that could not be read, whose fields may hold anything."""
        name = self.spec.settings.id
        if name is None:
            return pa.nulls(len(block.numbers), pa.large_string())
        ids = split_key_from(block.fields[name], is_loose=False)
        has_id = view(pc.binary_length(ids), np.int64) > 0
        has_id[[index for index, reason in block.bad.items() if not getattr(reason, "lacking", None)]] = False
        return pc.if_else(arrow(has_id.view(np.uint8)).cast(pa.bool_()), ids, pa.nulls(1, ids.type)[0])

    def _account_for(self, block: RecordBlock, ids: pa.Array, counters: Counters) -> None:
        """Count a block's records, and list the bad ones or stop the job at them."""
        bad = sorted(block.bad)
        for index in bad:
            reason = block.bad[index]
            if isinstance(reason, Reason) and reason.remedy and not self.skips_all_bad:
                raise SettingError(f"{block.place(index)}: {reason}.\n{reason.remedy}")
        if bad and not self.may_reject:
            raise _bad_record(block, bad[0], self.spec)
        counters.progress += block.progress
        counters.documents += len(block.numbers)
        counters.rejected += len(bad)
        counters.passed_over.update(block.passed_over)
        for owner, indices in groupby(bad, block.owners.__getitem__):
            reasons = [(int(block.numbers[index]), str(block.bad[index]), ids[index].as_py()) for index in indices]
            counters.rejections.append(Rejected.of(block.origins[owner], reasons))
        for name in self.unseen if len(block.numbers) else ():
            counters.filled[name] += len(block.numbers) - block.fields[name].null_count

    def _copies_in(self, kept: str) -> Iterator[Copy]:
        """The places where a field holds some of a text that steps can rewrite."""
        for key, role in self.spec.roles.items():
            column = self.shape.column_of(key)
            is_whole = isinstance(role.field, str) and column == key
            if column in self.shape.texts and (is_whole or self.writes_kept):
                names = (name for name in names_in(role.field) if f"{name}.".startswith(f"{kept}."))
                yield from (Copy(OF_SHAPE + column, name.removeprefix(kept).split(".")[1:], is_whole) for name in names)


def doubts_of(found: Sequence[Screening | None]) -> dict[int, str]:
    """By index, the records that a step can't judge and that no step will take out anyway."""
    screenings = [screening for screening in found if screening is not None]
    doubts: dict[int, str] = {}
    for screening in screenings:
        for index, reason in screening.doubts.items():
            if not any(other.fail[index] for other in screenings):
                doubts.setdefault(index, reason)
    return doubts


def source_column(name: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(arrow(np.zeros(count, np.int32)), strings([name]))


def _bad_record(block: RecordBlock, index: int, spec: ReadSpec) -> DataError:
    reason = block.bad[index]
    reason = reason if isinstance(reason, Reason) else Reason(reason)
    message = f"{block.place(index)}: {reason.in_full or reason}."
    better_type = reason.better_type
    if better_type and better_type[0] in spec.keep and not spec.settings.keep[better_type[0]]:
        return DataError(f"{message}\nThe type came from the first records. State it: {spec.keep_with(*better_type)}")
    if reason.lacking in spec.formatted:
        return DataError(f"{message}\nIf it is optional, write it as {{{reason.lacking}?}} in the format string.")
    # Where many of a file's records are bad, the job is more likely wrong than they are.
    of_file = block.owners == block.owners[index]
    numbers = block.numbers[of_file]
    is_last_of_many = len(numbers) <= 2 and bool(block.origins[block.owners[index]].start or numbers[0] > 2)
    is_rare = is_last_of_many or 2 * of_file[list(block.bad)].sum() < len(numbers)
    if is_rare and not reason.has_hint:
        message += "\nTo leave out such records, set input.on_bad_record: skip."
    return DataError(message)
