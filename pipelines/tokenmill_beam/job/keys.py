"""The sections and the keys that a job has."""

from typing import Any

from tokenmill_beam.job.schema import Job

Key = tuple[str, ...]
"""The parts of a dotted key, such as `("layout", "length")`."""

SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Job.model_fields.items()}
"""Each section's model, by its name."""

DOTTED_KEYS = [f"{section}.{key}" for section, model in SECTIONS.items() for key in model.model_fields]
