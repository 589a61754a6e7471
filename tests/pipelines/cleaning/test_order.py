"""Steps in any order, against the same steps in plain Python."""

import math
import random
from collections import Counter
from pathlib import Path

import pytest

from jobs import call, clean_run, hashes
from tokenmill import DataError, SettingError
from tokenmill_beam import Tracer
from tokenmill_beam.cleaning.redact import _ADDRESSES
from tokenmill_run import run_job

SMALL = {"shard_size": 3000}
STEPS = """
def length(batch):
    open(__file__ + ".log", "a").write("." * len(batch))
    return batch.with_field("length", [len(text) for text in batch.texts.to_pylist()])

def lower(batch):
    return batch.map_texts(str.lower)

def fragile(batch):
    return batch.filter(int(text.split()[0]) > 0 for text in batch.texts.to_pylist())
"""


def records(count, seed=0):
    rng = random.Random(seed)
    lines = [f"{word} line {number}" for number in range(count) for word in ("A", "a")]
    usual = ["Menu", " Menu\t", "\u3000Menu\xa0\r", "é 中", "", "---", "12"]

    def text():
        return "\n".join(rng.choice(rng.choice([lines, usual])) for _ in range(rng.randrange(1, 4)))

    return [{"text": text(), "score": rng.choice([None, -1.5, -0.0, 0, 2, rng.random()])} for _ in range(count)]


@pytest.fixture
def mill(mill):
    (mill.folder / "steps.py").write_text(STEPS)
    return mill


def top(rows, field):
    ranked = sorted((row for row in rows if row[field] is not None), key=lambda row: -row[field])
    kept = {id(row) for row in ranked[: math.ceil(len(rows) * 7 / 10)]}
    return [row for row in rows if id(row) in kept]


def distinct(rows):
    return list({row["text"]: row for row in reversed(rows)}.values())


def without_repeats(rows, most=2):
    counts = Counter(line for row in rows for line in {line.strip() for line in row["text"].split("\n")})
    seen, left = set(), []
    for row in rows:
        lines = row["text"].split("\n")
        lost = {line for line in seen if counts[line] > most and any(map(str.isalpha, line))}
        seen |= {line.strip() for line in lines}
        text = "\n".join(line for line in lines if line.strip() not in lost)
        text = text.removesuffix("\r") if lines[-1].strip() in lost else text
        left += [row | {"text": text}] if text.strip() or not row["text"].strip() else []
    return left


PLAIN = [
    ({"where": {"score": {"top": "70%"}}}, lambda rows: top(rows, "score")),
    ({"duplicates": "exact"}, lambda rows: sorted(distinct(rows), key=lambda row: row["line"])),
    ({"repeated_lines": 2}, without_repeats),
    ({"min_chars": 9}, lambda rows: [row for row in rows if len(row["text"]) >= 9]),
    ({"steps": "steps.py:lower"}, lambda rows: [row | {"text": row["text"].lower()} for row in rows]),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_steps_in_any_order(mill, seed):
    rng = random.Random(seed)
    steps = rng.choices(PLAIN, k=4) if seed % 2 else rng.sample(PLAIN, 5)
    mill.write(records(300, seed))
    job = {"clean": [keys for keys, _ in steps], "output": SMALL}
    manifest = mill.run(**job)
    rows = [row | {"line": line} for line, row in enumerate(records(300, seed), 1)]
    removed = []
    for _, apply in steps:
        left = apply(rows)
        removed.append(len(rows) - len(left))
        rows = left
    assert mill.ids() == mill.expected([row["text"] for row in rows])
    assert [one.removed for one in manifest.steps.values()] == removed
    assert [one["line"] for one in mill.removed()] == sorted(set(range(1, 301)) - {row["line"] for row in rows})
    assert Tracer(mill.out).row(len(rows) - 1)["segments"][0]["line"] == rows[-1]["line"]
    before = hashes(mill.out)
    assert before == clean_run(mill, **job)
    for lost in (max(mill.out.glob("train/*")), mill.out / "removed.parquet"):
        lost.unlink()
    mill.run(**job)
    assert hashes(mill.out) == before


def test_later_steps_and_the_rows_get_a_written_field_and_the_step_runs_once(mill):
    mill.write(records(3000))
    clean = [{"steps": "steps.py:length"}, {"duplicates": "exact"}, {"where": {"length": {"top": 0.7}}}]
    mill.run(input={"keep": ["length", "score"]}, clean=clean, output={"shuffle_seed": 1})
    rows = [row | {"line": line, "length": len(row["text"])} for line, row in enumerate(records(3000))]
    expected = top(sorted(distinct(rows), key=lambda row: row["line"]), "length")
    assert sorted(zip(mill.texts(), (row["length"] for row in mill.rows()), strict=True)) == sorted(
        (row["text"], row["length"]) for row in expected
    )
    assert list(mill.rows()[0]) == ["input_ids", "length", "score"]
    assert len((mill.folder / "steps.py.log").read_text()) == 3000 + 1000  # With the trial.


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (
            {"clean": [{"where": {"length": {"min": 3}}}, {"steps": "steps.py:length"}]},
            "where.length: the input has no field",
        ),
        (
            {"clean": [{"steps": "steps.py:length"}, {"where": {"lenght": 3}}]},
            "no step before writes it. Did you mean 'length'",
        ),
        (
            {"clean": {"steps": "steps.py:lower"}, "input": {"keep": "length"}},
            "input.keep: .* no step before writes it",
        ),
        (
            {"clean": [{"min_chars": 1}, {"duplicate": "near"}]},
            r"line \d+: clean.1.duplicate: unknown key. Did you mean 'duplicates'",
        ),
        ({"clean": {"where": {"score": {"top": 10}}}}, "such as 10% or 0.1"),
        ({"clean": {"compare": "score"}}, "only applies with clean.duplicates"),
    ],
)
def test_mistakes_are_refused_before_any_work(mill, job, message):
    mill.write(records(30))
    with pytest.raises(SettingError, match=message):
        mill.run(**job)
    assert not mill.out.exists()


def test_an_error_in_a_step_names_the_record_which_can_be_skipped(mill):
    mill.write(["1 a", "0 b", "secret c", "2 d"])
    with pytest.raises(DataError, match=r"a\.jsonl, line 3: the step steps\.py:fragile failed: ValueError"):
        mill.run(clean={"steps": "steps.py:fragile"})
    manifest = mill.run(clean={"steps": "steps.py:fragile"}, input={"on_bad_record": "skip"})
    assert (mill.texts(), manifest.removed) == (["1 a", "2 d"], 1)
    assert mill.rejected() == [{"file": "a.jsonl", "line": 3, "reason": "the step steps.py:fragile failed: ValueError"}]


def test_an_append_keeps_the_first_threshold_and_takes_lines_from_new_records_alone(mill):
    mill.write({"text": f"Old {score}\nMenu" if score > 7 else f"Old {score}", "score": score} for score in range(10))
    job = {"clean": [{"where": {"score": {"top": "30%"}}}, {"repeated_lines": 2}]}
    mill.run(**job)
    mill.write(({"text": f"New {score}\nMenu", "score": score} for score in (6, 7, 99)), "b.jsonl")
    manifest = mill.run(**job, append=True)
    assert mill.texts() == ["Old 7", "Old 8\nMenu", "Old 9\nMenu", "New 7", "New 99"]
    assert (manifest.steps["where.score"].removed, manifest.steps["repeated_lines"].rewritten) == (8, 2)
    before = hashes(mill.out)
    for shard in manifest.shards:
        (mill.out / shard.path).unlink()
    mill.run(**job)
    assert hashes(mill.out) == before


def test_an_append_runs_a_step_on_the_new_records_alone(mill):
    for number in range(3):
        mill.write(records(10, number), f"{number}.jsonl")
        mill.run(clean={"steps": "steps.py:length", "min_chars": 9}, append=True)
    assert len((mill.folder / "steps.py.log").read_text()) == 30
    assert len(mill.removed()) + len(mill.rows()) == 30


def test_duplicates_may_go_by_one_field(mill):
    mill.write({"text": str(place), "url": url} for place, url in enumerate(["a", "b", "a", None, None, "", "b"]))
    mill.run(clean={"duplicates": "exact", "compare": "url"})
    assert mill.texts() == list("01345")


@pytest.mark.parametrize("kind", _ADDRESSES)
def test_the_hints_miss_no_address(rng, kind):
    address = _ADDRESSES[kind]
    bits = [*"@@..::\n 1aé", "::", "fe80", "10.", "2.3.", "a:", "co", "\r\n"]
    texts = ["".join(rng.choices(bits, k=rng.randrange(40))) for _ in range(5000)]
    expected = [address.pattern.sub(address.stand_in, text) for text in texts]
    assert list(map(address.redacted, texts)) == expected
    assert sum(map(str.__ne__, texts, expected)) > 50


def test_addresses_are_redacted_in_every_split_and_in_kept_copies(mill):
    changed = {
        "To o'neil.j+x@mail.example.co.uk, or <jürgen@bücher.de>.": "To email@example.com, or <email@example.com>.",
        "请发到li@qq.com谢谢": "请发到email@example.com谢谢",
        "8.8.8.8 10.0.0.1:80, at 1.2.3.4.": "192.0.2.1 192.0.2.1:80, at 192.0.2.1.",
        "IPv6:2a00:1450::5: down, host_10.2.2.2...8.8.8.8": "IPv6:2001:db8::1: down, host_192.0.2.1...192.0.2.1",
        "[2a00:1450:4001::200e]:443 fe80::1": "[2001:db8::1]:443 2001:db8::1",
    }
    same = [
        "v1.2.3.4 1.2.3.4.5 999.1.1.1",
        "12:30:45 a::b face::add 00:1a:2b:3c:4d:5e",
        "@user a@b x@1.5",
        "ab:" * 15 + "cd",
    ]
    for split in ("train", "test"):
        mill.write([*changed, *same], f"{split}.jsonl")
    mill.run(input={"keep": "text"}, clean={"redact": ["email", "ip"]})
    for split in ("train", "test"):
        assert mill.texts(split) == [row["text"] for row in mill.rows(split)] == [*changed.values(), *same]


def test_plan_the_summary_and_the_reports_show_each_step(mill):
    mill.write({"text": f"Secret{score}z at a@b.org" * (1 + score), "score": score} for score in range(40))
    job = mill.job(clean=[{"redact": "email"}, {"where": {"score": {"top": "50%"}}}, {"duplicates": "exact"}])
    steps = call("plan", job, "--json")["steps"]
    assert [(one["step"], one.get("removed"), one.get("rewritten")) for one in steps] == [
        ("redact", 0, 40),
        ("where.score", 20, 0),
        ("duplicates", None, None),
    ]
    assert "where.score: 20 removed" in call("run", job)
    private = Path(run_job(job).private_report).read_text()
    for shown in ("Barely removed, at 19", "Secret19z", "Barely kept, at 20", "Rewritten by redact", "It cuts at 20"):
        assert shown in private
    public = (mill.out / "report.html").read_text()
    assert "It cuts at 20" in public
    assert "Secret19z" not in public


def test_set_reaches_into_a_list(mill):
    mill.write(["a", "bb", "ccc"])
    job = mill.job(clean=[{"duplicates": "exact"}, {"min_chars": 2}])
    assert "clean is a list" in call("run", job, "--set", "clean.min_chars=3", status=2)
    call("run", job, "--set", "clean.1.min_chars=3")
    assert mill.texts() == ["ccc"]


def test_a_record_of_another_split_that_would_have_no_line_left_stays_whole(mill):
    mill.write([f"Menu\nPage {number}" for number in range(4)], "train.jsonl")
    mill.write(["Menu\nFirst", "Menu", "Menu\nThird"], "test.jsonl")
    mill.run(clean={"repeated_lines": 2})
    assert mill.texts("test") == ["Menu\nFirst", "Menu", "Third"]


def test_a_record_that_a_filter_takes_out_needs_no_field_of_the_template(mill):
    mill.write([{"text": "a", "title": "T"}, {"text": "b"}])
    mill.run(clean={"where": {"title": "T"}}, layout={"template": "{title}:{text}"})
    assert mill.texts() == ["T:a"]


@pytest.mark.parametrize("job", [{"input": {"id": "title"}}, {"layout": {"template": "{title}|{text}"}}])
def test_a_part_of_a_text_does_not_get_past_redaction(mill, job):
    mill.write([{"title": "by a@b.org", "body": "c"}])
    keys = {"text": {"format": "{title}: {body}"}} | job.get("input", {})
    with pytest.raises(SettingError, match="is read as"):
        mill.run(**job | {"input": keys, "clean": {"redact": "email"}})


@pytest.mark.parametrize("scores", [[0.3, 0.30000000000000004], [17e14, 17e14]])
def test_scores_that_are_all_but_equal_get_a_histogram(mill, scores):
    mill.write({"text": "a", "score": score} for score in scores)
    assert mill.run(clean={"where": {"score": {"top": "50%"}}}).rows == 1
    assert "It cuts at" in (mill.out / "report.html").read_text()


def test_values_that_a_field_can_not_hold_reject_no_record(mill):
    (mill.folder / "half.py").write_text("def half(batch):\n    return batch.with_field('n', [0.5] * len(batch))\n")
    mill.write([{"text": "a", "n": 1}])
    with pytest.raises(SettingError, match="writes double into 'n', which is int64"):
        mill.run(input={"keep": "n", "on_bad_record": "skip"}, clean={"steps": "half.py:half"})


def test_later_steps_go_by_the_rewritten_text_under_its_field_s_name(mill):
    mill.write({"body": text} for text in ("AB", "Ab", "CD"))
    steps = [{"steps": "steps.py:lower"}, {"where": {"body": "ab"}}, {"duplicates": "exact", "compare": "body"}]
    assert mill.run(input={"text": "body"}, clean=steps).removed_by == {"where.body": 1, "duplicate": 1}


def test_a_source_may_keep_its_own_top(mill):
    for name in "ab":
        mill.write(({"text": f"{name}{score}", "score": score} for score in range(10)), f"{name}.jsonl")
    sources = {
        "a": {"path": "corpus/a.jsonl", "clean": [{"where": {"score": {"top": 0.2}}}, {"min_chars": 1}]},
        "b": {"path": "corpus/b.jsonl"},
    }
    mill.run(input={"path": None, "sources": sources}, clean={"where": {"score": {"top": 0.5}}})
    assert sorted(mill.texts()) == ["a8", "a9", "b6", "b7", "b8", "b9"]
    assert mill.run(input={"path": None, "sources": sources}, overwrite=True).rows == 12


def test_a_last_line_goes_with_the_whole_line_break_before_it(mill):
    mill.write(f"Page {number}\r\nMenu" for number in range(3))
    mill.run(clean={"repeated_lines": 2})
    assert mill.texts() == ["Page 0\r\nMenu", "Page 1", "Page 2"]
