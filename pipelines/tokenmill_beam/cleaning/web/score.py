"""`score`: a fastText classifier's probability for a label, as a field."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.errors import suggest
from tokenmill.kernels.arrays import arrow
from tokenmill.wording import some_of
from tokenmill_beam.cleaning.step import KEPT, StepSetup, Verdicts
from tokenmill_beam.cleaning.web.step import Model, StepWithFile
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError, Text
from tokenmill_beam.web.classifiers import bare_label, probabilities_of


class ScoreSettings(Section):
    model: Model
    """A fastText classifier: a file, a URL or a Hub id."""
    label: Text
    """The label whose probability is the score."""
    field: Text = "score"
    """The field that it goes into."""


class ScoreKeys(Section):
    score: ScoreSettings | None = None
    """`{model, label, field}`: a fastText classifier, whose probability for the label goes into the field."""


class Score(StepWithFile):
    keys = ScoreKeys
    paths = ("score.model",)
    rewrites = True
    reasons = ()

    def __init__(self, keys: ScoreKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        assert keys.score is not None
        self._label = bare_label(keys.score.label)
        self._field = keys.score.field
        self.writes = {self._field: pa.float64()}
        labels = self.take_model(keys.score.model)
        if self._label not in labels:
            raise JobError(
                "clean.score.label", f"is none of the model's: {some_of(labels)}.{suggest(self._label, labels)}"
            )

    @classmethod
    def check(cls, keys: Any, tokenizer: TokenizerSettings) -> None:
        if keys.score.field in keys.where:
            reason = f"comes before `score` in one map, and would not see {keys.score.field!r}. Make `clean` a list"
            raise JobError("clean.where", reason)

    def apply(self, batch: Batch) -> Verdicts:
        texts = batch.contents
        scores = np.array(offload(texts.nbytes, probabilities_of, self._label, self.model, texts), np.float64)
        scored = batch.with_wanted_field(self._field, arrow(scores))
        return Verdicts(np.full(len(batch), KEPT, np.int16), scored, scores=scores)
