"""plan, inspect, verify and the report."""

import gzip
import json
import re
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import call, jsonl
from reference import BERT, ROBERTA
from texts import documents

TEXTS = documents(100)
PADDED = {"kind": "padded", "length": 64, "overflow": "truncate"}
HOSTILE = "<script>alert(1)</script> \x1b[31m\x07 [bold]x[/bold]\n---\n\u202e"


def test_plan_is_exact_on_a_small_corpus_and_writes_nothing(mill):
    mill.write(TEXTS)
    found = call("plan", mill.job(tokenizer=ROBERTA, layout=PADDED), "--json")
    assert not mill.out.exists()
    manifest = mill.run(tokenizer=ROBERTA, layout=PADDED)
    assert (found["rows"], found["tokens"], found["exact"]) == (manifest.rows, manifest.tokens, True)
    assert (found["padding"], found["overflow"]) == (1 - manifest.fill, manifest.truncated / 100)
    assert found["first_row"]["columns"] == mill.rows()[0]
    said = call("plan", mill.job(tokenizer=ROBERTA, layout=PADDED | {"overflow": "fail"}))
    assert "<s>│n│0│" in said
    assert "will stop" in said


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_plan_estimates_from_a_sample(mill, name, monkeypatch):
    monkeypatch.setattr("tokenmill_beam.sources.reading.sample._SAMPLE_BYTES", 200_000)
    texts = documents(12_000)
    path = mill.write(gzip.compress(jsonl(texts), 1) if name.endswith("gz") else texts, name)
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": texts}), path, row_group_size=5000)
    job = {"tokenizer": {"kind": "chars"}, "output": {"shard_size": "100kB"}}
    found = call("plan", mill.job(**job), "--json")
    assert found["sampled"] < 4000
    assert found["tokens"] == pytest.approx(sum(map(len, texts)), rel=0.1)


@pytest.mark.parametrize("format_", ["parquet", "arrow", "megatron"])
def test_inspect_shows_any_row(mill, format_):
    mill.write(TEXTS)
    mill.run(output={"format": format_, "shard_size": 5000}, layout={"append_eos": True})
    for number in (0, 57, 99):
        [shown] = call("inspect", mill.out, "--row", number, "--json")["shown"]
        assert shown["text"] == TEXTS[number] + "</s>"
    assert "from 0 to 99" in call("inspect", mill.out, "--row", 100, status=2)


def test_inspect_marks_and_colours_padding_ignored_labels_and_segments(mill):
    mill.write(["z", "zq"])
    mill.run(layout={"kind": "packed", "length": 8})
    assert "~z│</s> ‖ ~z│q│</s> ‖ <pad> × 3 (padding)" in call("inspect", mill.out)
    coloured = call("inspect", mill.out, env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None})
    styles = {text: style for style, text in re.findall(r"\x1b\[([\d;]+)m([^\x1b]+)", coloured)}
    assert len({styles[text] for text in ("~z", "q", "</s>", " ‖ ", "<pad> × 3 (padding)")}) == 5


def test_verify_names_each_fault(mill):
    mill.write(TEXTS)
    manifest = mill.run(output={"shard_size": 4000})
    assert call("verify", mill.out, "--json")["ok"]
    missing, cut, altered = (mill.out / shard.path for shard in manifest.shards[:3])
    missing.rename(mill.out / "train/stray.parquet")
    cut.write_bytes(cut.read_bytes()[:-1])
    altered.write_bytes(altered.read_bytes().replace(b"PAR1", b"PAR2"))
    faults = call("verify", mill.out, "--json", status=1)["faults"]
    assert {fault["problem"]: mill.out / fault["path"] for fault in faults} == {
        "missing": missing,
        "cut short": cut,
        "altered": altered,
        "extra": mill.out / "train/stray.parquet",
    }
    assert f"{cut} is cut short" in call("verify", mill.out, status=1)


@pytest.mark.parametrize("path", ["../victim", "/etc/passwd", "train/../../victim", "train/x\n", 7])
def test_a_manifest_can_not_point_outside_its_folder(mill, path):
    mill.write(["a"])
    mill.run()
    (mill.folder / "victim").write_text("mine")
    manifest = json.loads((mill.out / "manifest.json").read_text())
    manifest["shards"][0]["path"] = path
    (mill.out / "manifest.json").write_text(json.dumps(manifest))
    for command in ("verify", "inspect"):
        assert "not a Tokenmill manifest" in call(command, mill.out, status=1)
    assert "in the way" in call("run", mill.job(layout={"labels": True}), "--overwrite", status=2)
    assert (mill.folder / "victim").read_text() == "mine"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_report_has_the_run_s_figures(mill):
    mill.write([*TEXTS, {}])
    manifest = mill.run(tokenizer={"kind": "chars", "max_size": 30}, input={"on_bad_record": "skip"}, layout=PADDED)
    page = Page(mill.out / "report.html")
    too_long = sum(len(text) > 64 for text in TEXTS)
    assert f"{too_long} ({too_long}.0%) are longer than 64" in page.text
    assert (
        sum(int(found[1]) for name, tip in page.attributes if (found := re.search(r"tokens: (\d+) doc", tip or "")))
        == 100
    )
    spaces = sum(text.count(" ") for text in TEXTS) / sum(map(len, TEXTS))
    assert float(re.search(r"␣([\d.]+)%", page.text)[1]) == pytest.approx(100 * spaces, abs=1)
    for expected in (
        f"{1 - manifest.fill:.1%}Padding",
        f"Truncated{too_long}",
        "a.jsonl, line 101",
        "Vocabulary coverage",
        "Row 2",
    ):
        assert expected in page.text
    assert not {name for name, _ in page.attributes} & {"src", "href"}


def test_the_report_has_windows_per_pair(mill):
    mill.write([{"query": "q", "document": "a " * size} for size in (1, 2, 20)])
    mill.run(tokenizer=BERT, layout={"kind": "windows", "length": 16})
    assert {("title", "1: 2 pairs"), ("title", "2: 1 pair")} <= set(Page(mill.out / "report.html").attributes)


def test_corpus_text_stays_text(mill):
    mill.write([{"text": HOSTILE, HOSTILE: HOSTILE}, {"text": [HOSTILE]}], "<img src=x>\x1b.jsonl")
    job = {"tokenizer": {"kind": "regex", "pattern": "(?s).+"}, "input": {"keep": [HOSTILE], "on_bad_record": "skip"}}
    mill.run(**job)
    page = Page(mill.out / "report.html")
    assert not page.tags & {"script", "img"}
    for shown in (page.text, call("inspect", mill.out), call("plan", mill.job(**job))):
        assert "<script>alert(1)</script> \\x1b[31m\\x07 [bold]x[/bold]" in shown
        assert not set(shown) & set("\x1b\x07\u202e")
    assert "alert" not in (mill.out / "README.md").read_text()


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_plan_finds_records_when_most_tasks_hold_none(mill, name):
    texts = [f"{number} " + "z" * 40_000 for number in range(3)]
    path = mill.write(texts, name)
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": texts}), path, row_group_size=1, compression="none")
    found = call("plan", mill.job(tokenizer={"kind": "chars"}, output={"shard_size": 200}), "--json")
    assert (found["documents"], found["tokens"], found["exact"]) == (3, sum(map(len, texts)), True)


def test_a_last_segment_of_one_end_token_is_not_shown_as_padding(mill):
    """The end token is the pad token too, so rows 0 and 2 have the same last id, label and length."""
    mill.write(["zq", "zz", "qqqq"])
    mill.run(layout={"kind": "packed", "length": 4, "packing": "best_fit", "pad_token": "</s>"})
    assert [row["seq_lengths"] for row in mill.rows()] == [[3, 1], [4], [3, 1]]
    shown = [call("inspect", mill.out, "--row", number) for number in (0, 2)]
    assert sorted("(padding)" in text for text in shown) == [False, True]
    assert any("</s> ‖ ~</s>\n" in text for text in shown)
