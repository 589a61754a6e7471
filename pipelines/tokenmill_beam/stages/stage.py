"""What every stage offers a runner.

A stage is a value, made before anything has run. What it needs of the stages before it, it reads from storage, on
whichever machine it is. A runner asks for its backlog, runs those tasks anywhere, and then has it conclude.
"""

import itertools
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import ClassVar, NamedTuple

from tokenmill.errors import DataError
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import StoredFile, Temporary
from tokenmill_beam.store.graph_log import Workload
from tokenmill_beam.store.output import Folder, Output, WorkFile

Report = Callable[[int], None]
"""A function that is told of the progress on a part. It may raise, to stop that."""


class Task(NamedTuple):
    """What one worker takes on. It has one part, or several that have to be cut in order."""

    number: int
    size: int = 1
    """Its share of its stage's progress."""
    done: frozenset[int] = frozenset()
    """The parts that an earlier run finished."""
    only: frozenset[int] | None = None
    """The parts that are wanted, if not all."""


class Backlog(NamedTuple):
    """What is left to do of a stage."""

    stage: "Stage"
    tasks: Sequence[Task]
    workload: Workload


@dataclass(frozen=True)
class Stage(ABC):
    """A share of a job's work, whose tasks all end before those of the next begin."""

    output: Output
    name: str = field(kw_only=True)
    """The folder of its checkpoints."""
    title: str = field(kw_only=True)
    """What people see."""
    is_on_this_machine: bool = field(default=False, kw_only=True)
    """Whether its files may stay on the launcher's disk, where the output is in a bucket."""

    counts_bytes: ClassVar[bool] = False
    """Whether its progress is in bytes, and not in tasks."""

    def __str__(self) -> str:
        return self.title

    def __getstate__(self) -> dict[str, object]:
        """Its fields alone. What it has read from storage would swell a graph, and workers read it for themselves."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def tasks(self) -> Sequence[Task]:
        """All its tasks, once the stages before it have concluded."""
        return [Task(0)]

    def parts(self, task: Task) -> Iterator[Part]:
        """All parts of a task. Only this has to run in order."""
        yield Part(PartId(task.number))

    @abstractmethod
    def work(self, part: Part, report: Report) -> Checkpoint:
        """Do one part, and store its files."""

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:  # noqa: B027
        """Check the work of all parts, and store what later stages need to know of it."""

    @property
    def group(self) -> str:
        """What its name shares with the other stages of a later round of cleaning, whose files lie together."""
        return "".join(self.name.rpartition(".")[:2])

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore.of(self.output, self.name, on_this_machine=self.is_on_this_machine)

    @property
    def folder(self) -> Folder:
        """Where its files go."""
        return self.checkpoints.products

    def work_file(self, name: str) -> WorkFile:
        """A file of its one task that the output is to have."""
        [entry] = (file for file in self.checkpoints.fetch(PartId(0)).temporaries if file.path == name)
        assert isinstance(entry, StoredFile)
        return WorkFile(self.folder, entry)

    def waiting_parts(self, task: Task) -> Iterator[Part]:
        for part in self.parts(task):
            if part.id.part not in task.done and (task.only is None or part.id.part in task.only):
                yield part
            if task.only is not None and part.id.part >= max(task.only):
                return

    def run(self, part: Part, report: Report = lambda progress: None) -> None:
        """Do one part. Its checkpoint is written last."""
        checkpoint = self.work(part, report)
        self.checkpoints.write(checkpoint.model_copy(update={"source": part.source, "split": part.split}))

    def backlog(self) -> Backlog:
        """What is left to do, by the checkpoints that there are."""
        tasks = self.tasks()
        earlier = _of_tasks(tasks, self.checkpoints.read()) if tasks else []
        workload = Workload(
            title=self.title,
            checkpoints=self.checkpoints.folder.url,
            total=sum(task.size for task in tasks),
            done=sum(checkpoint.counters.progress for checkpoint in earlier),
            counts_bytes=self.counts_bytes,
        )
        waiting = _unfinished(tasks, earlier)
        if waiting and earlier:
            logging.getLogger("tokenmill").info("%s: resuming after %d finished parts.", self.title, len(earlier))
        return Backlog(self, waiting, workload)

    def run_task(self, task: Task) -> None:
        """Do the parts of a task that still lack a checkpoint. A cluster may give out a task more than once."""
        numbers = sorted(task.only) if task.only else itertools.count()
        stored = (self.checkpoints.find(PartId(task.number, number)) for number in numbers)
        for left in _unfinished([task], filter(None, itertools.takewhile(bool, stored))):
            for part in self.waiting_parts(left._replace(done=left.done | task.done)):
                self.run(part)

    def finished(self) -> list[Checkpoint]:
        """The checkpoints of all its parts, in brief and in order."""
        tasks = self.tasks()
        checkpoints = _of_tasks(tasks, self.checkpoints.read()) if tasks else []
        # A repair may ask for a part that these libraries don't cut, and finds that out for itself.
        if any(task.only is None for task in _unfinished(tasks, checkpoints)):
            folder = self.checkpoints.folder.url
            raise DataError(f"the runner reported success, but {folder} lacks checkpoints. Can all workers reach it?")
        return checkpoints


@dataclass(frozen=True)
class ComputeStage(Stage):
    """A stage that reads no documents. Each of its tasks makes some files, from its number."""

    make: Callable[[int], Sequence[StoredFile | Temporary]]
    count: Callable[[], int]

    def tasks(self) -> Sequence[Task]:
        return list(map(Task, range(self.count())))

    def work(self, part: Part, report: Report) -> Checkpoint:
        files = self.make(part.id.task)
        report(1)
        return task_done(part, files)


def task_done(part: Part, files: Iterable[StoredFile | Temporary]) -> Checkpoint:
    """The checkpoint of a task that read no documents."""
    return Checkpoint(part=part.id, counters=Counters(progress=1), temporaries=tuple(files))


def _of_tasks(tasks: Sequence[Task], checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    numbers = {task.number for task in tasks}
    return [checkpoint for checkpoint in checkpoints if checkpoint.part.task in numbers]


def _unfinished(tasks: Sequence[Task], checkpoints: Iterable[Checkpoint]) -> list[Task]:
    """The tasks that still lack a checkpoint for some part, each knowing the parts that it can skip."""
    done: dict[int, set[int]] = defaultdict(set)
    part_counts = {}
    for checkpoint in checkpoints:
        done[checkpoint.part.task].add(checkpoint.part.part)
        if checkpoint.part.is_final:
            part_counts[checkpoint.part.task] = checkpoint.part.part + 1

    def is_finished(task: Task) -> bool:
        has_all_parts = len(done[task.number]) == part_counts.get(task.number)
        return has_all_parts or (task.only is not None and task.only <= done[task.number])

    return [task._replace(done=frozenset(done[task.number])) for task in tasks if not is_finished(task)]
