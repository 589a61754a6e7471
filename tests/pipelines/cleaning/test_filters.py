import datetime
import random
from pathlib import Path

import pyarrow as pa
import pytest

from jobs import call, jsonl, parquet
from likeness import made_up, runs, words
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill_run import run_job

STEPS = """
import pathlib

def lower(batch):
    return batch.with_texts(text.lower() for text in batch.texts.to_pylist())

def from_good_sites(batch):
    return batch.filter(url.endswith(".org") for url in batch.kept["url"].to_pylist())

def noted(batch):
    with open(pathlib.Path(__file__).with_name("seen"), "a") as file:
        file.write("." * len(batch))
    return batch

def broken(batch):
    return 1 / 0

def forgetful(batch):
    batch.filter([True] * len(batch))

def reversing(batch):
    import dataclasses
    return dataclasses.replace(batch, table=batch.table.take(list(range(len(batch)))[::-1]))
"""


@pytest.fixture
def mill(mill):
    (mill.folder / "steps.py").write_text(STEPS)
    return mill


def reasons(mill):
    return {row["line"]: row["reason"] for row in mill.removed()}


def test_bounds_are_in_characters_and_tokens_and_hold_their_ends(mill):
    texts = [*documents(300, longest=30), "é" * 20, "é" * 19, "x" * 100, "the " * 25, "the " * 25 + "x"]
    mill.write(texts)
    bounds = {"min_chars": 20, "max_chars": 100, "min_tokens": 12, "max_tokens": 45}
    manifest = mill.run(clean=bounds, layout={"append_eos": True}, output={"shard_size": 4000})
    expected = {}
    for line, (text, ids) in enumerate(zip(texts, mill.expected(texts), strict=True), 1):
        fails = (len(text) < 20, len(text) > 100, len(ids) < 12, len(ids) > 45)
        if any(fails):
            expected[line] = list(bounds)[fails.index(True)]
    assert reasons(mill) == expected
    assert list(manifest.removed_by) == list(bounds)
    assert manifest.rows == len(texts) - len(expected)


FIELDS = {
    "language": ["en", "no", "EN", None],
    "score": [0.9, 3, 10, None],
    "ok": [True, False, True, None],
    "id": ["007", "7", "7.0", ""],
    "day": [datetime.datetime(2024, month, 28, 10) for month in (1, 2, 3, 4)],
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_conditions(mill, name):
    columns = {"text": list("abcd"), **FIELDS}
    records = [
        {key: value[index] for key, value in columns.items()} | {"day": str(FIELDS["day"][index])} for index in range(4)
    ]
    lines = [list(columns), *(["" if value is None else str(value) for value in one.values()] for one in records)]
    content = {
        "a.jsonl": records,
        "a.parquet": parquet(columns | {"score": pa.array(FIELDS["score"], pa.float32())}),
        "a.csv": "\n".join(map(",".join, lines)).encode(),
    }
    mill.write(content[name], name)
    cases = [
        ({"language": ["en", "no"]}, "ab"),
        ({"language": ["EN", None]}, "cd"),
        ({"score": {"min": 0.9, "max": 9}}, "ab"),
        ({"score": 3, "ok": False}, "b"),
        ({"ok": True, "id": "007"}, "a"),
        ({"id": 7}, "bc"),
        ({"day": {"min": "2024-02", "max": "2024-03-28"}}, "bc"),
        ({"day": {"min": 2024, "max": 2024}, "language": "no"}, "b"),
        ({"day": {"min": "2024-03-01", "max": "2024-03"}}, "c"),
    ]
    for where, stay in cases:
        mill.run(clean={"where": where}, overwrite=True)
        assert mill.texts() == list(stay), where
        assert list(mill.rows()[0]) == ["input_ids"]


def test_a_condition_on_a_kept_field_a_label_a_folder_or_a_field_within_another(mill):
    records = [
        {"text": "x", "label": label, "n": n, "meta": {"k": k}} for label in "ab" for n in (1, 2) for k in (5, 6)
    ]
    mill.write(records, "lang=en/a.jsonl")
    mill.write(records, "lang=fr/a.jsonl")
    where = {"label": "b", "n": {"min": 2}, "meta.k": 5, "lang": "fr"}
    manifest = mill.run(input={"label": "label", "keep": ["n"]}, clean={"where": where})
    assert [(row["label"], row["n"]) for row in mill.rows()] == [(0, 2)]
    assert manifest.removed_by == {"where.label": 8, "where.n": 4, "where.meta.k": 2, "where.lang": 1}


@pytest.mark.parametrize(
    ("clean", "message"),
    [
        ({"where": {"langage": "en"}}, "clean.where.langage: the input has no field .* Did you mean 'language'"),
        ({"where": {"tags": "a"}}, "holds lists"),
        ({"where": {"language": {"above": 3}}}, "a value, a list of values, bounds"),
        ({"where": {"language": {"min": "a"}}}, "numbers as its bounds"),
        ({"where": {"language": {"min": 10, "max": 9}}}, "above its max"),
        ({"min_chars": 9, "max_chars": 8}, "above max_chars"),
        ({"similarity": 0.9}, "only applies when clean.duplicates is near"),
        ({"steps": "steps.py"}, "a file and a function"),
        ({"steps": "other.py:lower"}, "there is no file"),
        ({"steps": "steps.py:lowr"}, "Did you mean 'lower'"),
        ({"exclude": "nowhere.jsonl"}, "clean.exclude.0.path: no file matches"),
        ({"exclude": {"path": "corpus", "text": "question"}}, "clean.exclude.0.text: the input has no field"),
        ({"exclude": {"path": "corpus", "txet": "question"}}, "Did you mean 'text'"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(mill, clean, message):
    mill.write([{"text": "a", "language": "en", "tags": ["a"]}])
    with pytest.raises(SettingError, match=message):
        mill.run(clean=clean)
    assert not mill.out.exists()


def test_removing_everything_says_what_did_it(mill):
    mill.write(["a", "b"])
    with pytest.raises(DataError, match=r"all 2 records of train were removed \(2 by min_chars\)"):
        mill.run(clean={"min_chars": 2})


def test_steps_see_each_record_once_and_what_follows_sees_their_text(mill):
    texts = documents(200)
    sites = [{"text": text, "url": "a.com" if index % 3 else "b.org"} for index, text in enumerate(texts)]
    mill.write([*sites, *(site | {"text": site["text"].upper()} for site in sites)])
    clean = {"steps": ["steps.py:noted", "steps.py:from_good_sites", "steps.py:lower"], "duplicates": "exact"}
    job = {"input": {"keep": ["url"]}, "clean": clean, "output": {"shard_size": 9000, "shuffle_seed": 1}}
    manifest = mill.run(**job)
    assert sorted(mill.texts()) == sorted(text.lower() for text in texts[::3])
    assert manifest.removed_by == {"steps.py:from_good_sites": 266, "duplicate": 67}
    assert len((mill.folder / "seen").read_text()) == 400
    assert mill.run(**job, layout={"kind": "packed", "length": 64}, overwrite=True).tokens == manifest.tokens + 67


def test_texts_that_a_step_makes_equal_are_held_out_together(mill):
    texts = documents(100)
    mill.write([*texts, *map(str.upper, texts)])
    mill.run(clean={"steps": "steps.py:lower"}, output={"splits": {"test": 0.5}})
    assert set(mill.texts()).isdisjoint(mill.texts("test"))


def test_train_loses_what_another_split_holds_even_if_a_step_rewrites_it(mill):
    mill.write(["Held Out", "Other"], "train.jsonl")
    mill.write(["Held Out"], "test.jsonl")
    mill.run(clean={"steps": "steps.py:lower", "duplicates": "exact"})
    assert (mill.texts(), mill.texts("test")) == (["other"], ["held out"])


def test_a_step_reaches_every_text_of_a_record(mill):
    (mill.folder / "steps.py").write_text(
        "def scrub(batch):\n"
        "    batch = batch.filter('bad' not in text for text in batch.contents.to_pylist())\n"
        "    return batch.map_texts(lambda text: text.replace('secret', 'x'))"
    )
    mill.write([{"text": "a secret", "target": "secret b"}, {"text": "fine", "target": "bad"}])
    mill.run(input={"target": "target"}, clean={"steps": "steps.py:scrub"})
    assert [[row["input_ids"], row["labels"]] for row in mill.rows()] == [mill.expected(["a x", "x b"])]


@pytest.mark.parametrize("name", ["set.jsonl", "set.parquet"])
def test_an_evaluation_set_s_field_may_hold_lists_conversations_and_nulls(mill, name):
    texts = [" ".join(made_up(random.Random(seed), 9)) for seed in range(4)]
    columns = {"choices": [None, ["no", texts[0]]], "chat": [[{"role": "user", "content": texts[1]}], None]}
    columns["question"] = [None, texts[2]]
    records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    (mill.folder / name).write_bytes(parquet(columns) if name.endswith("parquet") else jsonl(records))
    mill.write(texts)
    mill.run(clean={"exclude": [{"path": name, "text": field} for field in columns]})
    assert [(row["line"], row["matched_line"]) for row in mill.removed()] == [(1, 2), (2, 1), (3, 2)]


def test_a_bound_can_be_set_from_the_command_line(mill):
    mill.write([{"text": "a", "meta": {"score": score}} for score in (1, 5)])
    assert "1 by where.meta.score" in call("run", mill.job(), "--set", "clean.where.meta.score.min=3")


def test_an_edit_to_a_step_or_an_evaluation_set_makes_another_job(mill):
    mill.write(documents(5))
    (mill.folder / "questions.txt").write_text("a question")
    job = {"clean": {"steps": "steps.py:lower", "exclude": "questions.txt"}}
    mill.run(**job)
    assert "already complete" in call("run", mill.job(**job))
    assert str(mill.folder) not in (mill.out / "manifest.json").read_text()
    (mill.folder / "steps.py").write_text(STEPS.replace(".lower()", ".upper()"))
    (mill.folder / "questions.txt").write_text("a Question")
    with pytest.raises(SettingError, match=r"the code of clean.steps, the texts of clean.exclude"):
        mill.run(**job)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", r"steps.py:broken failed: ZeroDivisionError: division by zero \(steps.py, line 16\)"),
        ("forgetful", "must return a batch, and gave NoneType"),
        ("reversing", "reordered"),
    ],
)
def test_a_step_that_goes_wrong_is_named(mill, name, message):
    mill.write(documents(5))
    with pytest.raises(DataError, match=message):
        mill.run(clean={"steps": f"steps.py:{name}"})


@pytest.mark.kernels
def test_a_record_goes_just_if_it_shares_13_words_or_holds_a_whole_short_text(mill):
    rng = random.Random(0)
    questions = [" ".join(made_up(rng, rng.randrange(1, 30))) for _ in range(150)]
    questions.append("".join(chr(0x4E00 + index) for index in range(20)))
    texts = [f"前{questions[-1][3:16]}。", f"前{questions[-1][3:15]}。"]
    for _ in range(3000):
        taken = rng.choice(questions[:-1]).upper().split()[rng.choice([0, 0, 1, 5]) :][: rng.randrange(6, 16)]
        texts.append(", ".join([*made_up(rng, rng.randrange(3)), *taken, *made_up(rng, rng.randrange(3))]))
    mill.write(texts)
    (mill.folder / "questions.csv").write_text("question\n" + "\n".join(questions))
    outcome = run_job(mill.job(clean={"exclude": [{"path": "questions.csv", "text": "question"}]}))
    wanted = {
        run: question
        for question in questions
        if len(words(question)) >= 8
        for run in runs(question, min(13, len(words(question))))
    }
    expected = {
        line: wanted[run]
        for line, text in enumerate(texts, 1)
        for length in range(8, 14)
        for run in runs(text, length)
        if run in wanted
    }
    whole = {tuple(words(question)): question for question in questions if 4 <= len(words(question)) < 8}
    expected |= {line: whole[key] for line, text in enumerate(texts, 1) if (key := tuple(words(text))) in whole}
    assert 300 < len(expected) < 2000
    assert {row["line"]: questions[row["matched_line"] - 2] for row in mill.removed()} == expected
    assert outcome.manifest.statistics["short_evaluation_texts"] == sum(len(words(one)) < 8 for one in questions)
    most = max(questions, key=list(expected.values()).count)
    section = Path(outcome.private_report).read_text().partition("Evaluation texts")[2]
    assert most in section.partition("</tr>")[0]


def test_plan_shows_what_the_filters_take(mill):
    mill.write(documents(100))
    job = {"clean": {"min_chars": 100, "steps": "steps.py:lower"}}
    planned = call("plan", mill.job(**job), "--json")
    manifest = mill.run(**job)
    assert (planned["removed"], planned["rows"], planned["tokens"]) == (
        manifest.removed_by,
        manifest.rows,
        manifest.tokens,
    )
