"""`duplicates`: keeping only the first of the records that are the same, or similar."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from tokenmill.kernels.arrays import table_of, view
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.duplicates.matching import Matching
from tokenmill_beam.cleaning.duplicates.representatives import find_representatives
from tokenmill_beam.cleaning.duplicates.signatures import HASHES, SAME_SPLIT_KEY, SAME_TEXT, MinHashSettings, Signatures
from tokenmill_beam.cleaning.step import CorpusStep, CorpusVerdicts, Measured, StepSetup
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.splits import split_key_from
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError, Text
from tokenmill_beam.shapes.choice import shape_for
from tokenmill_beam.shapes.shape import OF_SHAPE
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.removals import DUPLICATE, HELD_OUT, NEAR_DUPLICATE

_USUAL_SIMILARITY = 0.8
_AS_A_TEXT = shape_for({}, takes_queries=False)()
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
    compare: Text | None = None
    """The field by which alone duplicates are judged, such as a URL. A record without a value in it stays."""


class Duplicates(CorpusStep):
    keys = DuplicateKeys
    reasons = (DUPLICATE, NEAR_DUPLICATE, HELD_OUT)

    def __init__(self, keys: DuplicateKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        self.fields = [keys.compare] if keys.compare else []

    @cached_property
    def _minhash(self) -> MinHashSettings:
        no_records: Columns = defaultdict(lambda: strings([]))
        shape = _AS_A_TEXT if self.fields else self.corpus.shape
        return MinHashSettings(
            self.settings.similarity if self.settings.duplicates == "near" else None,
            texts=len(shape.aspects(no_records).similar),
            has_split_keys=self.corpus.may_share_split_keys and not self.fields,
        )

    @classmethod
    def check(cls, keys: DuplicateKeys, tokenizer: TokenizerSettings) -> None:
        if keys.similarity != _USUAL_SIMILARITY and keys.duplicates != "near":
            raise JobError("clean.similarity", "only applies when clean.duplicates is near")
        if keys.compare and not keys.duplicates:
            raise JobError("clean.compare", "only applies with clean.duplicates")

    def measure(self, batch: Batch) -> Signatures:
        field = self.settings.compare
        if field is None:
            return self._minhash.signatures(batch)
        # A text may have been rewritten since it was read.
        is_a_text = field in batch.shape.texts and not batch.shape.is_rendered
        texts = split_key_from(batch.columns[field] if is_a_text else batch.field(field), is_loose=False)
        as_texts = replace(batch, table=table_of({f"{OF_SHAPE}text": texts}), shape=_AS_A_TEXT)
        signatures = self._minhash.signatures(as_texts)
        signatures[view(pc.binary_length(pc.utf8_trim_whitespace(texts)), np.int64) == 0] = 0
        return signatures

    def stages(self, measured: Measured) -> list[Stage]:
        return Matching(self._minhash, measured, self.corpus).stages()

    def decide(self, measured: Measured, first_new: int) -> CorpusVerdicts:
        found = find_representatives(Matching(self._minhash, measured, self.corpus), first_new)
        new, old = found.leak.tolist()
        return CorpusVerdicts(found.scores, _OUTCOMES, found.records, (new, old) if found.leak.any() else None)
