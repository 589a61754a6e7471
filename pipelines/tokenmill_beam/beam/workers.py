"""What a transform may ask of those that will run it."""

import contextlib
import hashlib
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import apache_beam as beam
from pydantic import TypeAdapter

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.output import Folder

T = TypeVar("T")

_TASKS_IN_A_PAGE = 2000
_MOST_BYTES_IN_GRAPH = 1 << 18


Work = Callable[[Task], Iterator[Checkpoint]]


class Reader(NamedTuple):
    """How a task becomes batches."""

    cut: Callable[[Task], Iterator[Any]]
    """Gives its parts, in order."""
    read: Callable[[Any], Iterator[Any]]
    """Gives a part's batches, on any thread."""


class Workers(Protocol):
    """It is pickled into the graph."""

    def deal(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], reader: Reader) -> beam.PCollection:
        """Share the tasks out, and give their batches."""

    def perform(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], work: Work) -> beam.PCollection:
        """Share out tasks that need no further step."""

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """Goes around every step, and sees its errors."""

    def offload(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that holds the GIL, on `size` bytes of input."""


@dataclass(frozen=True)
class Machines:
    """Workers that share nothing, and that Beam's runner gives their work."""

    pages: Folder | None = None
    """Where a long list of tasks goes, since Dataflow limits a graph's size. It takes a runner that can reshuffle."""
    code: str | None = None
    """The digest of the launcher's, which a worker has to share whenever it joins."""

    def deal(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], reader: Reader) -> beam.PCollection:
        def batches(task: Task) -> Iterator[Batch]:
            self._check_code()
            return chain.from_iterable(map(reader.read, reader.cut(task)))

        return self._spread(begin, tasks) | "Read" >> beam.FlatMap(batches).with_output_types(Batch)

    def perform(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], work: Work) -> beam.PCollection:
        def checkpoints(task: Task) -> Iterator[Checkpoint]:
            self._check_code()
            return work(task)

        return self._spread(begin, tasks) | "Work" >> beam.FlatMap(checkpoints).with_output_types(Any)

    def _check_code(self) -> None:
        if self.code and self.code != code_digest():
            raise DataError(
                f"a worker on {platform.node()} has other code of Tokenmill's. Install the same everywhere."
            )

    def _spread(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task]) -> beam.PCollection:
        if self.pages:
            starts = range(0, len(tasks), _TASKS_IN_A_PAGE)
            adapter = TypeAdapter(list[Task])
            pages = [adapter.dump_json(list(tasks[start : start + _TASKS_IN_A_PAGE])) for start in starts]
            if sum(map(len, pages)) > _MOST_BYTES_IN_GRAPH:
                urls = [_store_page(page, self.pages) for page in pages]
                return begin | beam.Create(urls) | beam.FlatMap(_load_page).with_output_types(Any) | beam.Reshuffle()
        return begin | beam.Create(tasks).with_output_types(Any)

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def offload(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """The runner has a process for each core already."""
        return function(*arguments)


ANY_MACHINES = Machines()


def _store_page(page: bytes, folder: Folder) -> str:
    name = f"{hashlib.sha256(page).hexdigest()}.json"
    folder.write(name, page)
    return f"{folder.url}/{name}"


def _load_page(url: str) -> Any:
    with storage.open_file(url) as file:
        return TypeAdapter(list[Task]).validate_json(file.read())
