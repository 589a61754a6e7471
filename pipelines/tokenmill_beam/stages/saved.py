"""Documents that were written to the work folder as they came, so that stages can go through them again."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tokenmill.errors import DataError, SettingError
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.stage import Task
from tokenmill_beam.store.checkpoints import CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.tables import tables_bytes, tables_from

TRAIN_TASKS = range(1 << 32, 1 << 33)
"""The numbers that saved parts of `train` get. Stages need them before it is known how many other parts there are."""
_INDEX = "saved.json"


def saved_batches(content: bytes, part: PartId, counters: Counters, shape: Shape) -> Iterator[Batch]:
    """The batches of a saved part. The last accounts for all that was read for it."""
    *tables, last = tables_from(content)
    for index, table in enumerate(tables):
        yield Batch(part, index, False, table, Counters(), shape)
    yield Batch(part, len(tables), True, last, counters, shape)


class SavedPart(NamedTuple):
    is_train: bool
    source: int
    task: int
    part: int
    split: str
    """The given one."""
    checksum: str
    columns: str

    @property
    def id(self) -> PartId:
        return PartId(self.task, self.part)


@dataclass(frozen=True)
class Saved:
    """The documents of a user's own pipeline, with a task for each part that it gave."""

    output: Output
    shape: Shape

    def save(self, source: int, batches: Sequence[Batch]) -> SavedPart:
        """Store all batches of one part."""
        part, split = batches[0].part, batches[0].split
        tables = [batch.table for batch in batches]
        name = _file_name(source, part)
        files = {name: tables_bytes(*tables, compression="lz4"), f"{name}.empty": tables_bytes(tables[0][:0])}
        checkpoints = self._checkpoints(source)
        checkpoint = checkpoints.with_files(part, Counters.total(batch.counters for batch in batches), files)
        checkpoints.write(checkpoint)
        columns = ", ".join(f"{field.name} ({field.type})" for field in tables[0].schema)
        return SavedPart(
            split == TRAIN, source, part.task, part.part, split, checkpoint.files[0].model_dump_json(), columns
        )

    def number(self, parts: Iterable[SavedPart]) -> None:
        """Put all saved parts in order, as a job has them."""
        ordered = sorted(parts)
        if len({(one.source, one.id) for one in ordered}) < len(ordered):
            raise DataError(
                "two sources of batches were flattened into one. Give one reader a list of paths, or use Mix"
            )
        if len({one.columns for one in ordered if one.is_train}) > 1:
            raise SettingError("the sources' documents have different columns. Give all the same `keep` and `splits`")
        content = json.dumps([one._replace(columns="") for one in ordered]).encode()
        if self.output.work.read(_INDEX) not in (None, content):
            raise DataError("the documents came again, and differ. Build the pipeline anew for each run")
        self.output.work.write(_INDEX, content)

    def tasks(self) -> Sequence[Task]:
        return list(map(Task, self._parts))

    def parts(self, task: Task) -> Iterator[Part]:
        saved = self._parts[task.number]
        yield Part(PartId(task.number), split=saved.split, source=saved.source)

    def batches(self, part: Part) -> Iterator[Batch]:
        return self._read(part.id, "")

    def without_documents(self, task: Task) -> Iterator[Batch]:
        """An empty batch that accounts for what was read for a part, whose documents have gone elsewhere."""
        return self._read(PartId(task.number), ".empty")

    def _read(self, part: PartId, ending: str) -> Iterator[Batch]:
        saved = self._parts[part.task]
        content = self.output.temporaries.fetch(_file_name(saved.source, saved.id) + ending)
        return saved_batches(content, part, self._checkpoints(saved.source).fetch(saved.id).counters, self.shape)

    @cached_property
    def _parts(self) -> dict[int, SavedPart]:
        """Each by the number of its task."""
        parts = list(map(SavedPart._make, json.loads(self.output.work.fetch(_INDEX))))
        others = dict(enumerate(one for one in parts if not one.is_train))
        return others | dict(enumerate((one for one in parts if one.is_train), TRAIN_TASKS.start))

    def _checkpoints(self, source: int) -> CheckpointStore:
        return CheckpointStore.of(self.output, f"saved-{source}")


def _file_name(source: int, part: PartId) -> str:
    return f"{part.name}.source-{source}"
