"""The fields that steps go by: each is in the input, or an earlier step writes it, which a trial has to show."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from tokenmill.errors import suggest
from tokenmill_beam.cleaning.passes.cleaner import Cleaner
from tokenmill_beam.cleaning.step import TRIAL, Cleaning, Step
from tokenmill_beam.records.batch import FIELD, INDEX, Batch
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import values
from tokenmill_beam.sources.planning.source import Source

Types = dict[str, pa.DataType]


def may_be_written(steps: Sequence[Cleaning], after_steps: Iterable[str]) -> frozenset[str]:
    """The fields that are wanted only after a step that writes them, or that may write any."""
    first_uses: dict[str, int] = {}
    for place, names in enumerate([*(step.fields for step in steps), after_steps]):
        first_uses = dict.fromkeys(names, place) | first_uses
    return frozenset(
        name
        for name, place in first_uses.items()
        if any(_may_write_any(step) or name in step.writes for step in steps[:place])
    )


def _may_write_any(step: Cleaning) -> bool:
    return isinstance(step, Step) and step.writes_fields


def check_fields(source: Source, steps: Sequence[Cleaning]) -> None:
    """Refuse a field that holds several values, or that the source lacks and no step before can write."""
    for step in steps:
        for name in step.writes.keys() & source.request.keys:
            raise JobError(f"clean.{step.name}", f"would write {name!r}, which is input.{source.request.keys[name]}")
        for name in step.fields:
            try:
                source.sample.check_value(f"clean.{step.name}", name, ". Use clean.steps")
            except JobError as error:
                if not source.name:
                    raise
                advice = "A source can have conditions of its own, or none: write `clean: {where: {}}` under"
                raise JobError(
                    error.key, f"in the source {source.name}, {error.args[1]}\n{advice} {source.name}"
                ) from error


def with_written_fields(maker: DocumentMaker, source: Source, steps: Sequence[Cleaning]) -> DocumentMaker:
    """The maker with a column for each field that its source lacks, if the steps write those on its first records."""
    lacking = source.sample.lacking
    if not lacking:
        return maker
    keep = source.request.settings.keep
    known = {name: type_ for step in steps for name, type_ in step.writes.items() if name in lacking}
    stated = {name: values.type_named(type_) for name in lacking if (type_ := keep.get(name))}
    found = _tried(maker, source, steps, known) if any(map(_may_write_any, steps)) else {}
    types = found | known | stated
    if unknown := [name for name in lacking if name in keep and name not in types]:
        raise JobError("input.keep", f"the first records get no value in {unknown[0]!r}, so its type has to be stated")
    kept = {name: types[name] for name in lacking if name in keep}
    written = dict.fromkeys(lacking, pa.string()) | known | kept
    return replace(maker, written=written, kept={**maker.kept, **kept})


def _tried(maker: DocumentMaker, source: Source, steps: Sequence[Cleaning], known: Types) -> Types:
    """The fields that the steps write on a source's first records."""
    lacking, keep = source.sample.lacking, source.request.settings.keep
    trial = replace(
        maker,
        step_fields=[name for name in maker.step_fields if name not in lacking],
        written=known,
        in_template={},
        skips_all_bad=True,
    )
    batch = trial.batch(TRIAL, 0, True, list(source.first_records()))
    for step in steps:
        _refuse_unwritten(f"clean.{step.name}", step.fields, batch, source)
        if isinstance(step, Step) and len(batch):
            cleaned = Cleaner([step], maker.may_reject).clean(batch, is_train=True).left.without([INDEX])
            batch = _with_kept(cleaned, [name for name in lacking if name in keep])
    _refuse_unwritten("input.keep", keep, batch, source)
    _refuse_unwritten("layout.template", maker.in_template, batch, source)
    return {name: values.plain_type(type_) for name, type_ in batch.field_types.items() if type_ != pa.null()}


def _refuse_unwritten(key: str, names: Iterable[str], batch: Batch, source: Source) -> None:
    """Refuse a field that the trial has not written. If no record is left, it can't tell."""
    for name in names if len(batch) else ():
        if name in source.sample.lacking and name not in batch.field_types:
            known = [*batch.field_types, *source.sample.unread]
            raise JobError(key, f"the input has no field {name!r}, and no step before writes it.{suggest(name, known)}")


def _with_kept(batch: Batch, names: Iterable[str]) -> Batch:
    """The batch with those written fields as kept columns too, where later steps look for them."""
    for name in names:
        if FIELD + name in batch.table.column_names and name not in batch.table.column_names:
            batch = batch.with_column(name, batch.field(name))
    return batch
