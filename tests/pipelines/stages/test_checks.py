"""The checks that every run makes on itself, each against a part that is made to go wrong."""

import numpy as np
import pytest

from reference import BERT, T5
from texts import PROSE, awkward
from tokenmill import DataError, load_tokenizer
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.kernels.spans import strings
from tokenmill.layouts import packing
from tokenmill_beam.encoding.spot_check import spot_check
from tokenmill_beam.store.shards.parquet import pages

LONG = "long " * 20_000


@pytest.mark.parametrize(
    ("text", "wrong"),
    [("short", slice(None)), (LONG, slice(1000, None)), (LONG, slice(-50, None)), (LONG, slice(500, -500, 40))],
    ids=["all", "past the start", "at the end", "in the middle"],
)
def test_the_spot_check_stops_an_engine_that_is_wrong(mill, monkeypatch, text, wrong):
    right = ByteLevelBpe.encode

    def encode(self, texts):
        ids = right(self, texts)
        ids.values[wrong] += 1
        return ids

    monkeypatch.setattr(ByteLevelBpe, "encode", encode)
    mill.write([text])
    with pytest.raises(DataError, match=r"a\.jsonl, line 1: .*different ids.*tokenizer\.engine: reference"):
        mill.run()
    manifest = mill.run(tokenizer={"path": mill.tokenizer, "engine": "reference"})
    assert (mill.ids(), manifest.tokenizer.engine[:10]) == (mill.expected([text]), "tokenizers")


@pytest.mark.parametrize("name", ["tiny", BERT, T5])
def test_the_spot_check_raises_no_false_alarm_wherever_it_cuts(name, tiny):
    tokenizer = load_tokenizer(tiny if name == "tiny" else name)
    for seed, text in enumerate([PROSE * 3, "1" * 5000, " " * 5000, "ab" * 3000, "".join(awkward(0, 400)), ""]):
        texts = strings([text])
        checked = spot_check(tokenizer, texts, tokenizer.engine.encode(texts), str(seed))
        assert checked >= min(len(text), 1000)


def test_a_packer_that_loses_tokens_is_found_out(mill, monkeypatch):
    monkeypatch.setattr(packing._Packer, "finish", lambda self: iter(()))
    mill.write(["zq" * 5])
    with pytest.raises(DataError, match=r"tokens went missing.* should hold 11, but hold 8"):
        mill.run(layout={"kind": "packed", "length": 4})


def test_a_shard_that_does_not_read_back_is_never_published(mill, monkeypatch):
    view = pages.view

    def with_other_ids(array, dtype):
        values = view(array, dtype)
        return values + np.int32(1) if len(values) == 6 else values

    monkeypatch.setattr(pages, "view", with_other_ids)
    mill.write(["zq" * 3])
    with pytest.raises(DataError, match=r"row 0 of \S+data-000000-00000\.parquet does not read back"):
        mill.run()
    assert not (mill.out / "train").exists()
