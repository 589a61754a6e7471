"""What a cleaning step owns: its keys under `clean`, and its verdicts on records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.kernels.jit import Bytes, Int64s
from tokenmill.shapes.encoded import Flags
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import Screening
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.memory import OF_A_PART, Memory
from tokenmill_beam.store.output import Output

KEPT = -1
"""What a record that stays has in place of a reason."""
BAD = -2
"""The same for one that a step failed on, and that is rejected."""
TRIAL = PartId(-1)
"""The part of the records on which steps are tried, to find the fields that they write."""
Scores = NDArray[np.float64]


class Match(NamedTuple):
    """What a record was taken out for, where that is no record of the corpus."""

    number: int
    file: str
    line: int


class Verdicts(NamedTuple):
    reasons: NDArray[np.int16]
    """For each record: the place of its reason among the step's, or KEPT."""
    rewritten: Batch | None = None
    """From a step that `rewrites`: the records as it has made them. Those that go may be left out."""
    matches: Mapping[int, Match] = {}
    """What records were taken out for, by their places."""
    bad: Mapping[int, str] = {}
    """The same for why a step failed on some."""
    scores: Scores | None = None
    """What it made of each record, and held against any `limits`, or NaN for a record that has nothing."""

    @classmethod
    def of(cls, *fail: Flags) -> Self:
        """The verdicts, from the records that go for each of the step's reasons. The first that holds is given."""
        return cls(np.select(fail, list(range(len(fail))), KEPT).astype(np.int16))


class StepSetup(NamedTuple):
    """What a step is made from, beside its keys."""

    tokenizer: Tokenizer | None
    layout: LayoutSettings


class Cleaning:
    """What all kinds of step declare."""

    keys: ClassVar[type[Section]]
    """Its keys under `clean`. A job that sets none of them does not have the step."""
    paths: ClassVar[tuple[str, ...]] = ()
    """The keys that hold paths, which start from the job file's folder. One within a map may be an id on the Hub."""
    is_per_source: ClassVar[bool] = False
    """Whether a source may have one of its own."""
    yields_to_source: ClassVar[bool] = False
    """Whether a source's value for one of its keys is in place of the job's, where each has a single map."""
    rewrites: ClassVar[bool] = False
    """Whether it may change records. Then it is given the kept columns, and the other splits than `train` too."""

    reasons: Sequence[str]
    """Why it takes records out, as `removed.parquet` says it."""
    label = ""
    """What people see of it, which no other step of its job has."""
    fields: Collection[str] = ()
    """The fields that it goes by. A batch has them as they were read, or as an earlier step wrote them."""
    writes: Mapping[str, pa.DataType] = {}
    """The fields that it is known to write."""
    packages: Sequence[str] = ()
    """What it needs of an extra, on every worker."""
    limits: Sequence[float] = ()
    """Its thresholds, for the report."""
    warnings: Sequence[str] = ()
    """What is worth knowing before the run."""

    def __init__(self, keys: Any, setup: StepSetup) -> None:
        self.settings = keys

    @classmethod
    def of(cls, keys: Any, setup: StepSetup) -> Sequence["Cleaning"]:
        return [cls(keys, setup)]

    @property
    def name(self) -> str:
        """The key that asks for it."""
        return next(
            key for key, field in self.keys.model_fields.items() if getattr(self.settings, key) != field.default
        )

    @classmethod
    def is_set_in(cls, keys: Section) -> bool:
        defaults = {name: field.default for name, field in cls.keys.model_fields.items()}
        return any(getattr(keys, name, default) != default for name, default in defaults.items())

    @classmethod
    def check(cls, keys: Any, tokenizer: TokenizerSettings) -> None:
        """Refuse keys that don't go together."""

    @classmethod
    def digests(cls, steps: Sequence[Any]) -> dict[str, str | None]:
        """For the manifest: hashes of the files that all a job's steps of this kind have read."""
        return {}

    def check_shape(self, shape: Shape) -> None:
        """Refuse records that it can't work on."""

    def check_after(self, earlier: Sequence["Cleaning"]) -> None:
        """Refuse to follow some steps."""

    def screen(self, fields: Columns) -> Screening | None:
        """For a step with `fields`: what it makes of records before they are counted as good."""
        return None


class Step(Cleaning, ABC):
    """A step that judges or rewrites each record alone."""

    writes_fields: ClassVar[bool] = False
    """Whether it may give fields that only a trial can tell of."""
    statistics: Mapping[str, int] = {}

    def shared(self, output: Output) -> "Step":
        """The step for workers. What is too large for a graph goes to them through the output's folder."""
        return self

    @abstractmethod
    def apply(self, batch: Batch) -> Verdicts: ...

    def quote(self, matches: Collection[Match]) -> Mapping[Match, str]:
        """The texts of those of some matches that are its own."""
        return {}


class CorpusFacts(NamedTuple):
    """What a step for the whole corpus is made from, beside its keys."""

    shape: Shape
    size: int
    """Bytes of text, by a guess."""
    may_share_split_keys: bool
    """Whether a record of `train` may have the split key of one in another given split, without being the same."""
    is_split_key_named: bool
    first_tasks: Sequence[int]
    """The first task of each append."""
    memory: Memory | None = None
    """For an append: what is remembered of the earlier records, which then don't come again."""


class CorpusVerdicts(NamedTuple):
    """What a step made of all records, by their numbers."""

    scores: Bytes
    """Each record's score, which is 0 if it stays. The lower a score, the more doubtful the removal."""
    outcomes: Mapping[int, tuple[str, float | None]]
    """For each score: the reason, and any similarity to the record's match."""
    matches: Int64s | None = None
    """The earlier record for which each goes, if records go for others."""
    conflict: tuple[int, int] | None = None
    """A new record for which one that is in the output already would have to go, and that one."""
    values: Callable[[slice], Scores] | None = None
    """With `limits`: gives what was held against those for some records, as `Verdicts.scores` has it."""
    limits: Sequence[float] = ()


class CorpusStep(Cleaning, ABC):
    """A step that needs the whole corpus. It measures the records that the others leave, and then decides on all."""

    corpus: CorpusFacts
    """It is set before any method below is called."""

    @abstractmethod
    def measure(self, batch: Batch) -> NDArray[Any]:
        """A row of numbers for each record. One that an earlier step took out gets zeros."""

    def estimate(self, batch: Batch) -> Flags | None:
        """The records of a sample that stand for those which go, if a sample can tell."""
        return None

    def stages(self, measured: "Measured") -> list[Stage]:
        """The work that is shared out between measuring and deciding."""
        return []

    @abstractmethod
    def decide(self, measured: "Measured", first_new: int) -> CorpusVerdicts:
        """Judge all records, on one worker. Those before `first_new` are in the output already."""


class CorpusRewriter(Cleaning, ABC):
    """A step that needs the whole corpus to rewrite a record. It looks through it, and a plain step then does that."""

    rewrites = True

    @abstractmethod
    def prepare(
        self, documents: Documents, output: Output, group: str, corpus: CorpusFacts
    ) -> tuple[list[Stage], Step]:
        """The stages, whose names begin with `group`, and the step. That gets each record's place as its index."""


class Measured(NamedTuple):
    """The rows that a step has measured, in a file for each part."""

    stage: NumberingStage
    memory: Memory | None

    def name(self, part: PartId) -> str:
        return part.name + OF_A_PART

    def read(self, records: range, row_size: int) -> bytes:
        """The rows of some records, whose numbers run up to `stage.numbering.record_count`."""
        folder = self.stage.folder.url

        def read_one(one: tuple[PartId, range]) -> bytes:
            part, rows = one
            url = f"{folder}/{self.name(part)}"
            if self.memory and part.task < self.memory.end:
                url = self.memory.url_of(self.stage.group + self.name(part))
            return storage.read_range(url, rows.start * row_size, rows.stop * row_size)

        return b"".join(storage.fetch_each(read_one, list(self.stage.numbering.within_parts(records)), folder))


def require_plain_text(key: str, shape: Shape) -> None:
    if not shape.has_plain_text:
        raise JobError(key, f"rewrites plain text, and does not apply to the records of input.{shape.chosen_by[0]}")
