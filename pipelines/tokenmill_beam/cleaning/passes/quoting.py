"""The texts of the few records that the private report shows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from tokenmill import storage
from tokenmill_beam.cleaning.passes.cleaner import CleanStage, Rewritten
from tokenmill_beam.cleaning.step import Match, Step
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.stages.stage import Task
from tokenmill_beam.store.removals import Examples, ShownRecord

Shown = TypeVar("Shown", bound=ShownRecord)
_MOST_CHARS = 20_000


def with_records_quoted(examples: Examples, cleaned: CleanStage) -> Examples:
    """The examples with the texts that they lack. Only the parts that hold those are read, and only as far."""
    wanted: dict[PartId, dict[int, int]] = defaultdict(dict)
    in_pairs = (one for pair in examples.pairs for one in (pair.kept, pair.removed))
    lacking = [one for one in examples.of_steps if cleaned.decider and one.step == cleaned.decider.label]
    for record in (one.number for one in (*in_pairs, *lacking)):
        [(part, places)] = cleaned.numbering.within_parts(range(record, record + 1))
        wanted[part][places.start] = record
    texts: dict[int, str] = {}

    def read(task: Task) -> None:
        for part in cleaned.waiting_parts(task):
            numbers = wanted[part.id]
            for batch in Rewritten(cleaned.documents, cleaned).batches(part):
                shown = batch.take(np.flatnonzero(np.isin(batch.indices, list(numbers))))
                texts.update(zip(map(numbers.pop, shown.indices.tolist()), shown.contents.to_pylist(), strict=True))
                if not numbers:
                    break

    storage.in_parallel(read, Scope(parts=frozenset(wanted)).among(cleaned.tasks()), cleaned.folder.url)
    pairs = [
        pair.model_copy(update={"kept": _quoted(pair.kept, texts), "removed": _quoted(pair.removed, texts)})
        for pair in examples.pairs
    ]
    of_steps = [_quoted(one, texts) if one in lacking else one for one in examples.of_steps]
    return examples.model_copy(update={"pairs": pairs, "of_steps": of_steps})


def with_matches_quoted(examples: Examples, steps: Sequence[Step]) -> Examples:
    """Add the texts that records matched. These must not go near the output, so the launcher does it."""
    hits = examples.evaluation_hits
    texts = {
        match: text
        for step in steps
        for match, text in step.quote([Match(hit.number, hit.file, hit.line) for hit in hits]).items()
    }
    quoted = [_quoted(hit, {hit.number: texts.get(Match(hit.number, hit.file, hit.line), "")}) for hit in hits]
    return examples.model_copy(update={"evaluation_hits": quoted})


def _quoted(record: Shown, texts: Mapping[int, str]) -> Shown:
    return record.model_copy(update={"text": texts.get(record.number, "")[:_MOST_CHARS]})
