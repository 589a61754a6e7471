"""The rules that judge a record alone."""

import hashlib
from collections.abc import Iterator, Sequence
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
from tokenmill_beam.cleaning.exclude.evaluation import EvaluationTexts, StoredEvaluationTexts
from tokenmill_beam.cleaning.exclude.runs import NO_TEXT
from tokenmill_beam.cleaning.functions import OwnStep
from tokenmill_beam.encoding.encoder import StoredTokenizer, encode_batch
from tokenmill_beam.job.clean import FilterSettings
from tokenmill_beam.records.batch import (
    ANSWERS,
    IDS,
    INDEX,
    PAIR_IDS,
    PROMPT,
    QUERY_IDS,
    TARGET_IDS,
    UNMET,
    Batch,
    content_of,
    id_counts,
    joined_texts,
    numbered,
)
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.identity import openings
from tokenmill_beam.sources.reading.conditions import ALL_MET
from tokenmill_beam.sources.reading.documents import Offload, in_place
from tokenmill_beam.store.counters import Counters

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


class _Pass(NamedTuple):
    settings: FilterSettings
    steps: tuple[OwnStep, ...]


@dataclass(frozen=True)
class Filters:
    """Those of one source."""

    passes: tuple[_Pass, ...]
    """The source's own, and the job's."""
    layout: LayoutSettings
    tokenizer: Tokenizer | StoredTokenizer
    evaluation: EvaluationTexts | StoredEvaluationTexts | None

    @classmethod
    def of(
        cls,
        passes: Sequence[FilterSettings],
        layout: LayoutSettings,
        tokenizer: Tokenizer,
        evaluation: EvaluationTexts | None,
    ) -> Self:
        try:
            read = tuple(_Pass(settings, tuple(map(OwnStep.read, settings.steps))) for settings in passes)
        except SettingError as error:
            raise JobError("clean.steps", str(error)) from error
        return cls(read, layout, tokenizer, evaluation)

    @property
    def steps(self) -> list[OwnStep]:
        return [step for one in self.passes for step in one.steps]

    @property
    def reasons(self) -> list[str]:
        """The conditions come first, as UNMET counts them."""
        conditions = [f"where.{name}" for one in self.passes for name in one.settings.where]
        return [*conditions, *(step.name for step in self.steps), *_CHAR_BOUNDS, *_TOKEN_BOUNDS, EXCLUDE]

    def judge(self, batch: Batch, is_train: bool, offload: Offload = in_place) -> Judged:
        """Other given splits than `train` are rewritten by the steps, and lose no record."""
        judging = _Judging(replace(batch, keeps_all=not is_train), self.reasons)
        conditions = 0
        for settings, steps in self.passes:
            conditions += len(settings.where)
            if settings.where and is_train:
                judging.keep_those_that_meet(conditions)
            for step in steps:
                if len(judging.table):
                    judging.take(offload(judging.table.nbytes, step.apply, judging.batch), step.name)
            if is_train:
                self._keep_within_bounds(judging, settings, offload)
        matched = np.full(len(batch), NO_TEXT, np.int32)
        if self.evaluation and is_train:
            found = self.evaluation.load().find(_searched(judging.table), openings(judging.table))
            matched[judging.indices] = found
            judging.keep(found == NO_TEXT, EXCLUDE)
        return Judged(judging.table, judging.reasons, matched, judging.is_rewritten)

    def _keep_within_bounds(self, judging: "_Judging", settings: FilterSettings, offload: Offload) -> None:
        if settings.bounds_chars:
            lengths = view(pc.utf8_length(content_of(judging.table)), np.int64)
            judging.keep_within(lengths, settings.min_chars, settings.max_chars, _CHAR_BOUNDS)
        if settings.bounds_tokens:
            lengths = self._token_counts(judging, offload)
            judging.keep_within(lengths, settings.min_tokens, settings.max_tokens, _TOKEN_BOUNDS)

    def _token_counts(self, judging: "_Judging", offload: Offload) -> Int64s:
        """A record of several pairs has a row for each."""
        encoded = encode_batch(judging.batch, self.tokenizer, self.layout, offload).table
        counts = np.bincount(
            view(encoded[INDEX], np.int64),
            id_counts(encoded, (IDS, QUERY_IDS, PAIR_IDS, TARGET_IDS)),
            len(judging.reasons),
        )
        return counts[judging.indices].astype(np.int64)


def _searched(table: pa.Table) -> Iterator[pa.Array]:
    """What an evaluation text may lie in. A prompt's last word may end with it, or go on into the completion."""
    yield content_of(table)
    if PROMPT in table.column_names:
        yield joined_texts(table, (PROMPT, ANSWERS), "\n")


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
        return replace(self._batch, table=self.table, counters=Counters())

    @property
    def indices(self) -> Int64s:
        return view(self.table[INDEX], np.int64)

    def keep_those_that_meet(self, conditions: int) -> None:
        """For the first so many conditions, which are the first reasons."""
        unmet = view(self.table[UNMET], np.int16)
        fails = (unmet != ALL_MET) & (unmet < conditions)
        self.reasons[self.indices[fails]] = unmet[fails]
        self.table = self.table.take(arrow(np.flatnonzero(~fails)))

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
