"""Work in Python on each record of a batch, which may refuse the record."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tokenmill.chat import Refused
from tokenmill_beam.offload import offload
from tokenmill_beam.shapes.shape import PendingRecords
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.store.counters import Counters

T = TypeVar("T")
R = TypeVar("R")

_LOST_REASONING = "To train without it, set input.on_lost_reasoning: drop. Or choose another tokenizer.chat_template."


def offloaded(compose: Callable[[PendingRecords], Columns], records: PendingRecords) -> Columns:
    """Compose some records, in another process if there is one."""
    size = sum(column.nbytes for column in records.columns.values())
    columns, bad, counters = offload(size, _with_findings, compose, records._replace(kept={}, counters=Counters()))
    records.bad.update(bad)
    records.counters.add(counters)
    return columns


def _with_findings(
    compose: Callable[[PendingRecords], Columns], records: PendingRecords
) -> tuple[Columns, dict[int, str], Counters]:
    return compose(records), records.bad, records.counters


def of_each(make: Callable[[T], R], each: Iterable[T], bad: dict[int, str]) -> list[R | None]:
    """What is made of each good record. One that is refused becomes a bad one."""
    made: list[R | None] = []
    for index, one in enumerate(each):
        made.append(None)
        try:
            made[-1] = None if index in bad else make(one)
        except Refused as refusal:
            bad[index] = Reason.of(refusal.reason, str(refusal), remedy=_LOST_REASONING if refusal.setting else None)
        except RecursionError:
            bad[index] = "it nests too deeply"
    return made
