"""The rules that judge a record alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.sections.clean import FilterSettings
from tokenmill_beam.job.sections.layout import LayoutSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import (
    IDS,
    INDEX,
    PAIR_IDS,
    QUERY_IDS,
    TARGET_IDS,
    UNMET,
    Batch,
    content_of,
    id_counts,
    numbered,
)
from tokenmill_beam.sources.reading.conditions import ALL_MET
from tokenmill_beam.sources.reading.documents import Offload, in_place
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.cleaning.evaluation import NO_TEXT, EvaluationTexts, StoredEvaluationTexts
from tokenmill_beam.steps.cleaning.own_steps import OwnStep
from tokenmill_beam.steps.encoding.encoder import StoredTokenizer, encode_batch

EXCLUDE = "exclude"
PASSED = -1
_CHAR_BOUNDS = ("min_chars", "max_chars")
_TOKEN_BOUNDS = ("min_tokens", "max_tokens")


class Judged(NamedTuple):
    passed: pa.Table
    """The records that stay, each with its place in the batch as INDEX."""
    reasons: NDArray[np.int16]
    """For each record of the batch: its place among `Filters.reasons`, or PASSED."""
    evaluation_texts: Int32s
    """For each: the one that it matched, or NO_TEXT."""
    is_rewritten: bool


@dataclass(frozen=True)
class Filters:
    """Those of one source."""

    settings: FilterSettings
    steps: tuple[OwnStep, ...]
    layout: LayoutSettings
    tokenizer: Tokenizer | StoredTokenizer
    evaluation: EvaluationTexts | StoredEvaluationTexts | None

    @classmethod
    def of(
        cls, settings: FilterSettings, layout: LayoutSettings, tokenizer: Tokenizer, evaluation: EvaluationTexts | None
    ) -> Self:
        try:
            steps = tuple(map(OwnStep.read, settings.steps))
        except SettingError as error:
            raise JobError("clean.steps", str(error)) from error
        return cls(settings, steps, layout, tokenizer, evaluation)

    @property
    def reasons(self) -> list[str]:
        """In the order in which they are applied."""
        conditions = [f"where.{name}" for name in self.settings.where]
        return [*conditions, *(step.name for step in self.steps), *_CHAR_BOUNDS, *_TOKEN_BOUNDS, EXCLUDE]

    def judge(self, batch: Batch, offload: Offload = in_place) -> Judged:
        judging = _Judging(batch, self.reasons)
        if self.settings.where:
            judging.keep_those_that_meet_conditions()
        for step in self.steps:
            if len(judging.table):
                judging.take(offload(judging.table.nbytes, step.apply, judging.batch), step.name)
        if self.settings.bounds_chars:
            lengths = view(pc.utf8_length(content_of(judging.table)), np.int64)
            judging.keep_within(lengths, self.settings.min_chars, self.settings.max_chars, _CHAR_BOUNDS)
        if self.settings.bounds_tokens:
            lengths = self._token_counts(judging, offload)
            judging.keep_within(lengths, self.settings.min_tokens, self.settings.max_tokens, _TOKEN_BOUNDS)
        matched = np.full(len(batch), NO_TEXT, np.int32)
        if self.evaluation:
            found = self.evaluation.load().find(content_of(judging.table))
            matched[judging.indices] = found
            judging.keep(found == NO_TEXT, EXCLUDE)
        return Judged(judging.table, judging.reasons, matched, judging.is_rewritten)

    def _token_counts(self, judging: "_Judging", offload: Offload) -> Int64s:
        """A record of several pairs has a row for each."""
        encoded = encode_batch(judging.batch, self.tokenizer, self.layout, offload).table
        counts = np.bincount(
            view(encoded[INDEX], np.int64),
            id_counts(encoded, (IDS, QUERY_IDS, PAIR_IDS, TARGET_IDS)),
            len(judging.reasons),
        )
        return counts[judging.indices].astype(np.int64)


class _Judging:
    """The records of a batch that are left, and why the others went."""

    def __init__(self, batch: Batch, names: Sequence[str]) -> None:
        self._batch = batch
        self._names = names
        self.table = numbered(batch.table)
        self.reasons = np.full(len(batch), PASSED, np.int16)
        self.is_rewritten = False

    @property
    def batch(self) -> Batch:
        return replace(self._batch, table=self.table, tally=Tally())

    @property
    def indices(self) -> Int64s:
        return view(self.table[INDEX], np.int64)

    def keep_those_that_meet_conditions(self) -> None:
        """The conditions are the first reasons."""
        unmet = view(self.table[UNMET], np.int16)
        self.reasons[unmet != ALL_MET] = unmet[unmet != ALL_MET]
        self.table = self.table.take(arrow(np.flatnonzero(unmet == ALL_MET)))

    def keep(self, stays: NDArray[np.bool_], reason: str) -> None:
        if not stays.all():
            self.reasons[self.indices[~stays]] = self._names.index(reason)
            self.table = self.table.take(arrow(np.flatnonzero(stays)))

    def keep_within(self, lengths: Int64s, least: int | None, most: int | None, reasons: tuple[str, str]) -> None:
        long_enough = lengths >= (least or 0)
        self.keep(long_enough, reasons[0])
        self.keep(lengths[long_enough] <= (most or np.inf), reasons[1])

    def take(self, result: pa.Table, reason: str) -> None:
        """Go on with what a user's step made of the table."""
        self.keep(np.isin(self.indices, view(result[INDEX], np.int64)), reason)
        self.is_rewritten = self.is_rewritten or not result.equals(self.table)
        self.table = result


def steps_digest(filters: Sequence[Filters]) -> str | None:
    hashes = [hashlib.sha256(step.code).digest() for one in filters for step in one.steps]
    return hashlib.sha256(b"".join(hashes)).hexdigest() if hashes else None
