"""The sections and the keys that a job has."""

from typing import Any

from tokenmill_beam.job.clean import FilterSettings
from tokenmill_beam.job.corpus import SourceSettings
from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings.files import FileSettings

Key = tuple[str, ...]
"""The parts of a dotted key, such as `("layout", "length")`."""

SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Job.model_fields.items()}
"""Each section's model, by its name."""


def model_at(key: Key) -> Any:
    """The model of the map that stands at a key."""
    if key[:2] == ("input", "sources") and len(key) > 2:
        return FilterSettings if key[3:] == ("clean",) else SourceSettings
    return FileSettings if key[:2] == ("clean", "exclude") else SECTIONS[key[0]]


DOTTED_KEYS = [f"{section}.{key}" for section, model in SECTIONS.items() for key in model.model_fields]
