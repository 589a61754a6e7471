"""The shapes of record. Each is one module with a `Shape`, and a line in this table."""

from pkgutil import resolve_name

from tokenmill_beam.shapes.shape import Shape

_TABLE = (
    "texts:Texts",
    "queries:Queries",
    "answers.conversations:Conversations",
    "answers.preferences:Preferences",
    "answers.prompts:Prompts",
    "answers.feedback:Feedback",
    "answers.completions:Completions",
    "pairs:Pairs",
    "targets:Targets",
    "tags:Tags",
    "triplets:Triplets",
)
SHAPES: tuple[type[Shape], ...] = tuple(resolve_name(f"{__name__}.{line}") for line in _TABLE)
"""All shapes, in the order of their keys in the job's reference. A job gets the first that its keys choose."""
