"""A job's `clean`: which records of `train` are taken out before they are encoded."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from tokenmill_beam.job.conditions import ConditionField
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.files import FileSettings
from tokenmill_beam.settings.values import JobError, Number, OneOrMore, location, path_alone

_USUAL_SIMILARITY = 0.8


def step_name(reference: str) -> str:
    """Without the file's folder, which tells of the machine."""
    return reference.rpartition("/")[2]


def _step(reference: str) -> str:
    path, _, function = reference.rpartition(":")
    if not path.endswith(".py") or not function.isidentifier():
        raise ValueError("must be a file and a function in it, such as steps.py:strip_menus")
    return f"{location(path)}:{function}"


def _one_or_more_sets(value: Any) -> Any:
    return list(map(path_alone, value if isinstance(value, list | tuple) else [value]))


Step = Annotated[str, AfterValidator(_step), PlainSerializer(step_name, when_used="json")]
Length = Annotated[Number, Field(ge=1)]
Least = Annotated[Number, Field(ge=0)]
EvaluationSets = Annotated[
    tuple[FileSettings, ...],
    BeforeValidator(_one_or_more_sets, json_schema_input_type=str | FileSettings | list[str | FileSettings]),
]


class FilterSettings(Section):
    """The rules that judge a record alone. A source may have its own."""

    where: dict[str, ConditionField] = {}
    """For each field, what it must hold: a value, a list of values, or `{min: ..., max: ...}`."""
    steps: Annotated[tuple[Step, ...], OneOrMore] = ()
    """Your own functions from batch to batch, each as `file.py:name`."""
    min_chars: Least | None = None
    """The fewest characters that a record may have."""
    max_chars: Length | None = None
    """The most."""
    min_tokens: Least | None = None
    """The fewest tokens, without those that the layout adds."""
    max_tokens: Length | None = None
    """The most."""

    @property
    def bounds_chars(self) -> bool:
        return bool(self.min_chars or self.max_chars)

    @property
    def bounds_tokens(self) -> bool:
        return bool(self.min_tokens or self.max_tokens)

    def check_bounds(self) -> None:
        for unit in ("chars", "tokens"):
            least = getattr(self, f"min_{unit}")
            most = getattr(self, f"max_{unit}")
            if least and most and least > most:
                raise JobError(f"clean.min_{unit}", f"is {least:,}, which is above max_{unit}, {most:,}")


class CleanSettings(FilterSettings):
    exclude: EvaluationSets = ()
    """Evaluation sets, each a path or a map with `path`, `text` and the keys of `input` that describe files. A record
    goes if it shares 13 words in a row with one of their texts, or holds a whole one of 8 to 12 words."""
    duplicates: Literal["exact", "near"] | None = None
    """Keep only the first of the records with the same text, or also of those with a similar one."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] = _USUAL_SIMILARITY
    """For `near`: the Jaccard index of two texts' runs of five words, from which they count as copies."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.similarity != _USUAL_SIMILARITY and self.duplicates != "near":
            raise JobError("clean.similarity", "only applies when clean.duplicates is near")
        return self

    def after(self, own: FilterSettings) -> tuple[FilterSettings, FilterSettings]:
        """A source's filters, and these as they follow. A source that writes `where: {}` has no conditions."""
        has_no_conditions = "where" in own.model_fields_set and not own.where
        where = {} if has_no_conditions else {name: self.where[name] for name in self.where if name not in own.where}
        bounds = FilterSettings.model_fields.keys() - {"where", "steps"}
        values = {key: getattr(own if key in own.model_fields_set else self, key) for key in bounds}
        return own, FilterSettings.model_construct(where=where, steps=self.steps, **values)
