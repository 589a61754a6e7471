"""What a job's cleaning took out, as a finished output remembers it beside removed.parquet."""

from pydantic import Field

from tokenmill_beam.store.manifest import Model

DUPLICATE = "duplicate"
NEAR_DUPLICATE = "near_duplicate"


class ShownRecord(Model):
    number: int
    """Among the good records of the corpus."""
    file: str
    line: int
    text: str = ""
    """Its start."""


class DuplicatePair(Model):
    kept: ShownRecord
    removed: ShownRecord
    similarity: float | None
    """None for the same text."""


class EvaluationHit(Model):
    file: str
    line: int
    text: str
    removed: int


class Removals(Model):
    by_reason: dict[str, int]
    by_source: list[int]
    pairs: list[DuplicatePair] = Field(default_factory=list)
    """A few, the least alike first."""
    evaluation_hits: list[EvaluationHit] = Field(default_factory=list)
    """The texts that removed the most."""
    short_evaluation_texts: int = 0
