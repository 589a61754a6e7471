"""`where`: conditions on a record's fields."""

from collections.abc import Sequence
from itertools import starmap

from tokenmill.kernels.arrays import one_array
from tokenmill_beam.cleaning.step import Step, StepSetup, Verdicts
from tokenmill_beam.cleaning.where.comparing import compare
from tokenmill_beam.cleaning.where.conditions import Condition, ConditionField
from tokenmill_beam.records.batch import FIELD, Batch
from tokenmill_beam.records.documents import Screening
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.planning.source import Source


class WhereKeys(Section):
    where: dict[str, ConditionField] = {}
    """For each field, what it must hold: a value, a list of values, or `{min: ..., max: ...}`."""


class Where(Step):
    """One condition."""

    keys = WhereKeys
    is_per_source = True

    def __init__(self, name: str, condition: Condition) -> None:
        self._name = name
        self._condition = condition
        self.fields = [name]
        self.reasons = [f"where.{name}"]

    @classmethod
    def of(cls, keys: WhereKeys, setup: StepSetup) -> Sequence[Step]:
        return list(starmap(cls, keys.where.items()))

    def check_source(self, source: Source) -> None:
        key = f"clean.where.{self._name}"
        try:
            source.sample.check_value(key, self._name, ". Use clean.steps")
        except JobError as error:
            if not source.name:
                raise
            advice = "A source can have conditions of its own, or none: write `clean: {where: {}}` under"
            raise JobError(key, f"in the source {source.name}, {error.args[1]}\n{advice} {source.name}") from error

    def screen(self, fields: Columns) -> Screening:
        return compare(self._name, fields[self._name], self._condition)

    def apply(self, batch: Batch) -> Verdicts:
        return Verdicts.of(self.screen({self._name: one_array(batch.table[FIELD + self._name])}).fail)
