import random

import pytest

from reference import ROBERTA
from tokenmill import DataError, SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.layouts.documents import DocumentLayout
from tokenmill.layouts.protocol import LayoutCounts
from tokenmill.shapes.encoded import Encoded


def by_hand(layout, document):
    """The rows of one document, from the definition."""
    prefix, suffix, eos = list(layout.prefix), list(layout.suffix), [layout.eos] * (layout.eos is not None)
    room = layout.length - len(prefix) - len(suffix)
    if len(document) + len(eos) > room and layout.overflow == "drop":
        return []
    if layout.overflow == "truncate":
        document = document[: room - len(eos)]
    rows = []
    while len(document) + len(eos) > room:
        rows.append(prefix + document[:room] + suffix)
        document = document[room:]
    return [*rows, prefix + document + suffix + eos]


@pytest.mark.kernels
@pytest.mark.parametrize("overflow", ["truncate", "drop", "split"])
def test_rows_follow_the_definition(overflow):
    rng = random.Random(overflow)
    for _ in range(200):
        layout = DocumentLayout(
            prefix=(1,) * rng.randrange(3),
            suffix=(2,) * rng.randrange(2),
            length=rng.randrange(5, 30),
            overflow=overflow,
            eos=rng.choice([None, 9]),
            pad=rng.choice([None, 9]),
            pad_side=rng.choice(["left", "right"]),
            labels=True,
        )
        documents = [rng.choices(range(5, 99), k=rng.randrange(60)) for _ in range(rng.randrange(1, 12))]
        counts = LayoutCounts()
        made = list(layout.add(Encoded(Ragged.of(documents)), counts))
        expected = [(index, row) for index, one in enumerate(documents) for row in by_hand(layout, one)]

        def padded(row, value, layout=layout):
            padding = [value] * (layout.length - len(row)) * (layout.pad is not None)
            return padding + row if layout.pad_side == "left" else row + padding

        assert counts.written + counts.dropped == len(documents)
        if not made:
            assert not expected
            continue
        [rows] = made
        assert rows.documents.tolist() == [index for index, _ in expected]
        assert rows.columns["input_ids"].to_pylist() == [padded(row, 9) for _, row in expected]
        assert rows.columns["labels"].to_pylist() == [padded(row, -100) for _, row in expected]
        if layout.pad:
            assert rows.columns["attention_mask"].to_pylist() == [padded([1] * len(row), 0) for _, row in expected]


def test_the_end_token_never_doubles_the_template_s(mill):
    mill.write(["Hello world and more", ""])
    layout = {"kind": "padded", "length": 4, "overflow": "truncate", "append_eos": True}
    manifest = mill.run(tokenizer=ROBERTA, layout=layout)
    assert mill.ids() == [[0, 31414, 232, 2], [0, 2, 1, 1]]
    assert (manifest.truncated, manifest.tokens, manifest.rows) == (1, 6, 2)


def test_split_rows_each_carry_the_kept_columns(mill):
    mill.write([{"text": "zq" * 5, "id": 7}, {"text": "z", "id": 8}])
    mill.run(input={"keep": ["id"]}, layout={"length": 4, "overflow": "split", "append_eos": True})
    [long, short] = mill.expected(["zq" * 5, "z"])
    expected = [(long[:4], 7), (long[4:8], 7), ([*long[8:], 2], 7), ([*short, 2], 8)]
    assert [(row["input_ids"], row["id"]) for row in mill.rows()] == expected


def test_overflow_fails_by_default_and_names_the_record(mill):
    mill.write(["z"] * 500 + ["zq" * 20])
    with pytest.raises(DataError, match=r"a\.jsonl, line 501: it takes 40 tokens.* 8\..*truncate.*split or drop"):
        mill.run(layout={"kind": "padded", "length": 8}, output={"shard_size": 2000})


def test_impossible_layouts_are_refused(mill):
    mill.write([{"text": "a", "input_ids": 1}])
    with pytest.raises(SettingError, match=r"line \d+: layout\.length: .*the least that works is 3"):
        mill.run(tokenizer=ROBERTA, layout={"kind": "padded", "length": 2})
    with pytest.raises(SettingError, match=r"layout\.pad_token: .*Did you mean '<pad>'"):
        mill.run(layout={"kind": "padded", "length": 9, "pad_token": "<PAD>"})
    with pytest.raises(SettingError, match=r"input\.keep: 'input_ids'"):
        mill.run(input={"keep": ["input_ids"]})
    assert not mill.out.exists()
