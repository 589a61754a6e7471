"""The stages that go through documents, a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokenmill_beam.records.batch import Batch
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.stage import Report, Stage, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.tables import batches_bytes, batches_from


@dataclass(frozen=True)
class PassStage(Stage):
    documents: Documents

    counts_bytes = True

    def tasks(self) -> Sequence[Task]:
        return self.documents.tasks()

    def parts(self, task: Task) -> Iterator[Part]:
        return self.documents.parts(task)

    def batches(self, part: Part, report: Report) -> Iterator[Batch]:
        for batch in self.documents.batches(part):
            yield batch
            report(batch.counters.progress)


class NumberingStage(PassStage):
    """A pass after which every part, and every record that it counted, has a number."""

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.folder.write(f"{self.name}.numbering", Numbering.of(checkpoints).parts.tobytes())

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering.from_bytes(self.folder.fetch(f"{self.name}.numbering"))


def saved_name(stage: Stage, part: PartId) -> str:
    """The file in which a stage saves a part's documents, so that later passes need not make them again."""
    return f"{part.name}.{stage.name}"


def saved_batches(stage: Stage, checkpoint: Checkpoint, shape: Shape) -> Iterator[Batch]:
    """A part's documents as they were saved. The last batch accounts for all that was read for them."""
    *tables, last = batches_from(stage.folder.fetch(saved_name(stage, checkpoint.part)))
    for index, table in enumerate(tables):
        yield Batch(checkpoint.part, index, False, table, Counters(), shape)
    yield Batch(checkpoint.part, len(tables), True, last, replace(checkpoint.counters, good_records=0), shape)


@dataclass(frozen=True)
class RenderStage(NumberingStage):
    """Saves documents that are slow to make, for a job with several passes."""

    name = "rendered"
    title = "Rendering"

    def work(self, part: Part, report: Report) -> Checkpoint:
        held = list(self.batches(part, report))
        files = {saved_name(self, part.id): batches_bytes([batch.table for batch in held])}
        return self.checkpoints.with_files(part.id, Counters.total(batch.counters for batch in held), files)


@dataclass(frozen=True)
class Rendered:
    stage: RenderStage
    shape: Shape

    def tasks(self) -> Sequence[Task]:
        return self.stage.numbering.tasks()

    def parts(self, task: Task) -> Iterator[Part]:
        for part in task.only or ():
            checkpoint = self.stage.checkpoints.fetch(PartId(task.number, part))
            yield Part(checkpoint.part, split=checkpoint.split, source=checkpoint.source)

    def batches(self, part: Part) -> Iterator[Batch]:
        return saved_batches(self.stage, self.stage.checkpoints.fetch(part.id), self.shape)
