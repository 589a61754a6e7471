"""What every shard format has to do: give back its rows, and work with each command, a join, a repair and an append."""

import contextlib
import gzip
import json
import random
import struct
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa
import pytest

from jobs import call, hashes, times, written_since
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill_beam import Tracer
from tokenmill_beam.report.row_view import batches_of
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.store.shards import ShardOptions

OF_IDS = [{"format": name} for name, kind in SHARD_FORMATS.items() if not kind.is_for_text]
VARIANTS = [
    *OF_IDS,
    *({"format": "tokens"} | keys for keys in ({"suffix": "npy"}, {"suffix": "ds"}, {"header": "llm.c"})),
]
MASKED = {"format": "tokens", "suffix": "npy", "mask": True}
TEXTS = [f"{text} number{number}." for number, text in enumerate(documents(40, longest=12))]
ENDED = {"append_eos": True}


def name_of(keys):
    return "-".join(map(str, keys.values()))


def ids_in(mill, manifest):
    batches = (batch for shard in manifest.shards for batch in batches_of(str(mill.out), manifest, shard, 0))
    return [ids for batch in batches for ids in batch["input_ids"].to_pylist()]


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1 << 16, (1 << 16) + 1])
@pytest.mark.parametrize("keys", [*VARIANTS, MASKED], ids=name_of)
def test_rows_read_back_from_any_row_on(tmp_path, monkeypatch, keys, size):
    monkeypatch.setattr("tokenmill_beam.store.shards.bare_ids._VALUES_READ", 300)
    rng = random.Random(size)
    options = ShardOptions(OutputSettings(path="out", **keys).shard_kind, size)
    rows = [[rng.choice([0, size - 1, rng.randrange(size)]) for _ in range(rng.choice([1, 7, 400]))] for _ in range(60)]
    columns = {"input_ids": rows}
    if keys.get("mask"):
        columns["labels"] = [[rng.choice([id_, -100]) for id_ in ids] for ids in rows]
    table = pa.table({name: pa.array(values, pa.list_(pa.int32())) for name, values in columns.items()})
    paths = [str(tmp_path / f"a.{extension}") for extension in options.kind.extensions]
    writer = options.format.create(paths, table.schema, options)
    for start, end in pairwise([0, 1, 25, 60]):
        writer.write(table[start:end])
    writer.close()
    for first in (0, 1, 30, 59, 60):
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open(path, "rb")) for path in paths]
            found = [row for batch in options.format.read(files, first, options) for row in batch.to_pylist()]
        assert found == table[first:].to_pylist()


@pytest.mark.parametrize("keys", VARIANTS, ids=name_of)
def test_a_joined_output_is_inspected_traced_verified_repaired_and_appended_to(mill, keys):
    job = {"layout": ENDED, "output": keys | {"shard_size": 300, "max_shards": 2}}
    expected = [[*ids, 2] for ids in mill.expected(TEXTS)]
    mill.write(TEXTS[:30])
    manifest = mill.run(**job)
    assert len(manifest.shards) == len(manifest.origins) == 2
    assert ids_in(mill, manifest) == expected[:30]
    assert call("inspect", mill.out, "--row", 27, "--json")["shown"][0]["columns"] == {"input_ids": expected[27]}
    tracer = Tracer(mill.out)
    assert [tracer.row(row)["segments"][0]["line"] for row in range(30)] == list(range(1, 31))
    assert [match["row"] for match in tracer.text("number27.")["matches"]] == [27]

    whole = hashes(mill.out)
    companions = [file for file in manifest.files if file.path.endswith(("index.json", "state.json", ".txt"))]
    damaged = {file.path for file in (manifest.shards[1].files[-1], *companions)}
    for path in damaged:
        (mill.out / path).write_bytes(b"\0")
    assert {fault["path"] for fault in call("verify", mill.out, "--json", status=1)["faults"]} == damaged
    before = times(mill.out)
    mill.run(**job)
    assert hashes(mill.out) == whole
    assert written_since(before, mill.out) == damaged

    mill.write(TEXTS[30:], "b.jsonl")
    grown = mill.run(**job, append=True)
    assert grown.shards[:-1] == manifest.shards
    assert ids_in(mill, grown) == expected
    assert Tracer(mill.out).record("b.jsonl", 9)["rows"][0]["row"] == 38
    assert call("verify", mill.out, "--json")["ok"]


@pytest.mark.parametrize("keys", VARIANTS[2:], ids=name_of)
def test_a_shard_that_was_cut_short_is_a_message(mill, keys):
    mill.write(TEXTS)
    manifest = mill.run(output=keys)
    for file in manifest.shards[0].files[:2]:
        path = mill.out / file.path
        content = path.read_bytes()
        path.write_bytes(content[:13])
        with pytest.raises(DataError, match=f"{file.path}.* can't be read"):
            ids_in(mill, manifest)
        path.write_bytes(content)


def test_a_shard_with_an_id_that_the_tokenizer_lacks_is_a_message(mill):
    mill.write(TEXTS)
    manifest = mill.run(output={"format": "tokens"})
    with (mill.out / manifest.shards[0].path).open("r+b") as file:
        file.write(b"\xff\xff")
    with pytest.raises(DataError, match="ids that its tokenizer lacks"):
        ids_in(mill, manifest)


def test_bare_ids_are_the_documents_end_to_end_with_an_index_of_their_ends(mill):
    mill.write(TEXTS)
    expected = [[*ids, 2] for ids in mill.expected(TEXTS)]
    content = struct.pack(f"<{sum(map(len, expected))}H", *chain(*expected))
    ends = list(accumulate(map(len, expected)))

    def files(**keys):
        manifest = mill.run(output={"format": "tokens"} | keys, overwrite=True)
        assert json.loads((mill.out / "manifest.json").read_text())["dtype"] == "uint16"
        return [(mill.out / file.path).read_bytes() for file in manifest.shards[0].files]

    assert files() == [content, struct.pack(f"<{len(ends)}Q", *ends)]
    assert files(header="llm.c")[0] == struct.pack("<256i", 20240520, 1, ends[-1], *[0] * 253) + content
    data, spans = files(suffix="npy")
    assert data == content
    assert gzip.decompress(spans).decode() == "".join(f"{start},{end}\n" for start, end in pairwise([0, *ends]))
    assert sorted(path.name[18:] for path in (mill.out / "train").iterdir()) == ["csv.gz", "npy"]


def test_wide_ids_get_llm_c_s_second_header(tmp_path):
    options = ShardOptions(OutputSettings(path="out", format="tokens", header="llm.c").shard_kind, 128256)
    table = pa.table({"input_ids": pa.array([[128000, 5]], pa.list_(pa.int32()))})
    writer = options.format.create([str(tmp_path / "a"), str(tmp_path / "b")], table.schema, options)
    writer.write(table)
    writer.close()
    assert np.fromfile(tmp_path / "a", "<u4").tolist() == [20240801, 7, 2, *[0] * 253, 128000, 5]


@pytest.mark.parametrize("name", ["megatron", "tokens", "mds", "litdata"])
@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"input": {"messages": "messages"}}, "layout.train_on"),
        ({"input": {"label": "label"}}, "input.label"),
        ({"input": {"keep": ["label"]}}, "input.keep"),
        ({"layout": {"labels": True}}, "layout.labels"),
        ({"layout": {"attention_mask": True}}, "layout.attention_mask"),
        ({"layout": {"kind": "padded", "length": 9}}, "layout.kind"),
        ({"layout": {"kind": "packed", "length": 9, "packing": "best_fit"}}, "layout.(kind|packing)"),
        ({"layout": {"kind": "packed", "length": 9, "append_eos": False}}, "layout.(kind|append_eos)"),
        ({"layout": "records"}, "layout.kind"),
        ({"output": {"mask": True}}, "output.mask"),
    ],
)
def test_a_format_refuses_what_it_can_t_hold(mill, name, sections, key):
    with pytest.raises(SettingError, match=key):
        mill.run(**sections | {"output": sections.get("output", {}) | {"format": name}})
