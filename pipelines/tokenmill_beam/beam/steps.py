"""The ways in which plain functions are wired into Beam."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

import apache_beam as beam

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.beam.crew import Crew, stopping_others
from tokenmill_beam.sources.batch import Batch, PartId
from tokenmill_beam.store.output import Output

_PAGE, _MOST_IN_GRAPH = 2000, 1 << 18


class _BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        # Beam samples sizes even between fused steps, and by default encodes the element to find out.
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(Batch, _BatchCoder)


class Spread(beam.PTransform):
    """Like `beam.Create`. A long list goes through the output's work folder, since Dataflow limits a graph's size."""

    def __init__(self, items: Sequence[Any], output: Output | None) -> None:
        super().__init__()
        self._items, self._output = items, output

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        # On Dask a reshuffle does nothing, so each item has to be an element from the start.
        if self._output and not getattr(begin.pipeline.runner, "needs_whole_plan", False):
            pages = [pickle.dumps(self._items[start : start + _PAGE]) for start in range(0, len(self._items), _PAGE)]
            if sum(map(len, pages)) > _MOST_IN_GRAPH:
                urls = [f"{self._output.work}/plan/{hashlib.sha256(page).hexdigest()}" for page in pages]
                for url, page in zip(urls, pages, strict=True):
                    storage.write(url, page, self._output.drafts)
                return begin | beam.Create(urls) | "LoadPlan" >> each(_load_page) | beam.Reshuffle()
        return begin | beam.Create(self._items).with_output_types(Any)


class Deal(beam.PTransform):
    """Spread items over the workers. `cut` makes an item's parts, in order, and `read` a part's batches."""

    def __init__(
        self,
        items: Sequence[Any],
        cut: Callable[[Any], Iterator[Any]],
        read: Callable[[Any], Iterator[Batch]],
        output: Output | None = None,
    ) -> None:
        super().__init__()
        self._items, self._cut, self._read, self._output = items, cut, read, output

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        cut, read = self._cut, self._read
        if crew := getattr(begin.pipeline.runner, "crew", None):
            crew.assign(map(cut, self._items), read)
            return begin | beam.Create(range(crew.workers)) | "Read" >> each(_share_of_crew, Batch)
        items = begin | Spread(self._items, self._output)
        return items | "Read" >> each(lambda item: chain.from_iterable(map(read, cut(item))), Batch)


def each(function: Callable[[Any], Iterable[Any]], output: Any = Any) -> beam.ParDo:
    """Like `beam.FlatMap`."""
    return beam.ParDo(_Each(function)).with_output_types(output)


class Consumer(Protocol):
    def add(self, batch: Batch) -> Iterable[Any]: ...


def each_part(start: Callable[[], Consumer], output: Any = Any) -> beam.ParDo:
    """Feed the batches of each part, in order, to a consumer of its own."""
    return beam.ParDo(_EachPart(start)).with_output_types(output)


class _Each(beam.DoFn):
    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        self._function = function

    def process(self, element: Any) -> Iterator[Any]:
        with stopping_others():
            yield from self._function(element)


class _EachPart(beam.DoFn):
    """Runners fuse our steps, which keeps a part's batches together. Beam doesn't promise it, so this checks."""

    def __init__(self, start: Callable[[], Consumer]) -> None:
        self._start = start

    def start_bundle(self) -> None:
        self._open: dict[PartId, tuple[Consumer, int]] = {}

    def process(self, batch: Batch) -> Iterator[Any]:
        with stopping_others():
            consumer, expected = self._open.pop(batch.part) if batch.part in self._open else (self._start(), 0)
            if batch.index != expected:
                raise _scattered(batch.part)
            if not batch.is_last:
                self._open[batch.part] = consumer, expected + 1
            yield from consumer.add(batch)

    def finish_bundle(self) -> None:
        for part in self._open:
            raise _scattered(part)


def _scattered(part: PartId) -> DataError:
    return DataError(
        f"the batches of part {part.name} did not all arrive together and in order. "
        "A step between Tokenmill's transforms must pass on every batch, and must not reshuffle them."
    )


def _share_of_crew(_: int) -> Iterator[Batch]:
    assert Crew.active is not None
    return Crew.active.batches()


def _load_page(url: str) -> Any:
    with storage.open_file(url) as file:
        return pickle.load(file)
