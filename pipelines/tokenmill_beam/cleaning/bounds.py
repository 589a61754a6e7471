"""`min_chars`, `max_chars`, `min_tokens` and `max_tokens`: bounds on a record's length."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import view
from tokenmill.kernels.jit import Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning.step import Step, StepSetup, Verdicts
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.records.batch import INDEX, Batch
from tokenmill_beam.records.encoded import encode_batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError, Number
from tokenmill_beam.store.output import Output

Length = Annotated[Number, Field(ge=1)]
Least = Annotated[Number, Field(ge=0)]


class CharKeys(Section):
    min_chars: Least | None = None
    """The fewest characters that a record may have."""
    max_chars: Length | None = None
    """The most."""


class TokenKeys(Section):
    min_tokens: Least | None = None
    """The fewest tokens, without those that the layout adds."""
    max_tokens: Length | None = None
    """The most."""


class _Bounds(Step):
    is_per_source = True
    yields_to_source = True

    def __init__(self, keys: Any, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        self.limits = list(filter(None, (getattr(keys, key) for key in self.reasons)))

    @property
    def name(self) -> str:
        return ", ".join(key for key in self.reasons if getattr(self.settings, key))

    @classmethod
    def is_set_in(cls, keys: Section) -> bool:
        """Whether it bounds anything, which a least length of 0 does not."""
        return any(getattr(keys, name) for name in cls.keys.model_fields)

    @classmethod
    def check(cls, keys: Any, tokenizer: TokenizerSettings) -> None:
        lower, upper = cls.keys.model_fields
        least, most = getattr(keys, lower), getattr(keys, upper)
        if least and most and least > most:
            raise JobError(f"clean.{lower}", f"is {least:,}, which is above {upper}, {most:,}")

    def _within_bounds(self, lengths: Sequence[Int64s]) -> Verdicts:
        least, most = (getattr(self.settings, key) for key in self.reasons)
        shortest, longest = np.min(lengths, axis=0), np.max(lengths, axis=0)
        too_short = shortest < (least or 0)
        scores = np.where(too_short, shortest, longest).astype(np.float64)
        return Verdicts.of(too_short, longest > (most or np.inf))._replace(scores=scores)


class CharBounds(_Bounds):
    keys = CharKeys
    reasons = tuple(CharKeys.model_fields)

    def apply(self, batch: Batch) -> Verdicts:
        return self._within_bounds(
            [view(pc.utf8_length(one), np.int64) for one in batch.shape.bounded_texts(batch.columns)]
        )


class TokenBounds(_Bounds):
    keys = TokenKeys
    reasons = tuple(TokenKeys.model_fields)

    def __init__(self, keys: TokenKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        if setup.tokenizer is None:
            raise SettingError("min_tokens and max_tokens need `layout=`, whose tokenizer counts the tokens")
        self._tokenizer: Tokenizer | StoredTokenizer = setup.tokenizer
        self._layout = setup.layout

    @classmethod
    def check(cls, keys: TokenKeys, tokenizer: TokenizerSettings) -> None:
        super().check(keys, tokenizer)
        if tokenizer.is_absent:
            raise JobError("tokenizer", "is required, as clean has a bound on tokens")
        if tokenizer.is_learned:
            key = "clean.min_tokens" if keys.min_tokens else "clean.max_tokens"
            raise JobError(key, "needs a tokenizer, and this job learns its own from what is left. Bound the chars")

    def shared(self, output: Output) -> Step:
        step = copy.copy(self)
        step._tokenizer = StoredTokenizer(output)
        return step

    def apply(self, batch: Batch) -> Verdicts:
        """Judge each record by the tokens of all its documents, of which it may have several."""
        layout = batch.shape.as_cleaning_sees(self._layout)
        encoded = encode_batch(batch.without([INDEX]).numbered(), self._tokenizer, layout)
        counts = batch.shape.bounded_ids(encoded.columns)
        return self._within_bounds([np.bincount(encoded.indices, one, len(batch)).astype(np.int64) for one in counts])
