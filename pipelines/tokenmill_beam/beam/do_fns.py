"""The ways in which plain steps become Beam's."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.errors import DataError, SettingError
from tokenmill_beam.beam.workers import ANY_MACHINES, Workers
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.steps.step import PartStep


class _BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        # Beam samples sizes even between fused steps, and by default encodes the element to find out.
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(Batch, _BatchCoder)


def each(function: Callable[[Any], Iterable[Any]], workers: Workers = ANY_MACHINES, output: Any = Any) -> beam.ParDo:
    """Like `beam.FlatMap`."""
    return beam.ParDo(_Each(function, workers)).with_output_types(output)


def each_part(start: Callable[[], PartStep], workers: Workers = ANY_MACHINES, output: Any = Any) -> beam.ParDo:
    """Feed the batches of each part, in order, to a step of its own."""
    return beam.ParDo(_EachPart(start, workers)).with_output_types(output)


def per_part(step: Callable[..., PartStep], *arguments: Any, offloads: bool = False) -> Callable[[Any, Workers], Any]:
    """A stage's steps, where one takes all batches. If it `offloads`, its last argument is the workers' way to."""

    def apply(batches: Any, workers: Workers) -> Any:
        last = [workers.offload] if offloads else []
        return batches | each_part(partial(step, *arguments, *last), workers)

    return apply


class _Each(beam.DoFn):
    def __init__(self, function: Callable[[Any], Iterable[Any]], workers: Workers) -> None:
        self._function = function
        self._workers = workers

    def process(self, element: Any) -> Iterator[Any]:
        with self._workers.guard():
            yield from self._function(element)


class _EachPart(beam.DoFn):
    """Runners fuse our steps, which keeps a part's batches together. Beam doesn't promise it, so this checks."""

    def __init__(self, start: Callable[[], PartStep], workers: Workers) -> None:
        self._start = start
        self._workers = workers

    def start_bundle(self) -> None:
        # For each part that has begun: its step, and the index of the batch that must come next.
        self._open: dict[PartId, tuple[PartStep, int]] = {}

    def process(self, batch: Any) -> Iterator[Any]:
        with self._workers.guard():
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
