"""The three ways in which plain functions are wired into Beam."""

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill_beam.batch import Batch, PartId
from tokenmill_beam.crew import Crew, stopping_others


class _BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        # Beam samples sizes even between fused steps, and by default encodes the element to find out.
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(Batch, _BatchCoder)


class Deal(beam.PTransform):
    """Spread items over the workers. `cut` makes an item's parts, in order, and `read` a part's batches."""

    def __init__(
        self, items: Sequence[Any], cut: Callable[[Any], Iterator[Any]], read: Callable[[Any], Iterator[Batch]]
    ) -> None:
        super().__init__()
        self._items, self._cut, self._read = items, cut, read

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        if crew := getattr(begin.pipeline.runner, "crew", None):
            crew.assign(map(self._cut, self._items), self._read)
            return begin | beam.Create(range(crew.workers)) | "Read" >> each(_share_of_crew, Batch)
        read = functools.partial(_read_item, cut=self._cut, read=self._read)
        return begin | beam.Create(self._items) | "Read" >> each(read, Batch)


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


def _read_item(
    item: Any, cut: Callable[[Any], Iterator[Any]], read: Callable[[Any], Iterator[Batch]]
) -> Iterator[Batch]:
    for part in cut(item):
        yield from read(part)
