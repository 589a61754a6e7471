"""`duplicates`: keeping only the first of the records that are the same, or similar."""

from collections import defaultdict
from typing import Annotated, Literal

from pydantic import Field

from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.duplicates.matching import Matching
from tokenmill_beam.cleaning.duplicates.representatives import find_representatives
from tokenmill_beam.cleaning.duplicates.signatures import HASHES, SAME_SPLIT_KEY, SAME_TEXT, MinHashSettings, Signatures
from tokenmill_beam.cleaning.step import CorpusFacts, CorpusStep, CorpusVerdicts, Measured
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.removals import DUPLICATE, HELD_OUT, NEAR_DUPLICATE

_USUAL_SIMILARITY = 0.8
_OUTCOMES: dict[int, tuple[str, float | None]] = {
    **{score: (NEAR_DUPLICATE, score / HASHES) for score in range(1, HASHES + 1)},
    SAME_TEXT: (DUPLICATE, 1.0),
    SAME_SPLIT_KEY: (HELD_OUT, None),
}


class DuplicateKeys(Section):
    duplicates: Literal["exact", "near"] | None = None
    """Keep only the first of the records with the same text, or also of those with a similar one."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] = _USUAL_SIMILARITY
    """For `near`: the Jaccard index of two texts' runs of five words, from which they count as copies."""


class Duplicates(CorpusStep):
    keys = DuplicateKeys
    reasons = (DUPLICATE, NEAR_DUPLICATE, HELD_OUT)

    def __init__(self, keys: DuplicateKeys, corpus: CorpusFacts) -> None:
        no_records: Columns = defaultdict(lambda: strings([]))
        self._corpus = corpus
        self._minhash = MinHashSettings(
            keys.similarity if keys.duplicates == "near" else None,
            texts=len(corpus.shape.aspects(no_records).similar),
            has_split_keys=corpus.may_share_split_keys,
        )

    @classmethod
    def check(cls, keys: DuplicateKeys, tokenizer: TokenizerSettings) -> None:
        if keys.similarity != _USUAL_SIMILARITY and keys.duplicates != "near":
            raise JobError("clean.similarity", "only applies when clean.duplicates is near")

    def measure(self, batch: Batch) -> Signatures:
        return self._minhash.signatures(batch)

    def stages(self, measured: Measured) -> list[Stage]:
        return Matching(self._minhash, measured, self._corpus).stages()

    def decide(self, measured: Measured, first_new: int) -> CorpusVerdicts:
        found = find_representatives(Matching(self._minhash, measured, self._corpus), first_new)
        new, old = found.leak.tolist()
        return CorpusVerdicts(found.scores, _OUTCOMES, found.records, (new, old) if found.leak.any() else None)
