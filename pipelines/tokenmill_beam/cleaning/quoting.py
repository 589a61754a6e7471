"""Reading the few records that the private report shows."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from tokenmill_beam.cleaning.removal_log import RemovalStage
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.stages.passes import PassStage
from tokenmill_beam.stages.stage import Report, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.removals import Examples, ShownRecord

Shown = TypeVar("Shown", bound=ShownRecord)
_MOST_CHARS = 20_000


@dataclass(frozen=True)
class QuoteStage(PassStage):
    """Its documents are those that `Rewritten` gives."""

    removed: RemovalStage

    name = "quoted"
    title = "Reading examples"

    @cached_property
    def _wanted(self) -> dict[PartId, dict[int, int]]:
        """For each part: by the place of a record in it, the record's number."""
        wanted: dict[PartId, dict[int, int]] = defaultdict(dict)
        for record in (one.number for pair in self.removed.examples().pairs for one in (pair.kept, pair.removed)):
            [(part, places)] = self.removed.cleaned.numbering.within_parts(range(record, record + 1))
            wanted[part][places.start] = record
        return wanted

    def tasks(self) -> Sequence[Task]:
        return Scope(parts=frozenset(self._wanted)).among(super().tasks())

    def work(self, part: Part, report: Report) -> Checkpoint:
        wanted = self._wanted[part.id]
        texts = {}
        for batch in self.batches(part, report):
            shown = batch.take(np.flatnonzero(np.isin(batch.indices, list(wanted))))
            for place, text in zip(shown.indices.tolist(), shown.contents.to_pylist(), strict=True):
                texts[wanted[place]] = text[:_MOST_CHARS]
            if len(texts) == len(wanted):
                break
        return self.checkpoints.with_files(part.id, Counters(), {f"{part.id.name}.quoted": json.dumps(texts).encode()})

    def examples(self) -> Examples:
        """With their texts."""
        examples = self.removed.examples()
        files = (self.folder.fetch(file.path) for checkpoint in self.finished() for file in checkpoint.files)
        texts = {int(number): text for file in files for number, text in json.loads(file).items()}
        hit = [one.number for one in examples.evaluation_hits]
        steps = self.removed.cleaned.cleaners[0].steps
        matched = {number: text for step in steps for number, text in step.quote(hit).items()}

        def with_text(record: Shown, texts: Mapping[int, str]) -> Shown:
            return record.model_copy(update={"text": texts.get(record.number, "")})

        pairs = [
            pair.model_copy(update={"kept": with_text(pair.kept, texts), "removed": with_text(pair.removed, texts)})
            for pair in examples.pairs
        ]
        return Examples(pairs=pairs, evaluation_hits=[with_text(one, matched) for one in examples.evaluation_hits])
