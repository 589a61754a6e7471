"""A job's `clean`, whose keys are those of the steps in the table."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.settings import Section

_PER_SOURCE = [step.keys for step in reversed(STEPS) if step.is_per_source]
_FOR_THE_JOB = [step.keys for step in reversed(STEPS) if not step.is_per_source]
_YIELDING = {key for step in STEPS if step.yields_to_source for key in step.keys.model_fields}


class FilterSettings(*_PER_SOURCE, Section):  # type: ignore[misc]
    """The rules that judge a record alone. A source may have its own."""


class CleanSettings(*_FOR_THE_JOB, FilterSettings):  # type: ignore[misc]
    def after(self, own: FilterSettings) -> Self:
        """The job's keys, as they follow a source's own.

        A bound, or a field of `where`, that the source sets is the source's, and its empty map turns the job's off.
        """
        changes: dict[str, object] = {}
        for key in own.model_fields_set & _YIELDING:
            mine, theirs = getattr(self, key), getattr(own, key)
            is_map = isinstance(mine, dict)
            changes[key] = (
                {name: one for name, one in mine.items() if theirs and name not in theirs} if is_map else theirs
            )
        return self.model_copy(update=changes)

    def together_with(self, own: FilterSettings) -> FilterSettings:
        """All that a source's keys and these ask of its records."""
        after = self.after(own)
        values = {key: getattr(after, key) for key in FilterSettings.model_fields}
        for key, theirs in own:
            if isinstance(theirs, tuple):
                values[key] = theirs + values[key]
            elif key not in _YIELDING:
                values[key] = theirs
            elif isinstance(theirs, dict):
                values[key] = theirs | values[key]
        return FilterSettings.model_construct(**values)


def _one_or_more(model: type[FilterSettings]) -> PlainValidator:
    """The validator of a map, or of a list of maps. A key without a value takes its default."""

    def validate(value: Any) -> tuple[FilterSettings, ...]:
        if not isinstance(value, list | tuple):
            return (model.model_validate(value),)
        maps = [
            {key: one for key, one in item.items() if one is not None or key not in model.model_fields}
            if isinstance(item, dict)
            else item
            for item in value
        ]
        return TypeAdapter(tuple[model, ...]).validate_python(maps) or (model(),)  # type: ignore[valid-type]

    return PlainValidator(validate, json_schema_input_type=model | list[model])  # type: ignore[valid-type]


def described(maps: Sequence[FilterSettings]) -> dict[str, Any]:
    """Some maps as a manifest holds them: the first, with any others under `then`."""
    first, *others = (keys.model_dump(mode="json", exclude_defaults=bool(place)) for place, keys in enumerate(maps))
    return first | ({"then": others} if others else {})


JobCleaning = Annotated[tuple[CleanSettings, ...], _one_or_more(CleanSettings), PlainSerializer(described)]
SourceCleaning = Annotated[tuple[FilterSettings, ...], _one_or_more(FilterSettings), PlainSerializer(described)]
