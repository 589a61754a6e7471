"""Running one stage of a job on whatever an earlier run left undone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tokenmill.errors import DataError
from tokenmill_beam.driver.feed import Feed
from tokenmill_beam.driver.runner import Runner, Stage
from tokenmill_beam.lifecycle.claim import Claim
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.sources.tasks import PartId, Task
from tokenmill_beam.stages.exchange import Exchange
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore, unfinished
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import StoredFile

if TYPE_CHECKING:
    from tokenmill_beam.beam.workers import Workers

_log = logging.getLogger("tokenmill")

SPOOLED = "spooled"
Make = Callable[[int], StoredFile | Sequence[StoredFile]]


class JobRun:
    def __init__(self, plan: Plan, claim: Claim, runner: Runner) -> None:
        self.plan = plan
        self.claim = claim
        self.runner = runner
        self._finished: dict[str, list[Checkpoint]] = {}

    def checkpoints(self, name: str) -> CheckpointStore:
        is_spool = name.startswith(SPOOLED)
        return CheckpointStore.of(self.claim.output, name, on_this_machine=is_spool and self.runner.is_local)

    def finished(self, name: str) -> list[Checkpoint]:
        if name not in self._finished:
            self._finished[name] = self.checkpoints(name).standing(may_reject=self._may_reject)
        return self._finished[name]

    def waiting(self, name: str, tasks: Sequence[Task]) -> list[Task]:
        return unfinished(tasks, self.finished(name))

    def stage(self, title: str, name: str, feed: Feed, steps: Callable[[Any, "Workers"], Any]) -> list[Checkpoint]:
        """Send the feed's waiting tasks through the steps. Returns the checkpoints of all parts, in order."""
        waiting = self.waiting(name, feed.tasks)
        if not waiting:
            return self._finished[name]
        numbers = {task.number for task in feed.tasks}
        earlier = [checkpoint for checkpoint in self._finished[name] if checkpoint.part.task in numbers]
        if earlier:
            _log.info("%s: resuming after %d finished parts.", title, len(earlier))

        def build(pipeline: Any, workers: "Workers") -> Any:
            return steps(feed.read(pipeline, waiting, workers), workers)

        book = self.checkpoints(name)
        done = sum(checkpoint.counters.progress for checkpoint in earlier)
        self.runner.run(Stage(title, build, len(waiting), feed.size, done, book, self.claim.output.work / "plan"))
        self._finished[name] = book.read()
        # A repair may ask for a part that these libraries don't cut, and finds that out for itself.
        if any(task.only is None for task in self.waiting(name, feed.tasks)):
            raise DataError(
                f"the runner reported success, but {book.folder.url} lacks checkpoints. Can all workers reach it?"
            )
        return self._finished[name]

    def perform(self, title: str, name: str, count: int, make: Make) -> list[Checkpoint]:
        """A stage that reads no input. Each of its tasks makes some files, from its number."""
        size = self.plan.corpus.size
        work = partial(_perform, make=make, checkpoints=self.checkpoints(name), progress=size // count)
        feed = Feed(
            list(map(Task, range(count))), size, lambda begin, tasks, workers: workers.perform(begin, tasks, work)
        )
        return self.stage(title, name, feed, lambda checkpoints, workers: checkpoints)

    def perform_once(self, title: str, name: str, make: Callable[[], Sequence[StoredFile]]) -> Checkpoint:
        """A stage of one task."""
        [checkpoint] = self.perform(title, name, 1, lambda number: make())
        return checkpoint

    def finish_exchange(self, title: str, name: str, exchange: Exchange) -> None:
        """Make any passes that come after that of its writers, the stage `name`."""
        for pass_ in range(1, exchange.passes):
            self.perform(
                f"{title}, pass {pass_ + 1}",
                f"{name}-{pass_}",
                exchange.file_count(pass_),
                partial(exchange.refine, pass_),
            )

    def _may_reject(self, task: int) -> bool:
        corpus = self.plan.corpus
        return corpus.specs[corpus.task_table.source(task)].may_reject


def _perform(task: Task, make: Make, checkpoints: CheckpointStore, progress: int) -> Iterator[Checkpoint]:
    made = make(task.number)
    files = (made,) if isinstance(made, StoredFile) else tuple(made)
    yield checkpoints.write(
        Checkpoint(part=PartId(task.number), counters=Counters(progress=progress), temporaries=files)
    )
