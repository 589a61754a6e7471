"""`exclude`: taking out the records that hold a text of an evaluation set."""

import copy
import functools
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from tokenmill.kernels.arrays import arrow
from tokenmill_beam.cleaning.exclude.evaluation import EvaluationTexts, texts_at
from tokenmill_beam.cleaning.exclude.runs import NO_TEXT
from tokenmill_beam.cleaning.step import Match, Step, StepSetup, Verdicts
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.files import FileSettings
from tokenmill_beam.settings.paths import last_name
from tokenmill_beam.settings.values import path_alone
from tokenmill_beam.store.output import Folder, Output
from tokenmill_beam.store.tables import table_from, tables_bytes

_SHORT_TEXTS = "They take out only a record whose whole text or prompt they are, and none if they have under 4."
_MOST_CHARS_QUOTED = 500
_FILE = "evaluation.arrow"
_loading = threading.Lock()


def _one_or_more_sets(value: Any) -> Any:
    return list(map(path_alone, value if isinstance(value, list | tuple) else [value]))


def _by_file_names(sets: Sequence[FileSettings]) -> list[dict[str, Any]]:
    """The sets without their files' folders, which tell of the machine."""
    names = (list(map(last_name, one.all_paths)) for one in sets)
    return [one.model_dump(mode="json") | {"path": own} for one, own in zip(sets, names, strict=True)]


EvaluationSets = Annotated[
    tuple[FileSettings, ...],
    BeforeValidator(_one_or_more_sets, json_schema_input_type=str | FileSettings | list[str | FileSettings]),
    PlainSerializer(_by_file_names, when_used="json"),
]


class ExcludeKeys(Section):
    exclude: EvaluationSets = ()
    """Evaluation sets, each a path or a map with `path`, `text` and the keys of `input` that describe files. A record
    goes if it shares 13 words in a row with one of their texts, or holds a whole one of 8 to 12 words."""


class Exclude(Step):
    keys = ExcludeKeys
    paths = ("exclude",)
    reasons = ("exclude",)

    def __init__(self, keys: ExcludeKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        texts = EvaluationTexts.read(keys.exclude)
        self._texts: EvaluationTexts | None = texts
        self._folder: Folder | None = None
        self._sha256 = texts.sha256
        short = texts.too_short
        self.statistics = {"short_evaluation_texts": short}
        if short:
            total = len(texts.table)
            self.warnings = [f"{short:,} of {total:,} evaluation texts have under 8 words. {_SHORT_TEXTS}"]

    @classmethod
    def digests(cls, steps: Sequence[Self]) -> dict[str, str | None]:
        return {"exclude_sha256": " ".join(step._sha256 for step in steps) or None}

    def shared(self, output: Output) -> Step:
        assert self._texts is not None
        (output.work / self._sha256).write(_FILE, tables_bytes(self._texts.table))
        step = copy.copy(self)
        step._folder = output.work / self._sha256
        return step

    def __getstate__(self) -> dict[str, object]:
        """The step without its texts once they are in the folder, where another process finds them."""
        return vars(self) | ({"_texts": None} if self._folder else {})

    def apply(self, batch: Batch) -> Verdicts:
        with _loading:
            texts = self._texts or _load(self._folder)
        columns = batch.columns
        found = texts.find(batch.shape.searched(columns), batch.shape.openings(columns))
        places = np.flatnonzero(found != NO_TEXT)
        matched = texts.table.select(["file", "line"]).take(arrow(found[places])).to_pylist()
        matches = {place: Match(int(found[place]), **one) for place, one in zip(places.tolist(), matched, strict=True)}
        return Verdicts.of(found != NO_TEXT)._replace(matches=matches)

    def quote(self, matches: Collection[Match]) -> Mapping[Match, str]:
        table = (self._texts or _load(self._folder)).table.select(["file", "line"])
        own = [
            one
            for one in matches
            if table[one.number : one.number + 1].to_pylist() == [{"file": one.file, "line": one.line}]
        ]
        texts = texts_at(self.settings.exclude, [one.number for one in own])
        return {one: texts.get(one.number, "")[:_MOST_CHARS_QUOTED] for one in own}


@functools.lru_cache(maxsize=8)
def _load(folder: Folder) -> EvaluationTexts:
    """Load the texts, once. The folder is of one attempt, and so of one content."""
    return EvaluationTexts(table_from(folder.fetch(_FILE)))
