"""The architecture page's recipes for a new shape and a new step, followed in a copy of the package."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import tokenmill_beam
from jobs import ROOT, cli

RECIPE = re.compile(r'line[^`]*`("\w+:\w+")`.*?```py\n# (\S+)\n(.*?)```', re.DOTALL)
ARTICLES = [[f"Title {number % 40}", f"Section {number}."] for number in range(200)]

HEAD = """
import numpy as np
from tokenmill_beam.cleaning.step import CorpusStep, CorpusVerdicts, Step, Verdicts
from tokenmill_beam.settings import Section
"""
TRIMMING = """
class Keys(Section):
    most_bars: int | None = None
    "The most bars."

class Bars(Step):
    keys, reasons, rewrites = Keys, ("bars",), True

    def apply(self, batch):
        bars = np.array([text.count("|") for text in batch.texts.to_pylist()])
        return Verdicts.of(bars > self.settings.most_bars)._replace(rewritten=batch.map_texts(str.strip))
"""
LONGEST = """
class Keys(Section):
    longest: int | None = None
    "How many stay."

class Longest(CorpusStep):
    keys, reasons = Keys, ("short",)

    def measure(self, batch):
        return batch.text_sizes()

    def decide(self, measured, first_new):
        sizes = np.frombuffer(measured.read(range(measured.stage.numbering.record_count), 8), np.int64)
        goes = sizes < np.sort(sizes)[-self.settings.longest]
        return CorpusVerdicts(goes.astype(np.uint8), {1: ("short", None)})
"""
MORE_STEPS = [
    ('"bars:Bars"', "cleaning/bars.py", HEAD + TRIMMING),
    ('"longest:Longest"', "cleaning/longest.py", HEAD + LONGEST),
]


@pytest.fixture
def extended(tmp_path):
    """Runs the command with the page's two files and their two lines, and with two steps more."""
    package = shutil.copytree(Path(tokenmill_beam.__file__).parent, tmp_path / "copy/tokenmill_beam")
    recipes = RECIPE.findall((ROOT / "docs/architecture.md").read_text().partition("### A new shape")[2])
    assert len(recipes) == 2
    for line, path, code in [*recipes, *MORE_STEPS]:
        (package / path).write_text(code)
        table = (package / path).with_name("__init__.py")
        table.write_text(table.read_text().replace("_TABLE = (\n", f"_TABLE = (\n    {line},\n"))
    paths = os.pathsep.join([str(package.parent), os.environ.get("PYTHONPATH", "")])
    return lambda *arguments: cli(*arguments, env=os.environ | {"PYTHONPATH": paths}, check=True).stdout


def test_a_shape_and_a_step_each_take_one_file_and_one_line(mill, extended):
    mill.write({"parts": parts} for parts in [*ARTICLES, [], ["STOP", "SHOUTING"], ARTICLES[0]])
    job = mill.job(
        input={"sections": "parts", "on_bad_record": "skip"},
        clean={"no_shouting": True, "duplicates": "exact"},
        output={"splits": {"test": 0.3}, "shuffle_seed": 1},
    )
    assert json.loads(extended("plan", job, "--json"))["removed"] == {"shouting": 1}
    assert "1 by shouting, 1 by duplicate" in extended("run", job)

    train, test = ([text.split("\n\n") for text in mill.texts(split)] for split in ("train", "test"))
    assert sorted(train + test) == sorted(ARTICLES)
    assert {title for title, _ in train}.isdisjoint(title for title, _ in test)
    assert [(one["line"], one["reason"]) for one in mill.rejected()] == [(201, "it has no sections")]
    assert [(one["line"], one["reason"]) for one in mill.removed()] == [(202, "shouting"), (203, "duplicate")]
    assert "no_shouting" in extended("schema")


def test_a_step_may_rewrite_or_go_by_the_whole_corpus_and_other_splits_lose_nothing(mill, extended):
    mill.write([" a ", "bb|bbbbbb", " ccc", "dddd "], "train.jsonl")
    mill.write(["| ", "e"], "test.jsonl")
    extended("run", mill.job(clean=[{"most_bars": 0}, {"longest": 2}]))
    assert (mill.texts(), mill.texts("test")) == (["ccc", "dddd"], ["|", "e"])
    removed = [(one["line"], one["reason"], one["matched_line"]) for one in mill.removed()]
    assert removed == [(1, "short", None), (2, "bars", None)]
