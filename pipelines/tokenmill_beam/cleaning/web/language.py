"""`language`: finding each record's language, and keeping those of some."""

import re
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field

from tokenmill.errors import suggest
from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.step import StepSetup, Verdicts
from tokenmill_beam.cleaning.web.step import Model, StepWithFile
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Distinct, JobError, OneOrMore
from tokenmill_beam.web.classifiers import guesses_of_cld2, languages_of_cld2, likeliest_labels
from tokenmill_beam.web.extra import require

_ENGLISH = ("en", "eng")
_USUAL_SCORE = 0.65


class LanguageSettings(Section):
    keep: Annotated[tuple[str, ...], OneOrMore, Distinct] = ()
    """The codes of the languages that stay. Without any, all do."""
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least score of a record that stays. With `keep`, it is 0.65 by default."""
    model: Model | None = None
    """A fastText classifier, in place of CLD2."""


def _codes_alone(value: Any) -> Any:
    return {"keep": value} if isinstance(value, str | list | tuple) else value


class LanguageKeys(Section):
    language: (
        Annotated[
            LanguageSettings, BeforeValidator(_codes_alone, json_schema_input_type=str | list[str] | LanguageSettings)
        ]
        | None
    ) = None
    """The codes of the languages to keep, or `{keep, min_score, model}`. It writes `language` and `language_score`."""


class Language(StepWithFile):
    keys = LanguageKeys
    paths = ("language.model",)
    rewrites = True
    writes = {"language": pa.string(), "language_score": pa.float64()}
    reasons = ("language", "language.min_score")

    def __init__(self, keys: LanguageKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        assert keys.language is not None
        keep, least, model = keys.language.keep, keys.language.min_score, keys.language.model
        if model:
            known = self.take_model(model)
        else:
            self.packages = ["pycld2"]
            require("clean.language", self.packages)
            known = languages_of_cld2()
        for code in keep:
            if not any(_is_form_of(one, code) for one in known):
                raise JobError(
                    "clean.language",
                    f"{code!r} is no code that {'the model' if model else 'CLD2'} has.{suggest(code, known)}",
                )
        self._kept = {one for one in known for code in keep if _is_form_of(one, code)}
        self._least = (_USUAL_SCORE if keep else 0) if least is None else least
        self.limits = [self._least] if self._least else []

    @property
    def others_than_english(self) -> list[str]:
        """The other languages that it is told to keep."""
        return sorted(one for one in self._kept if not any(_is_form_of(one, code) for code in _ENGLISH))

    def apply(self, batch: Batch) -> Verdicts:
        texts = batch.contents
        if self.file:
            guesses = offload(texts.nbytes, likeliest_labels, self.model, texts)
        else:
            guesses = offload(texts.nbytes, guesses_of_cld2, texts)
        scores = np.array([score for _, score in guesses], np.float64)
        is_other = np.array([bool(self._kept) and code not in self._kept for code, _ in guesses], np.bool_)
        batch = batch.with_wanted_field("language", strings(code for code, _ in guesses))
        batch = batch.with_wanted_field("language_score", arrow(scores))
        verdicts = Verdicts.of(is_other, scores < self._least)
        return verdicts._replace(rewritten=batch, scores=np.where(is_other, np.nan, scores))


def _is_form_of(label: str, code: str) -> bool:
    """Whether a label is a code, or that with a script, as in zh-Hant and eng_Latn."""
    return code in (label, re.split("[-_]", label)[0])
