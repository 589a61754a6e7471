"""Where a stage's documents come from. Each kind wraps the one before it, so the chain is the way of a record."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, starmap
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter

from tokenmill.kernels.arrays import arrow
from tokenmill_beam.records.batch import CONTENT, Batch
from tokenmill_beam.records.content_hashes import content_hashes
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.splits import SplitRule
from tokenmill_beam.sources.reading.parts import Part, cut_parts
from tokenmill_beam.sources.tasks import InputTask, PartId
from tokenmill_beam.stages.stage import Task
from tokenmill_beam.store.output import Folder

_TASKS_IN_A_PAGE = 256
_TASK_SIZES = "tasks.json"


class Scope(NamedTuple):
    """Some of a job's tasks, or some of their parts."""

    numbers: Sequence[range] = (range(sys.maxsize),)
    parts: frozenset[PartId] | None = None

    @classmethod
    def since(cls, task: int) -> "Scope":
        return cls([range(task, sys.maxsize)])

    def reaches(self, numbers: range) -> bool:
        """Whether it has a part of any task with such a number."""
        if self.parts is not None:
            return any(part.task in numbers for part in self.parts)
        return any(own.start < numbers.stop and numbers.start < own.stop for own in self.numbers)

    def among(self, tasks: Sequence[Task]) -> list[Task]:
        if self.parts is None:
            return [task for task in tasks if any(task.number in numbers for numbers in self.numbers)]
        wanted = defaultdict(set)
        for part in self.parts:
            wanted[part.task].add(part.part)
        narrowed = (
            task._replace(only=frozenset(wanted[task.number] & (task.only or wanted[task.number]))) for task in tasks
        )
        return [task for task in narrowed if task.only]


class Documents(Protocol):
    def tasks(self) -> Sequence[Task]: ...

    def parts(self, task: Task) -> Iterator[Part]: ...

    def batches(self, part: Part) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Input:
    """The documents of a corpus, straight from its files. Its tasks are too many for a graph, so they are stored."""

    folder: Folder
    makers: Sequence[DocumentMaker]
    """By source."""
    first_new: int = 0
    """The tasks before this are in the output already, and are only read to be compared with."""

    @staticmethod
    def store(tasks: Sequence[InputTask], folder: Folder) -> None:
        for page, own in groupby(tasks, lambda task: task.number // _TASKS_IN_A_PAGE):
            folder.write(f"tasks-{page}.json", json.dumps(list(own)).encode())
        folder.write(_TASK_SIZES, json.dumps([(task.number, task.size) for task in tasks]).encode())

    def tasks(self) -> Sequence[Task]:
        return list(starmap(Task, json.loads(self.folder.fetch(_TASK_SIZES))))

    def files_of(self, number: int) -> InputTask:
        page = json.loads(self.folder.fetch(f"tasks-{number // _TASKS_IN_A_PAGE}.json"))
        return _INPUT_TASK.validate_python(next(task for task in page if task[0] == number))

    def parts(self, task: Task) -> Iterator[Part]:
        files = self.files_of(task.number)
        return cut_parts(files, self.makers[files.source].spec)

    def batches(self, part: Part) -> Iterator[Batch]:
        return replace(self.makers[part.source], skips_all_bad=part.id.task < self.first_new).batches(part)


_INPUT_TASK = TypeAdapter(InputTask)


@dataclass(frozen=True)
class Derived:
    """Documents that are made of others. By default they are the same."""

    upstream: Documents

    def tasks(self) -> Sequence[Task]:
        return self.upstream.tasks()

    def parts(self, task: Task) -> Iterator[Part]:
        return self.upstream.parts(task)

    def batches(self, part: Part) -> Iterator[Batch]:
        return self.upstream.batches(part)


@dataclass(frozen=True)
class Within(Derived):
    scope: Scope

    def tasks(self) -> Sequence[Task]:
        return self.scope.among(self.upstream.tasks())


@dataclass(frozen=True)
class Split(Derived):
    """The documents, each with its split and the hash of its content."""

    split_rule: SplitRule
    writes_kept: bool
    in_template: Sequence[str] = ()
    is_hashed: bool = True

    def batches(self, part: Part) -> Iterator[Batch]:
        for batch in self.upstream.batches(part):
            if self.is_hashed:
                batch = batch.with_column(CONTENT, arrow(content_hashes(batch.shape.hashed(batch.columns))))
            yield self.split_rule.split(batch, part.split).after_cleaning(self.writes_kept, self.in_template)
