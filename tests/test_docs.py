"""The manual's commands and snippets, run in a copy of the examples."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from families import LLAMA3_RANKS
from jobs import ROOT
from tokenmill_beam.job.file import JobFile
from tokenmill_run import run_job
from tokenmill_run.cli.commands import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_command(words, monkeypatch):
    """Commands that install or benchmark are left to CI's set-up and to the benchmarks."""
    if Path(words[0]).name == "tokenmill":
        result = CliRunner().invoke(app, words[1:])
        assert result.exit_code == 0, result.output
    elif words[0] == "python" and words[1].startswith("docs/"):
        monkeypatch.setattr(sys, "argv", words[1:])
        runpy.run_path(str(ROOT / words[1]), run_name="__main__")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "configs/Llama3.1-8B").symlink_to(LLAMA3_RANKS.parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokenmill_run.cli.commands.set_up_logging", lambda debug: None)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    names = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        elif language == "yaml":
            Path("configs/job.yaml").write_text(block)
            if JobFile("configs/job.yaml").job.runner.kind == "local" and "://" not in block:
                assert run_job("configs/job.yaml", overwrite=True).manifest.rows
        elif language == "sh":
            for command in filter(str.strip, re.split("\n|&&", block)):
                run_command(shlex.split(command, comments=True), monkeypatch)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_chart_shows_every_row_of_its_table():
    script = runpy.run_path(str(ROOT / "benchmarks/chart.py"))
    page = (ROOT / "docs/benchmarks.md").read_text()
    rows = script["rows_in"](page)
    assert len(rows) == len(re.findall(r" GB \| [\d.]+ \|\n", page.partition("## Start-up")[0]))
    assert script["chart"](rows) == (ROOT / "docs/benchmarks.svg").read_text()
