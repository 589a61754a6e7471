import bisect
import random
from itertools import accumulate, chain, pairwise

import pytest

from reference import BERT, ROBERTA, T5, reference_ids
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.layouts import packing
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.template import Template

PAD = 0


def segments_of(row, length):
    """A row's segments without its padding, once its columns are checked against each other."""
    edges = [0, *accumulate(row["seq_lengths"])]
    assert len(row["input_ids"]) == edges[-1] == length
    assert min(row["seq_lengths"]) > 0
    assert row["position_ids"] == [position for size in row["seq_lengths"] for position in range(size)]
    segments = [row["input_ids"][start:end] for start, end in pairwise(edges)]
    texts = segments[:-1] if set(segments[-1]) == {PAD} else segments
    labels = [label for segment in texts for label in (-100, *segment[1:])]
    assert row["labels"] == labels + [-100] * (length - len(labels))
    return texts


def rows_by_best_fit(sizes, length):
    rooms = []
    for size in sorted(sizes, reverse=True):
        place = bisect.bisect_left(rooms, size)
        bisect.insort(rooms, (rooms.pop(place) if place < len(rooms) else length) - size)
    return len(rooms)


@pytest.mark.kernels
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_packing_keeps_every_token_and_each_document_s_order(method, monkeypatch):
    monkeypatch.setattr("tokenmill.layouts.rows._CELLS_AT_ONCE", 500)
    rng = random.Random(method)
    for _ in range(60):
        length = rng.choice([1, 7, 64, 130])
        sizes = [rng.randint(1, rng.choice([length, 3 * length])) for _ in range(rng.randrange(1, 40))]
        texts = [[1000 * (index + 1) + place for place in range(size)] for index, size in enumerate(sizes)]
        packer = packing.build(LayoutSpec("packed", Template(), length, "split", PAD, packing=method)).start()
        batches = [Encoded(Ragged.of(texts[start : start + 7])) for start in range(0, len(texts), 7)]
        made = [rows for batch in batches for rows in packer.add(batch, LayoutCounts())]
        made += packer.finish()
        rows = [
            dict(zip(one.columns, values, strict=True))
            for one in made
            for values in zip(*(c.to_pylist() for c in one.columns.values()), strict=True)
        ]
        segments = [segment for row in rows for segment in segments_of(row, length)]
        assert all(len({id_ // 1000 for id_ in segment}) == 1 for segment in segments)
        assert sorted(chain(*segments), key=lambda id_: id_ // 1000) == list(chain(*texts))
        assert len(rows) * length - sum(one.padding for one in made) == sum(sizes)
        if method == "concat":
            assert list(chain(*segments)) == list(chain(*texts))
            assert len(rows) == -(-sum(sizes) // length)
        else:
            assert all(text in segments for text in texts if len(text) <= length)
            assert len(rows) == rows_by_best_fit(map(len, segments), length)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_job_packs_documents_with_their_end_token_and_drops_empty_ones(mill, method, monkeypatch):
    monkeypatch.setattr(packing, "_BEST_FIT_TOKENS", 0)
    monkeypatch.setattr(packing, "_BEST_FIT_ROWS", 2)
    texts = documents(200)
    mill.write([*texts, ""])
    manifest = mill.run(layout={"kind": "packed", "length": 256, "packing": method}, output={"shard_size": 9000})
    segments = [segment for row in mill.rows() for segment in segments_of(row, 256)]
    expected = [[*ids, 2] for ids in mill.expected(texts)]
    assert sorted(chain(*segments)) == sorted(chain(*expected))
    assert (manifest.dropped, manifest.tokens) == (1, sum(map(len, expected)))


def test_packing_cuts_the_wrapped_document_unless_overflow_says_otherwise(mill):
    mill.write(["a b c d e", "a"])
    layout = {"kind": "packed", "length": 4}
    mill.run(tokenizer=ROBERTA, layout=layout)
    assert mill.ids() == [[0, 102, 741, 2], [0, 740, 385, 2], [0, 364, 2, 1], [0, 102, 2, 1]]
    mill.run(tokenizer=ROBERTA, layout=layout | {"overflow": "truncate"}, overwrite=True)
    assert mill.ids() == [[0, 102, 741, 2], [0, 102, 2, 1]]
    with pytest.raises(DataError, match="line 1: it takes 7 tokens"):
        mill.run(tokenizer=ROBERTA, layout=layout | {"overflow": "fail"}, overwrite=True)
    with pytest.raises(SettingError, match=r"input\.keep: a packed row mixes documents"):
        mill.run(layout=layout, input={"keep": ["text"]})


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
@pytest.mark.parametrize(("name", "opening", "closing"), [(BERT, [101], [102]), (T5, [], [1])])
def test_an_encoder_gets_each_piece_of_a_document_in_its_template(mill, packing, name, opening, closing):
    texts = documents(300, longest=90)
    mill.write(texts)
    sources = {"path": None, "sources": {"only": "corpus"}}
    layout = {"kind": "packed", "length": 32, "packing": packing}
    manifest = mill.run(input=sources, tokenizer=name, layout=layout, output={"shard_size": 20_000})
    segments = [
        row["input_ids"][end - size : end]
        for row in mill.rows()
        for size, end in zip(row["seq_lengths"], accumulate(row["seq_lengths"]), strict=True)
        if row["input_ids"][end - 1] != 0
    ]
    assert all(one[: len(opening)] == opening and one[-1:] == closing for one in segments)
    found = [id_ for one in segments for id_ in one[len(opening) : -1]]
    expected = list(chain(*reference_ids(name, texts, add_special_tokens=False)))
    assert found == expected if packing == "concat" else sorted(found) == sorted(expected)
    assert manifest.tokens == sum(map(len, segments))
    assert manifest.fill > 0.95


@pytest.mark.parametrize("layout", [{"append_eos": True}, {"kind": "packed", "length": 64}], ids=["ragged", "packed"])
def test_a_text_that_spells_its_begin_or_end_token_gets_it_once(mill, layout):
    mill.write(["<s>a</s>", "<s>b", "c</s>", "d"])
    tokenizer = {"path": str(mill.tokenizer), "special_text": "parse"}
    manifest = mill.run(tokenizer=tokenizer, layout=layout | {"prepend_bos": True})
    expected = [id_ for ids in mill.expected(list("abcd")) for id_ in (1, *ids, 2)]
    assert list(chain(*mill.ids()))[: manifest.tokens] == expected
