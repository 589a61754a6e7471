"""Running a job's stages in the middle of a user's own pipeline: save the documents, run them, and read the result."""

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import apache_beam as beam

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.stages import KEYED, TOKEN, chain
from tokenmill_beam.records.batch import FIELD, INDEX, Batch
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.mixing import COPIES
from tokenmill_beam.stages.saved import TRAIN_TASKS, Saved, SavedPart
from tokenmill_beam.stages.stage import Stage, Task
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import Output

Folder = str | os.PathLike[str] | None
Adapter = Callable[[Batch], Batch]
_ON_THIS_MACHINE = ("FnApiRunner", "SwitchingDirectRunner", "BundleBasedDirectRunner")


def work_place(pipeline: beam.Pipeline, folder: Folder) -> Output:
    """A new folder that all workers can reach. One that we choose on this machine goes when the process ends."""
    folder = folder or pipeline.options.get_all_options().get("temp_location")
    if folder:
        return Output.at(f"{storage.absolute(folder)}/tokenmill-{uuid.uuid4().hex}")
    if type(pipeline.runner).__name__ not in _ON_THIS_MACHINE:
        raise SettingError("this transform keeps the documents in storage. Give it a `folder=` that all workers reach")
    temporary = tempfile.mkdtemp(prefix="tokenmill-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Output.at(temporary)


@dataclass(frozen=True)
class Detour:
    """Some stages, with the documents that go into them and those that come out."""

    saved: Saved
    stages: Sequence[Stage]
    result: Documents
    outcome: Callable[[], Counters] = Counters
    """Ends the work, and gives what became of the records."""
    moves_train: bool = False
    """Whether the result has other parts of `train`, which don't account for what was read."""

    def expand(self, sources: Sequence[tuple[beam.PCollection, Adapter]]) -> beam.PCollection:
        saved = [
            documents | f"Save {place + 1}" >> each_part(partial(_PartSaver, self.saved, place, adapt), output=KEYED)
            for place, (documents, adapt) in enumerate(sources)
        ]
        tokens = (
            (saved[0] if len(saved) == 1 else saved | beam.Flatten())
            | "Wait for the documents" >> beam.GroupByKey()
            | "Number the parts" >> each(self._number, output=KEYED)
        )
        return (
            chain(tokens, self.stages)
            | "Wait for the stages" >> beam.GroupByKey()
            | "Find parts" >> each(self._find_parts, output=KEYED)
            | "Distribute" >> beam.GroupByKey()
            | "Read" >> each(self._read, output=Batch)
        )

    def _number(self, group: tuple[int, Iterable[SavedPart]]) -> Iterator[tuple[int, None]]:
        self.saved.number(group[1])
        yield TOKEN

    def _find_parts(self, tokens: object) -> Iterator[tuple[int, "_Reading"]]:
        self.stages[-1].conclude(self.stages[-1].finished())
        readings = [_Reading(task) for task in self.result.tasks()]
        if self.moves_train:
            readings += (_Reading(task, is_empty=True) for task in self.saved.tasks() if task.number in TRAIN_TASKS)
        readings[0] = readings[0]._replace(outcome=self.outcome())
        return enumerate(readings)

    def _read(self, group: tuple[int, Iterable["_Reading"]]) -> Iterator[Batch]:
        number, [(task, is_empty, outcome)] = group
        [part] = self.result.parts(task)
        for batch in self.saved.without_documents(task) if is_empty else self.result.batches(part):
            counters = batch.counters.plus(outcome) if outcome and batch.is_last else batch.counters
            fields = (name for name in batch.table.column_names if name.startswith(FIELD))
            documents = batch.without([INDEX, COPIES, *fields])
            yield replace(documents, part=PartId(number), counters=counters, split=part.split)


class _Reading(NamedTuple):
    """One part of the result."""

    task: Task
    is_empty: bool = False
    outcome: Counters | None = None


class _PartSaver:
    def __init__(self, saved: Saved, source: int, adapt: Adapter) -> None:
        self._save = partial(saved.save, source)
        self._shape = saved.shape
        self._adapt = adapt
        self._batches: list[Batch] = []

    def add(self, batch: Batch) -> Iterator[tuple[int, SavedPart]]:
        _check(batch, self._shape)
        self._batches.append(self._adapt(batch))
        if batch.is_last:
            yield 0, self._save(self._batches)


def _check(batch: Batch, shape: Shape) -> None:
    if not set(batch.shape.texts) <= batch.columns.keys():
        raise SettingError("Clean, Mix and Shuffle take documents, so they come before Encode")
    classes = [one.labels and (one.labels.classes or ()) for one in (shape, batch.shape)]
    if not isinstance(batch.shape, type(shape)) or classes[0] != classes[1]:
        raise SettingError(
            "Clean, Mix and Shuffle have to know these documents. Give them, and LayOut, `shape=` from the transform "
            "that read them"
        )
