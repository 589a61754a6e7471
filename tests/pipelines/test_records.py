"""`layout: records`: cleaning once, and encoding what is left in another job."""

import json
import random

import datasets
import pytest

from fuzzing import ROUNDS
from jobs import call, hashes, parquet, read_table
from tokenmill.errors import SettingError
from tokenmill_beam import Tracer
from tokenmill_run import run_job

WORDS = ["mill", "Straße", "水", "token", "a\nb", '"q"', "🙂", "river", "stone", "wheel"]
TEMPLATE = (
    "{{ tools | tojson if tools }}{{ mood }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{{ m.tool_calls | tojson if m.tool_calls }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
TOOL = {"type": "function", "function": {"name": "grind", "parameters": {"type": "object", "default": None}}}


def chat(say, number):
    answer = {"role": "assistant", "content": say()}
    parts = [{"type": "text", "text": say(), "weight": 0}, {"type": "text", "text": " " + say()}]
    call = {"type": "function", "function": {"name": "grind", "arguments": {f"key{number}": [number, None]}}}
    earlier = [
        [],
        [answer | {"weight": 0}, {"from": "human", "value": say()}],
        [answer | {"content": parts}, {"role": "user", "content": say()}],
        [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": say()}],
    ][number % 4]
    others = [{}, {"system": say()}, {"tools": [TOOL]}, {"chat_template_kwargs": {"mood": "calm"}}, {}][number % 5]
    return {"turns": [{"role": "user", "content": say()}, *earlier, answer]} | others


def turns(say, role):
    return [{"role": role, "content": say()}]


WINDOWS = {"kind": "windows", "length": 64, "overflow": "truncate", "template": "{query}: {document}?"}
SHAPES = {
    "texts": ({"text": "a"}, {}, lambda say, n: {"a": say()}),
    "classes": (
        {"text": "a", "label": "b", "classes": ["z", "x", "y"]},
        {},
        lambda say, n: {"a": say(), "b": "xz"[n % 2]},
    ),
    "scores": ({"text": "a", "text_pair": "b", "label": "c"}, {}, lambda say, n: {"a": say(), "b": say(), "c": n / 7}),
    "targets": ({"text": "a", "target": "b"}, {}, lambda say, n: {"a": say(), "b": say()}),
    "tags": ({"words": "a", "tags": "b"}, {}, lambda say, n: {"a": [say(), say()], "b": ["O", f"B-{n % 3}"]}),
    "queries": ({"query": "a", "document": "b"}, WINDOWS, lambda say, n: {"a": say(), "b": [say()] * (1 + n % 3)}),
    "triplets": (
        {"query": "a", "positives": "b", "negatives": "c"},
        WINDOWS,
        lambda say, n: {"a": say(), "b": say(), "c": [say() for _ in range(n % 3)]},
    ),
    "completions": ({"prompt": "a", "completion": "b"}, {}, lambda say, n: {"a": say(), "b": say()}),
    "preferences": ({"chosen": "a", "rejected": "b"}, {}, lambda say, n: {"a": say(), "b": say()}),
    "chosen answers": (
        {"prompt": "a", "chosen": "b", "rejected": "c"},
        {},
        lambda say, n: {"a": turns(say, "user"), "b": turns(say, "assistant"), "c": turns(say, "assistant")},
    ),
    "lists of classes": ({"text": "a", "label": "b"}, {}, lambda say, n: {"a": say(), "b": ["x", "y"][: n % 3]}),
    "conversations": ({"messages": "turns"}, {}, chat),
    "answers": (
        {"prompt": "a", "completion": "b"},
        {},
        lambda say, n: {"a": turns(say, "user"), "b": turns(say, "assistant")},
    ),
}


def records(make, count=120):
    rng = random.Random(1)
    made = [make(lambda: " ".join(rng.choices(WORDS, k=5)), n) | {"n": n} for n in range(count)]
    return made + made[:10]


def clean(mill, append=False, **sections):
    """A job that writes records into `cleaned/`, without a tokenizer unless it names one."""
    job = {"input": {"path": "corpus"}, "output": {"path": "cleaned"}}
    job = {"layout": "records"} | sections | {name: own | sections.get(name, {}) for name, own in job.items()}
    path = mill.folder / "clean.yaml"
    path.write_text(json.dumps(job, default=str))
    return run_job(path, append=append).manifest


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
@pytest.mark.parametrize("shape", SHAPES)
def test_cleaning_and_then_encoding_gives_the_rows_of_one_job(mill, shape, format_):
    keys, layout, make = SHAPES[shape]
    mill.write(records(make))
    (mill.folder / "chat.jinja").write_text(TEMPLATE)
    tokenizer = {"path": mill.tokenizer} | (
        {"chat_template": "chat.jinja"} if shape in ("conversations", "answers", "chosen answers") else {}
    )
    cleaning = {"input": keys | {"keep": "n"}, "clean": [{"duplicates": "exact"}, {"where": {"n": {"top": 0.9}}}]}
    output = {"splits": {"held": 0.2}, "shuffle_seed": 3, "shard_size": 2000}
    mill.run(tokenizer=tokenizer, layout=layout, output=output, **cleaning)
    cleaned = clean(mill, output=output | {"format": format_}, **cleaning)
    assert (cleaned.rows, cleaned.removed, cleaned.tokens) == (108, 22, 0)

    again = {key: key for key in keys if key != "classes"}
    mill.run(tokenizer=tokenizer, layout=layout, input=again | {"path": "cleaned", "keep": "n"}, output={"path": "two"})
    for split in ("train", "held"):
        assert read_table(mill.folder / "two", split).to_pylist() == mill.rows(split)


@pytest.mark.parametrize("format_", ["parquet", "arrow", "jsonl"])
def test_records_can_be_inspected_traced_repaired_and_added_to(mill, format_):
    given = [
        {"id": n, "turns": [{"from": "human", "value": f"Q{n}"}, {"from": "gpt", "value": "A"}]} for n in range(60)
    ]
    mill.write(given[:50])
    job = {"input": {"messages": "turns", "id": "id"}, "output": {"format": format_, "shard_size": 1500}}
    clean(mill, **job)
    assert "about" not in call("plan", mill.folder / "clean.yaml").partition("Output")[0]
    mill.write(given[50:], "b.jsonl")
    manifest = clean(mill, append=True, **job)
    out = mill.folder / "cleaned"
    expected = [[{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": "A"}] for n in range(60)]
    assert call("inspect", out, "--row", 33, "--json")["shown"][0]["columns"]["messages"] == expected[33]
    assert "Q0" in call("inspect", out)
    assert "Q0" in (out / "report.html").read_text()
    assert not (out / "tokenizer").exists()
    assert Tracer(out).row(55)["segments"][0]["id"] == "55"
    assert [(one["row"], one["file"], one["line"]) for one in Tracer(out).text("Q57")["matches"]] == [
        (57, "b.jsonl", 8)
    ]

    whole = hashes(out)
    (out / manifest.shards[1].path).unlink()
    with pytest.raises(SettingError, match="is not as its manifest says"):
        mill.run(input={"path": "cleaned", "messages": "messages"})
    clean(mill, **job)
    assert hashes(out) == whole


def test_a_mixture_of_records_is_the_mixture_of_ids(mill):
    for name, make in (("a", SHAPES["texts"][2]), ("b", lambda say, n: {"a": f"{n} {say()}"})):
        mill.write(records(make), f"{name}.jsonl")
    sources = {
        name: {"path": f"corpus/{name}.jsonl", "text": "a", "weight": weight}
        for name, weight in zip("ab", (1, 3), strict=True)
    }
    job = {"input": {"path": None, "sources": sources}, "clean": {"min_tokens": 10}}
    of_ids = mill.run(**job)
    cleaned = clean(mill, tokenizer=mill.tokenizer, **job)
    assert cleaned.sources == of_ids.sources
    assert read_table(mill.folder / "cleaned").to_pylist() == [
        {"text": text, "source": row["source"]} for text, row in zip(mill.texts(), mill.rows(), strict=True)
    ]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"layout": "ragged"}, "tokenizer: is required"),
        ({"input": {"tokens": 100}}, "go by tokens"),
        ({"clean": {"max_tokens": 9}}, "bound on tokens"),
        ({"layout": {"kind": "records", "length": 9}}, "does not apply to records"),
        ({"layout": {"kind": "records", "template": "{text}!"}}, "layout.template: only applies"),
        ({"output": {"format": "megatron"}}, "must be ragged for the format megatron"),
        ({"input": {"keep": "text"}}, "a column that the layout writes"),
        ({"tokenizer": {"kind": "words"}}, "no use for"),
        (
            {"tokenizer": {"kind": "words"}, "layout": "ragged", "output": {"format": "jsonl"}},
            "only for layout: records",
        ),
    ],
)
def test_what_does_not_go_with_records_is_refused(mill, job, message):
    mill.write(["a", "b"])
    with pytest.raises(SettingError, match=message):
        clean(mill, **job)


def test_an_unfinished_output_is_no_input(mill):
    mill.write(["a", "b"])
    mill.write(b"{}", ".tokenmill/state.json")
    with pytest.raises(SettingError, match="not finished"):
        clean(mill)


@pytest.mark.parametrize("format_", ["parquet", "arrow", "jsonl"])
def test_conversations_load_as_messages_in_a_recent_datasets(mill, format_, tmp_path):
    given = [[{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": "A"}] for n in range(9)]
    mill.write({"turns": one} for one in given)
    clean(mill, input={"messages": "turns"}, output={"format": format_})
    loaded = datasets.load_dataset(str(mill.folder / "cleaned"), cache_dir=str(tmp_path / "cache"))
    assert list(loaded["train"]["messages"]) == given


@pytest.mark.fuzz
@pytest.mark.kernels
def test_json_lines_are_spelt_as_the_standard_library_spells_them(mill, rng):
    alphabets = [[*map(chr, range(128)), "é", "水", "🙂", "\u2028"], 'abcdefgh"', "\x01", "a"]
    texts = ["".join(rng.choices(rng.choice(alphabets), k=rng.randrange(200))) for _ in range(500 * ROUNDS)]
    given = [{"text": f"a{text}", 'an "é"': text, "n": rng.choice([None, "\n"])} for text in texts]
    mill.write(given)
    shards = clean(mill, input={"keep": ['an "é"', "n"]}, output={"format": "jsonl"}).shards
    written = b"".join((mill.folder / "cleaned" / shard.path).read_bytes() for shard in shards)
    assert written.decode().split("\n") == [*(json.dumps(one, ensure_ascii=False) for one in given), ""]


def test_json_lines_hold_nothing_but_json(mill):
    mill.write(parquet({"text": ["a"], "raw": [b"\xff\0"], "scores": [[1.5, float("nan")]]}), "a.parquet")
    [shard] = clean(mill, input={"keep": ["raw", "scores"]}, output={"format": "jsonl"}).shards
    assert (mill.folder / "cleaned" / shard.path).read_text() == '{"text": "a", "raw": "/wA=", "scores": [1.5, null]}\n'
