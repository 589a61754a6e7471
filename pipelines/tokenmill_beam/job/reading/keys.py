"""The sections and the keys that a job has."""

from typing import Any, get_args, get_origin

from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.yaml_values import Key

SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Job.model_fields.items()}
"""Each section's model, by its name."""


def model_at(key: Key) -> Any:
    """The model of the map that stands at a key. A part that is no field of a model is a name or a place in a list."""
    model: Any = Job
    parts = iter(key)
    for part in parts:
        annotation = model.model_fields[part].annotation
        if get_origin(annotation) in (dict, tuple):
            next(parts, None)
        model = _section_in(annotation)
    return model


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


DOTTED_KEYS = [f"{section}.{key}" for section, model in SECTIONS.items() for key in model.model_fields]
