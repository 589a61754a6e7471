"""What a job's cleaning took out: the counts that its output keeps, and the examples that it must not keep."""

import contextlib
import os

from pydantic import Field, ValidationError

from tokenmill import storage
from tokenmill_beam.store.files import Model
from tokenmill_beam.store.manifest import Manifest, StepFigures, digest
from tokenmill_beam.store.output import Output

DUPLICATE = "duplicate"
NEAR_DUPLICATE = "near_duplicate"
HELD_OUT = "held_out"
_EXAMPLES = "examples.json"
_REPORT = "private-report.html"


class Removals(Model):
    by_reason: dict[str, int]
    by_source: list[int]
    short_evaluation_texts: int = 0
    steps: dict[str, StepFigures] = Field(default_factory=dict)


class ShownRecord(Model):
    number: int
    """The record's number among the good records of the corpus, or among the evaluation texts."""
    file: str
    line: int
    text: str = ""
    """The start of its text."""


class DuplicatePair(Model):
    kept: ShownRecord
    removed: ShownRecord
    reason: str
    similarity: float | None


class EvaluationHit(ShownRecord):
    removed: int


class StepExample(ShownRecord):
    step: str
    kind: str
    rewritten: str | None = None
    score: float | None = None


class Examples(Model):
    """Samples of what was removed. Their text is in no shard, so they lie in the user's cache, for the user alone."""

    pairs: list[DuplicatePair] = Field(default_factory=list)
    """A few pairs, the least alike first."""
    evaluation_hits: list[EvaluationHit] = Field(default_factory=list)
    """The texts that removed the most."""
    of_steps: list[StepExample] = Field(default_factory=list)

    def save(self, output: Output, manifest: Manifest, report: bytes) -> None:
        """Store the examples and their report, in the place of those of any earlier output in the folder."""
        storage.remove_all(output.in_cache("private"))
        os.makedirs(output.in_cache("private"), mode=0o700)
        folder = _folder(output, manifest)
        for name, content in ((_EXAMPLES, self.model_dump_json().encode()), (_REPORT, report)):
            storage.write(f"{folder}/{name}", content, folder)


def read_examples(output: Output, manifest: Manifest) -> Examples | None:
    with contextlib.suppress(OSError, ValidationError):
        return Examples.model_validate_json(storage.read(f"{_folder(output, manifest)}/{_EXAMPLES}") or b"")
    return None


def private_report(output: Output, manifest: Manifest) -> str | None:
    """The path of the report with an output's examples, if this machine has one."""
    path = f"{_folder(output, manifest)}/{_REPORT}"
    return path if os.path.isfile(path) else None


def _folder(output: Output, manifest: Manifest) -> str:
    return f"{output.in_cache('private')}/{digest(manifest.shards)}"
