"""What a step hides stays hidden, and the output's folder holds no text that is not in its shards."""

import gzip
import os
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from jobs import call
from likeness import edited, made_up
from tokenmill import DataError
from tokenmill_run import run_job

STEPS = """
def hide(batch):
    return batch.map_texts(lambda text: text.replace("ann@mill.example", "EMAIL"))

def hide_by_column(batch):
    return batch.with_texts(text.replace("ann@mill.example", "EMAIL") for text in batch.texts.to_pylist())

def long_and_hidden(batch):
    return hide_by_column(batch.filter(len(text) > 25 for text in batch.texts.to_pylist()))

def shout(batch):
    return batch.map_texts(lambda text: text + "!")

def second_line(batch):
    kept = batch.filter("\\n" in text for text in batch.texts.to_pylist())
    return kept.map_texts(lambda text: text.split("\\n")[1])
"""
RAW = "write to ann@mill.example today"
HIDDEN = "write to EMAIL today"


@pytest.fixture
def mill(mill):
    (mill.folder / "steps.py").write_text(STEPS)
    return mill


def all_text_in(folder):
    texts = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        texts.append(str(pq.read_table(path).to_pylist() if path.suffix == ".parquet" else content))
    return "\n".join(texts)


@pytest.mark.parametrize("step", ["hide", "hide_by_column"])
@pytest.mark.parametrize(
    ("text", "record", "kept"),
    [
        ("text", {"text": RAW}, {"text": HIDDEN}),
        ("meta.body", {"meta": {"body": RAW, "n": 1}}, {"meta": {"body": HIDDEN, "n": 1}}),
        ({"format": "{id}: {body}"}, {"id": "a7", "body": RAW}, {"id": "a7"}),
    ],
)
def test_a_kept_field_holds_the_text_that_was_encoded(mill, step, text, record, kept):
    mill.write([record])
    mill.run(input={"text": text, "keep": list(kept)}, clean={"steps": f"steps.py:{step}"})
    [row] = mill.rows()
    assert {name: row[name] for name in kept} == kept
    assert "ann@" not in all_text_in(mill.out)


def test_a_kept_piece_of_a_format_string_is_rewritten_or_refused(mill):
    mill.write([{"title": RAW, "body": "b"}])
    fields = {"text": {"format": "{title}\n{body}"}, "keep": ["title"]}
    mill.run(input=fields, clean={"steps": "steps.py:hide"})
    assert mill.rows()[0]["title"] == HIDDEN
    with pytest.raises(DataError, match=r"'title', which input\.keep would write as it was"):
        mill.run(input=fields, clean={"steps": "steps.py:hide_by_column"}, overwrite=True)


def test_kept_queries_and_documents_are_rewritten_too(mill):
    mill.write([{"query": RAW, "document": [RAW, "b"]}])
    layout = {"kind": "windows", "length": 200, "template": "{query}: {document}"}
    mill.run(input={"keep": ["query", "document"]}, clean={"steps": "steps.py:hide"}, layout=layout)
    assert [(row["query"], row["document"]) for row in mill.rows()] == [(HIDDEN, HIDDEN), (HIDDEN, "b")]


def test_a_source_s_cleaning_runs_and_then_the_job_s(mill):
    records = [(RAW, "en", 5), (RAW, "fr", 5), (RAW, "en", 1), ("short", "en", 5), ("in between", "en", 3)]
    mill.write([{"text": text, "language": language, "score": score} for text, language, score in records])
    own = {"steps": "steps.py:shout", "where": {"score": {"min": 3}}, "min_chars": 8}
    sources = {"web": {"path": "corpus", "clean": own}}
    shared = {"steps": "steps.py:hide", "where": {"language": "en", "score": {"min": 4}}, "min_chars": 20}
    manifest = mill.run(input={"path": None, "sources": sources}, clean=shared)
    assert mill.texts() == [HIDDEN + "!", "in between!"]
    assert manifest.removed_by == {"where.score": 1, "where.language": 1, "min_chars": 1}


@pytest.mark.parametrize("shuffle_seed", [None, 1])
def test_other_splits_are_rewritten_and_lose_nothing(mill, shuffle_seed):
    for name in ("train.jsonl", "valid.jsonl"):
        mill.write([RAW, "ann@mill.example"], name)
    job = {"clean": {"steps": "steps.py:long_and_hidden", "min_chars": 9}, "output": {"shuffle_seed": shuffle_seed}}
    planned = call("plan", mill.job(**job), "--json")
    manifest = mill.run(**job)
    assert (mill.texts(), mill.texts("validation")) == ([HIDDEN], [HIDDEN, "EMAIL"])
    assert planned["tokens"] == manifest.tokens


def test_steps_alone_need_no_train_and_one_that_can_t_take_every_record_says_why(mill):
    mill.write([RAW], "test.jsonl")
    mill.run(clean={"steps": "steps.py:hide"})
    assert mill.texts("test") == [HIDDEN]
    with pytest.raises(DataError, match="`filter` does nothing"):
        mill.run(clean={"steps": "steps.py:second_line"}, overwrite=True)


def test_examples_of_what_was_removed_are_in_a_private_report_outside_the_output(mill):
    rng = random.Random(0)
    question, page, other = (" ".join(made_up(rng, count)) for count in (20, 200, 20))
    copy = edited(page, 1, 0)
    [changed] = set(copy.split()) - set(page.split())
    (mill.folder / "exam.txt").write_text(question)
    mill.write([page, copy, f"{other} {question}", "tiny"])
    job = mill.job(clean={"exclude": "exam.txt", "duplicates": "near", "min_chars": 5})
    said = call("run", job)
    published = all_text_in(mill.out)
    assert not any(word in published for word in (changed, *question.split(), *other.split(), "tiny'"))
    assert [(row["line"], row["matched_line"]) for row in mill.removed()] == [(2, 1), (3, 1), (4, None)]
    report = Path(run_job(job).private_report)
    assert str(report) in said
    assert str(report) in call("inspect", mill.out)
    assert not report.is_relative_to(mill.out)
    assert os.stat(report.parents[1]).st_mode & 0o077 == 0
    assert question in report.read_text()
    assert changed in report.read_text()


def test_unfinished_work_holds_no_evaluation_text(mill):
    question = " ".join(made_up(random.Random(0), 20))
    (mill.folder / "exam.txt").write_text(question)
    mill.write(["a text that is too long for its row"])
    with pytest.raises(DataError, match="it takes"):
        mill.run(clean={"exclude": "exam.txt"}, layout={"length": 2})
    assert question.split()[0] not in all_text_in(mill.out)
