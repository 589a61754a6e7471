"""The stages that go through documents, a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.stage import Report, Stage, Task
from tokenmill_beam.store.checkpoints import Checkpoint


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
        parts = self.remembered_parts().parts.tobytes() + Numbering.of(checkpoints).parts.tobytes()
        self.folder.write(f"{self.name}.numbering", parts)

    def remembered_parts(self) -> Numbering:
        """The parts that come before its own, and that an earlier run went through."""
        return Numbering.of([])

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering.from_bytes(self.folder.fetch(f"{self.name}.numbering"))
