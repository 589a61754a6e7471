"""Where a stage's documents come from, and how many of them a run is after."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.tasks import PartId, Task

if TYPE_CHECKING:
    from tokenmill_beam.beam.workers import Workers
    from tokenmill_beam.cleaning.removal_log import Settled


class Feed(NamedTuple):
    """Where a stage's documents come from."""

    tasks: Sequence[Task]
    size: int
    read: Callable[[Any, Sequence[Task], "Workers"], Any]
    """Adds the reading of some of the tasks to a pipeline."""

    def only(self, scope: "Scope") -> "Feed":
        tasks = scope.among(self.tasks)
        size = sum(task.size for task in tasks) or self.size * len(tasks) // max(1, len(self.tasks))
        return self._replace(tasks=tasks, size=size)

    def numbered(self, numbers: range) -> "Feed":
        return self._with([task for task in self.tasks if task.number in numbers])

    def of_train(self, is_train: bool = True) -> "Feed":
        return self._with([task for task in self.tasks if (task.split == TRAIN) == is_train])

    def _with(self, tasks: Sequence[Task]) -> "Feed":
        return self._replace(tasks=tasks, size=sum(task.size for task in tasks))


@dataclass(frozen=True)
class Scope:
    """How much of a job is to be made, beside its tokenizer."""

    parts: frozenset[PartId] | None = None
    """None for all."""
    first_task: int = 0
    """Those before it are in the output already."""
    settled: "Settled | None" = None
    """What cleaning made of their records."""
    rejections: bool = False
    """Whether every rejected record is to be found, even outside those parts."""
    removals: bool = False
    """The same for the removed ones."""

    @property
    def has_parts(self) -> bool:
        return self.parts is None or bool(self.parts)

    def reaches(self, numbers: range) -> bool:
        """Whether it has a part of any task or bucket with such a number."""
        if self.parts is None:
            return numbers.stop > self.first_task
        return any(part.task in numbers for part in self.parts)

    def among(self, tasks: Sequence[Task]) -> Sequence[Task]:
        if self.parts is None:
            return [task for task in tasks if task.number >= self.first_task]
        wanted = defaultdict(set)
        for part in self.parts:
            wanted[part.task].add(part.part)
        return [task._replace(only=frozenset(wanted[task.number])) for task in tasks if task.number in wanted]


WHOLE_JOB = Scope()
TOKENIZER_ALONE = Scope(parts=frozenset())
