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


@pytest.fixture
def extended(tmp_path):
    """Runs the command with the page's two files, and their two lines."""
    package = shutil.copytree(Path(tokenmill_beam.__file__).parent, tmp_path / "copy/tokenmill_beam")
    recipes = RECIPE.findall((ROOT / "docs/architecture.md").read_text().partition("### A new shape")[2])
    assert len(recipes) == 2
    for line, path, code in recipes:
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
