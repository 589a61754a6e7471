"""`rules`: FineWeb's quality rules, with its thresholds or the job's."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, FiniteFloat, TypeAdapter, ValidationError

from tokenmill.errors import suggest
from tokenmill.kernels.arrays import arrow
from tokenmill_beam.cleaning.step import Cleaning, Step, StepSetup, Verdicts, require_plain_text
from tokenmill_beam.cleaning.web.language import Language
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError, OneOrMore, Text
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.web.extra import require
from tokenmill_beam.web.rules.english import english
from tokenmill_beam.web.rules.gopher_quality import STOP_WORDS
from tokenmill_beam.web.rules.judging import SETS, judge, rules_of
from tokenmill_beam.web.rules.page import PASSES

_FINEWEB = "fineweb"
_IN_FINEWEB = {"terminal_punctuation": False}
_ENOUGH = "gopher_enough_stop_words"
_STOP_WORDS = "stop_words"
_Settings = dict[str, dict[str, bool | float | tuple[str, ...] | None]]


def _as_map(value: Any) -> Any:
    """The sets by their names, each with the job's settings for it."""
    items = value if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(item, str) or (isinstance(item, dict) and item) for item in items):
        raise ValueError("must be a set of rules such as fineweb, a list of them, or a map of set to thresholds")
    named = [pair for item in items for pair in (item.items() if isinstance(item, dict) else [(item, None)])]
    sets = [one for name, _ in named for one in _sets_named(name)]
    if len(set(sets)) < len(sets):
        raise ValueError(f"must have each set once, and {_FINEWEB} is all four")
    return {name: _checked(name, own or {}) for name, own in named}


def _sets_named(name: str) -> list[str]:
    if name not in (*SETS, _FINEWEB):
        names = [_FINEWEB, *SETS]
        raise ValueError(f"{name!r} is no set of rules. There are {', '.join(names)}.{suggest(name, names)}")
    return list(SETS) if name == _FINEWEB else [name]


def _checked(name: str, given: Any) -> dict[str, Any]:
    defaults: dict[str, Any] = {key: value for one in _sets_named(name) for key, value in SETS[one].defaults.items()}
    defaults |= {_STOP_WORDS: STOP_WORDS} if "gopher_quality" in _sets_named(name) else {}
    if not isinstance(given, dict):
        raise ValueError(f"{name} takes a map of rule to threshold")
    for key in (key for key in given if key not in defaults):
        raise ValueError(f"{name} has no rule {key!r}.{suggest(key, defaults) or ' It has ' + ', '.join(defaults)}")
    return {key: _typed(key, value, defaults[key]) for key, value in given.items()}


def _typed(key: str, value: Any, default: Any) -> Any:
    type_: Any
    if key == _STOP_WORDS:
        type_, wanted = Annotated[tuple[Text, ...], OneOrMore], "a list of words"
    elif isinstance(default, bool):
        type_, wanted = bool, "true or false"
    elif value is None or str(value).lower() in ("false", "off"):
        return None
    else:
        type_, wanted = FiniteFloat, "a number, or false for no such rule"
    try:
        return TypeAdapter(type_).validate_python(value)
    except ValidationError:
        raise ValueError(f"{key} must be {wanted}") from None


class RuleKeys(Section):
    rules: (
        Annotated[_Settings, BeforeValidator(_as_map, json_schema_input_type=str | list[str] | dict[str, Any])] | None
    ) = None
    """`fineweb`, or any of its sets: `gopher_repetition`, `gopher_quality`, `c4` and `fineweb_quality`. A map gives
    thresholds of your own, as in `{fineweb: {gopher_short_doc: 20}}`."""


class Rules(Step):
    keys = RuleKeys
    is_per_source = True
    rewrites = True
    packages = ("spacy",)

    def __init__(self, keys: RuleKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        require("clean.rules", self.packages)
        english()
        given: Mapping[str, Mapping[str, Any]] = keys.rules or {}
        self._thresholds = {}
        for name, own in given.items():
            own = {**_IN_FINEWEB, **own} if name == _FINEWEB else own
            for one in _sets_named(name):
                self._thresholds[one] = {key: own[key] for key in SETS[one].defaults if key in own}
        self._stop_words = next((own[_STOP_WORDS] for own in given.values() if _STOP_WORDS in own), None)
        self.reasons = [f"rules.{rule}" for rule in rules_of(self._thresholds)]

    def check_shape(self, shape: Shape) -> None:
        if "c4" in self._thresholds:
            require_plain_text("clean.rules", shape)

    def check_after(self, earlier: Sequence[Cleaning]) -> None:
        last = [step for step in earlier if isinstance(step, Language)][-1:]
        others = [code for step in last for code in step.others_than_english]
        counts_stop_words = self._thresholds.get("gopher_quality", {_ENOUGH: False}).get(_ENOUGH, True)
        if others and counts_stop_words and self._stop_words is None:
            raise JobError(
                "clean.rules",
                f"gopher_quality has English stop words, so it would remove nearly all that is in {others[0]}. "
                f"Give your own, as in {{{next(iter(self.settings.rules))}: {{{_STOP_WORDS}: [...]}}}}",
            )

    def apply(self, batch: Batch) -> Verdicts:
        """Judge the records. In a split that loses none, those that pass `c4` are rewritten by it."""
        rewrites = "c4" in self._thresholds
        if batch.keeps_all and not rewrites:
            return Verdicts(np.full(len(batch), PASSES, np.int16))
        thresholds = {"c4": self._thresholds["c4"]} if batch.keeps_all else self._thresholds
        rules, passed = judge(batch.texts, thresholds, STOP_WORDS if self._stop_words is None else self._stop_words)
        verdicts = Verdicts(rules.astype(np.int16))
        if not rewrites:
            return verdicts
        if not batch.keeps_all:
            return verdicts._replace(rewritten=batch.take(np.flatnonzero(rules == PASSES)).with_texts(passed))
        has_passed = arrow((rules == PASSES).view(np.int8)).cast(pa.bool_())
        return verdicts._replace(rewritten=batch.with_texts(pc.replace_with_mask(batch.texts, has_passed, passed)))
