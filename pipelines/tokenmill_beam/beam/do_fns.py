"""The ways in which plain steps become Beam's."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import apache_beam as beam

from tokenmill.errors import DataError, SettingError
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.tasks import PartId

T = TypeVar("T")


class _BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        # Beam samples sizes even between fused steps, and by default encodes the element to find out.
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(Batch, _BatchCoder)


class PartStep(Protocol):
    """A step that needs a part's batches together. Each part gets one of its own."""

    def add(self, batch: Batch) -> Iterable[object]:
        """Take the part's next batch, and give whatever is ready."""


def each(function: Callable[[T], Iterable[object]], output: object = Any) -> beam.ParDo:
    """Apply a function to each element. `beam.FlatMap` would look at its type hints, slowly, and may refuse them."""
    return beam.ParDo(_Each(function)).with_output_types(output)


def each_part(start: Callable[[], PartStep], output: object = Any) -> beam.ParDo:
    """Feed the batches of each part, in order, to a step of its own."""
    return beam.ParDo(_EachPart(start)).with_output_types(output)


class _Each(beam.DoFn, Generic[T]):
    def __init__(self, function: Callable[[T], Iterable[object]]) -> None:
        self._function = function

    def process(self, element: Any) -> Iterator[Any]:
        yield from self._function(element)


class _EachPart(beam.DoFn):
    """Feeds each part's batches to its step. Fusion keeps them together, which Beam doesn't promise, so it checks."""

    def __init__(self, start: Callable[[], PartStep]) -> None:
        self._start = start

    def start_bundle(self) -> None:
        # For each part that has begun: its step, and the index of the batch that must come next.
        self._open: dict[PartId, tuple[PartStep, int]] = {}

    def process(self, batch: Any) -> Iterator[Any]:
        checked(batch)
        step, expected = self._open.pop(batch.part) if batch.part in self._open else (self._start(), 0)
        if batch.index != expected:
            raise _scattered(batch.part)
        if not batch.is_last:
            self._open[batch.part] = (step, expected + 1)
        yield from step.add(batch)

    def finish_bundle(self) -> None:
        if self._open:
            raise _scattered(min(self._open))


def checked(element: Any) -> Batch:
    if not isinstance(element, Batch):
        raise SettingError(
            f"this transform takes batches of documents, and got a {type(element).__name__}. "
            "Put FromRecords before it, which makes them from strings and dicts."
        )
    return element


def _scattered(part: PartId) -> DataError:
    return DataError(
        f"the batches of part {part.name} did not all arrive together and in order. "
        "A step between Tokenmill's transforms must pass on every batch, and must not reshuffle them."
    )
