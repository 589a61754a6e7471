"""`steps`: the user's own functions from batch to batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NoReturn, Self

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import view
from tokenmill_beam.cleaning.step import TRIAL, Step, StepSetup, Verdicts
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import FIELD, INDEX, Batch, FieldTypeError
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.files import FunctionReference
from tokenmill_beam.settings.values import JobError, OneOrMore
from tokenmill_beam.sources.user_code import UserFunction, digest_of

_IN_OTHER_SPLITS = (
    "\nThese records are of another split than train. That is rewritten too but loses no record, so there `filter` "
    "does nothing, and what follows it must take any record."
)
_FEWEST_FOR_A_BUG = 20
"""Where a step fails on so many records of a batch, and on most, it is more likely wrong than they are."""


class FunctionKeys(Section):
    steps: Annotated[tuple[FunctionReference, ...], OneOrMore] = ()
    """Your own functions from batch to batch, each as `file.py:name`."""


class Function(Step):
    keys = FunctionKeys
    paths = ("steps",)
    is_per_source = True
    rewrites = True
    writes_fields = True

    def __init__(self, reference: str) -> None:
        self.function = UserFunction.at(reference)
        self.reasons = [self.function.name]

    @property
    def name(self) -> str:
        return self.reasons[0]

    @classmethod
    def of(cls, keys: FunctionKeys, setup: StepSetup) -> Sequence[Step]:
        try:
            return list(map(cls, keys.steps))
        except SettingError as error:
            raise JobError("clean.steps", str(error)) from error

    @classmethod
    def digests(cls, steps: Sequence[Self]) -> dict[str, str | None]:
        return {"steps_sha256": digest_of([step.function for step in steps])}

    def apply(self, batch: Batch) -> Verdicts:
        if not len(batch):
            return Verdicts(np.empty(0, np.int16))
        left, bad = offload(batch.table.nbytes, self._call_on_good, batch)
        goes = ~np.isin(batch.indices, left.indices)
        goes[list(bad)] = False
        return Verdicts.of(goes)._replace(rewritten=left, bad=bad)

    def _call_on_good(self, batch: Batch) -> tuple[Batch, dict[int, str]]:
        """The result, and the records that it fails on. Where it does, those are narrowed down by halves."""
        tables = []
        bad: dict[int, str] = {}
        failures = []
        waiting = [range(len(batch))]
        while waiting:
            places = waiting.pop()
            some = replace(batch, table=batch.table[places.start : places.stop], may_reject=False)
            try:
                result = self.function.loaded()(some)
            except FieldTypeError:
                raise
            except (Exception, SystemExit) as error:
                failures.append(error)
                if len(places) > 1:
                    waiting += [places[len(places) // 2 :], places[: len(places) // 2]]
                    continue
                # Its message may quote the record, which the list of rejected ones must not.
                bad[places.start] = f"the step {self.name} failed: {type(error).__name__}"
                if not batch.may_reject or len(bad) > max(_FEWEST_FOR_A_BUG, len(batch) // 2):
                    self._fail(some, error, is_of_one=True)
            else:
                tables.append(self._checked(result, some))
        if failures and not bad:
            self._fail(batch, failures[0], is_of_one=False)
        table = pa.concat_tables(tables).combine_chunks() if tables else batch.table[:0]
        return replace(batch, table=table), bad

    def _fail(self, batch: Batch, error: BaseException, is_of_one: bool) -> NoReturn:
        hint = "\nA step sees the fields that input.keep names." if isinstance(error, KeyError) else ""
        hint += _IN_OTHER_SPLITS if batch.keeps_all else ""
        place = f"{batch.place_of(0)}: " if is_of_one else ""
        raise DataError(f"{place}the step {self.name} failed: {self.function.described(error)}{hint}") from error

    def _checked(self, result: object, batch: Batch) -> pa.Table:
        """A result's table. Of the fields that it has written, only a trial keeps those that nothing reads."""
        if not isinstance(result, Batch):
            raise DataError(f"the step {self.name} must return a batch, and gave {type(result).__name__}")
        written = [FIELD + name for name in result.field_types if name not in batch.field_types]
        table = result.without(written).table
        if not _is_among(table, batch.table) or (batch.keeps_all and len(result) < len(batch)):
            raise DataError(
                f"the step {self.name} changed the batch's columns, or added, reordered or nulled records. "
                "It may only use filter, map_texts, with_texts and with_field."
            )
        return result.table if batch.part == TRIAL else table


def _is_among(after: pa.Table, before: pa.Table) -> bool:
    if not after.schema.equals(before.schema):
        return False
    ours = (name for name in after.column_names if name.startswith(OURS) and not name.startswith(FIELD))
    if any(after[name].null_count > before[name].null_count for name in ours):
        return False
    indices = view(after[INDEX], np.int64)
    return bool((np.diff(indices) > 0).all() and np.isin(indices, view(before[INDEX], np.int64)).all())
