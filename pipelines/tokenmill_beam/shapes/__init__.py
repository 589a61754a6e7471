"""The shapes of record. Each is one module with a `Shape`, and a line in this table."""

from tokenmill_beam.shapes.completions import Completions
from tokenmill_beam.shapes.conversations import Conversations
from tokenmill_beam.shapes.pairs import Pairs
from tokenmill_beam.shapes.queries import Queries
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.shapes.tags import Tags
from tokenmill_beam.shapes.targets import Targets
from tokenmill_beam.shapes.texts import Texts
from tokenmill_beam.shapes.triplets import Triplets

SHAPES: tuple[type[Shape], ...] = (
    Texts,
    Queries,
    Conversations,
    Completions,
    Pairs,
    Targets,
    Tags,
    Triplets,
)
"""In the order of their keys in the job's reference."""
