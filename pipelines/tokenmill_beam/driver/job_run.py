"""Running one stage of a job on whatever an earlier run left undone."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill_beam.driver.runner import Runner, Stage
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.sources.batch import PartId
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.receipts import Receipt, ReceiptBook, StageName, unfinished

if TYPE_CHECKING:
    from tokenmill_beam.beam.workers import Workers

_log = logging.getLogger("tokenmill")


class Feed(NamedTuple):
    """Where a stage's documents come from."""

    tasks: Sequence[Task]
    size: int
    read: Callable[[Any, Sequence[Task], "Workers"], Any]
    """Adds the reading of some of the tasks to a pipeline."""

    def only(self, scope: "Scope") -> "Feed":
        tasks = scope.among(self.tasks)
        return self._replace(tasks=tasks, size=self.size * len(tasks) // max(1, len(self.tasks)))

    def of_train(self, is_train: bool = True) -> "Feed":
        tasks = [task for task in self.tasks if (task.split == TRAIN) == is_train]
        return self._replace(tasks=tasks, size=sum(task.size for task in tasks))


@dataclass(frozen=True)
class Scope:
    """How much of a job is to be made, beside its tokenizer."""

    parts: frozenset[PartId] | None = None
    """None for all."""
    rejections: bool = False
    """Whether every rejected record is to be found, even outside those parts."""

    @property
    def has_parts(self) -> bool:
        return self.parts is None or bool(self.parts)

    def among(self, tasks: Sequence[Task]) -> Sequence[Task]:
        if self.parts is None:
            return tasks
        wanted = defaultdict(set)
        for part in self.parts:
            wanted[part.task].add(part.part)
        return [task._replace(only=frozenset(wanted[task.number])) for task in tasks if task.number in wanted]


WHOLE_JOB = Scope()
TOKENIZER_ALONE = Scope(parts=frozenset())


class JobRun:
    def __init__(self, plan: Plan, claim: Claim, runner: Runner) -> None:
        self.plan = plan
        self.claim = claim
        self.runner = runner
        self._finished: dict[StageName, list[Receipt]] = {}

    def receipts(self, name: StageName) -> ReceiptBook:
        return ReceiptBook.of(self.claim.output, name)

    def waiting(self, name: StageName, tasks: Sequence[Task]) -> list[Task]:
        if name not in self._finished:
            self._finished[name] = self.receipts(name).standing(may_reject=self.plan.corpus.spec.may_reject)
        return unfinished(tasks, self._finished[name])

    def forget(self, name: StageName) -> None:
        """Have a stage start from nothing."""
        self.receipts(name).remove(self.receipts(name).read())
        self._finished[name] = []

    def stage(self, title: str, name: StageName, feed: Feed, steps: Callable[[Any, "Workers"], Any]) -> list[Receipt]:
        """Send the feed's waiting tasks through the steps. Returns the receipts of all parts, in order."""
        waiting = self.waiting(name, feed.tasks)
        if not waiting:
            return self._finished[name]
        numbers = {task.number for task in feed.tasks}
        earlier = [receipt for receipt in self._finished[name] if receipt.part.task in numbers]
        if earlier:
            _log.info("%s: resuming after %d finished parts.", title, len(earlier))

        def build(pipeline: Any, workers: "Workers") -> Any:
            return steps(feed.read(pipeline, waiting, workers), workers)

        book = self.receipts(name)
        done = sum(receipt.tally.progress for receipt in earlier)
        self.runner.run(Stage(title, build, feed.size, done, book, self.claim.output.work / "plan"))
        self._finished[name] = book.read()
        # A repair may ask for a part that these libraries don't cut, and finds that out for itself.
        if any(task.only is None for task in self.waiting(name, feed.tasks)):
            raise DataError(
                f"the runner reported success, but {book.folder.url} lacks receipts. Can all workers reach it?"
            )
        return self._finished[name]
