"""`where`: conditions on a record's fields."""

from collections.abc import Sequence

from tokenmill_beam.cleaning.step import Cleaning, Step, StepSetup, Verdicts
from tokenmill_beam.cleaning.where.comparing import compare, numbers_in, refuse_doubts
from tokenmill_beam.cleaning.where.conditions import Condition, ConditionField
from tokenmill_beam.cleaning.where.top import Top
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import Screening
from tokenmill_beam.settings import Section
from tokenmill_beam.sources.formats import Columns


class WhereKeys(Section):
    where: dict[str, ConditionField] = {}
    """For each field, what it must hold: a value, a list of values, `{min: ..., max: ...}`, or `{top: 10%}`."""


class Where(Step):
    """One condition."""

    keys = WhereKeys
    is_per_source = True
    yields_to_source = True

    def __init__(self, field: str, condition: Condition) -> None:
        self._field = field
        self._condition = condition
        self.fields = [field]
        self.reasons = [f"where.{field}"]
        bounds = [bound for bound in (condition.min, condition.max) if bound is not None]
        self.limits = list(map(float, bounds)) if condition.has_numbers_as_bounds else ()

    @classmethod
    def of(cls, keys: WhereKeys, setup: StepSetup) -> Sequence[Cleaning]:
        return [Top(field, one.share) if one.top else cls(field, one) for field, one in keys.where.items()]

    @property
    def name(self) -> str:
        return self.reasons[0]

    def screen(self, fields: Columns) -> Screening:
        return compare(self._field, fields[self._field], self._condition)

    def apply(self, batch: Batch) -> Verdicts:
        column = batch.field(self._field)
        screening = self.screen({self._field: column})
        refuse_doubts(screening, batch)
        return Verdicts.of(screening.fail)._replace(scores=numbers_in(column) if self.limits else None)
