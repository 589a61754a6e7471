"""A job's `input`: one source, or several with their shares of a budget."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill_beam.job.clean import SourceCleaning
from tokenmill_beam.settings.files import FileSettings, ReadSettings
from tokenmill_beam.settings.paths import InputPaths
from tokenmill_beam.settings.values import Count, JobError, keys_of_source, path_alone
from tokenmill_beam.shapes.choice import SECTIONS
from tokenmill_beam.shapes.labels import LabelKeys
from tokenmill_beam.stages.budget import Budget

Epochs = Annotated[float, Field(gt=0, le=1000)]
_MOST_SOURCES = 1000
_NAME = re.compile(r"\w[\w-]{0,59}")


class InputSettings(ReadSettings, LabelKeys, *SECTIONS, FileSettings):  # type: ignore[misc]
    """What is read from one source."""


class SourceSettings(InputSettings):
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Its share of the training tokens after cleaning, in proportion to the others' weights."""
    max_epochs: Epochs = 1
    """In place of `input.max_epochs`."""
    clean: SourceCleaning | None = None
    """Filters of its own, which run before the job's. Where each is a single map, a bound or a field of
    `where` that both set has this value."""

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, values: Any) -> Any:
        """Drop the empty keys that can't be null. Where one may be, that undoes what is set beside `sources`."""
        if not isinstance(values, dict):
            return values
        never_null = {name for name, field in cls.model_fields.items() if field.default is not None}
        return {key: value for key, value in values.items() if value is not None or key not in never_null}


Source = Annotated[SourceSettings, BeforeValidator(path_alone, json_schema_input_type=str | list[str] | SourceSettings)]


class CorpusSettings(InputSettings):
    path: InputPaths = ()
    sources: Annotated[dict[str, Source], Field(max_length=_MOST_SOURCES)] = {}
    """In place of `path`: inputs by name, each a path or a map with [keys of its own](#a-source). The keys beside
    `sources` apply to all. Without weights, each is used once, whole."""
    tokens: Annotated[Count, Field(ge=1, lt=1 << 62)] | None = None
    """The tokens that `train` is to have, such as `10B`. With weights, by default the most that needs no repeat."""
    max_epochs: Epochs = 1
    """How often a source may be gone through to give its share of `tokens`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.path) == bool(self.sources):
            raise JobError("input.path", "does not go with input.sources" if self.path else "is required")
        for name, source in self.each.items():
            if self.sources and not _NAME.fullmatch(name):
                raise JobError("input.sources", f"{name!r} can't name a source. Use letters, digits, - and _")
            with keys_of_source(name):
                self._check_alike(source)
        return self

    @property
    def each(self) -> dict[str, SourceSettings]:
        """Every source with all its keys. A single input is one with an empty name."""
        shared = {key: getattr(self, key) for key in self.model_fields_set & SourceSettings.model_fields.keys()}
        if not self.sources:
            return {"": SourceSettings.model_construct(**shared)}
        return {
            name: source.model_copy(update={key: shared[key] for key in shared.keys() - source.model_fields_set})
            for name, source in self.sources.items()
        }

    @property
    def first(self) -> SourceSettings:
        return next(iter(self.each.values()))

    @property
    def all_paths(self) -> list[str]:
        return [path for source in self.each.values() for path in source.all_paths]

    @property
    def kept_names(self) -> list[str]:
        return list(dict.fromkeys(name for source in self.each.values() for name in source.keep))

    @property
    def has_budget(self) -> bool:
        return bool(self.tokens or self.first.weight)

    @property
    def budget(self) -> Budget:
        sources = self.each.values()
        weights = [source.weight for source in sources]
        return Budget(list(self.each), weights, [source.max_epochs for source in sources], self.tokens)

    @property
    def is_mixed(self) -> bool:
        """Whether rows in the input's order would be wrong: a source after another, or a record beside its repeat."""
        may_repeat = self.tokens and any(source.max_epochs > 1 for source in self.each.values())
        return bool(self.first.weight or may_repeat)

    def _check_alike(self, source: SourceSettings) -> None:
        first = self.first
        name = next(iter(self.each))
        if (source.weight is None) != (first.weight is None):
            raise JobError("input.weight", f"must be set for all sources or for none, and {name} differs")
        for key in ("classes", "label_type"):
            if getattr(source, key) != getattr(first, key):
                raise JobError(f"input.{key}", f"must be those of {name}. Set them once, beside input.sources")
