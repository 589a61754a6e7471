"""Running one stage of a job on whatever an earlier run left undone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tokenmill.errors import DataError
from tokenmill_beam.driver.feed import Feed
from tokenmill_beam.driver.runner import Runner, Stage
from tokenmill_beam.sources.batch import PartId
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.exchange import Exchange
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.store.lifecycle.claim import Claim
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.receipts import Receipt, ReceiptBook, unfinished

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
        self._finished: dict[str, list[Receipt]] = {}

    def receipts(self, name: str) -> ReceiptBook:
        is_spool = name.startswith(SPOOLED)
        return ReceiptBook.of(self.claim.output, name, on_this_machine=is_spool and self.runner.is_local)

    def finished(self, name: str) -> list[Receipt]:
        if name not in self._finished:
            self._finished[name] = self.receipts(name).standing(may_reject=self._may_reject)
        return self._finished[name]

    def waiting(self, name: str, tasks: Sequence[Task]) -> list[Task]:
        return unfinished(tasks, self.finished(name))

    def stage(self, title: str, name: str, feed: Feed, steps: Callable[[Any, "Workers"], Any]) -> list[Receipt]:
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
        self.runner.run(Stage(title, build, len(waiting), feed.size, done, book, self.claim.output.work / "plan"))
        self._finished[name] = book.read()
        # A repair may ask for a part that these libraries don't cut, and finds that out for itself.
        if any(task.only is None for task in self.waiting(name, feed.tasks)):
            raise DataError(
                f"the runner reported success, but {book.folder.url} lacks receipts. Can all workers reach it?"
            )
        return self._finished[name]

    def perform(self, title: str, name: str, count: int, make: Make) -> list[Receipt]:
        """A stage that reads no input. Each of its tasks makes some files, from its number."""
        size = self.plan.corpus.size
        work = partial(_perform, make=make, receipts=self.receipts(name), progress=size // count)
        feed = Feed(
            list(map(Task, range(count))), size, lambda begin, tasks, workers: workers.perform(begin, tasks, work)
        )
        return self.stage(title, name, feed, lambda receipts, workers: receipts)

    def perform_once(self, title: str, name: str, make: Callable[[], Sequence[StoredFile]]) -> Receipt:
        """A stage of one task."""
        [receipt] = self.perform(title, name, 1, lambda number: make())
        return receipt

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


def _perform(task: Task, make: Make, receipts: ReceiptBook, progress: int) -> Iterator[Receipt]:
    made = make(task.number)
    files = (made,) if isinstance(made, StoredFile) else tuple(made)
    yield receipts.write(Receipt(part=PartId(task.number), tally=Tally(progress=progress), temporaries=files))
