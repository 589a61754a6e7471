"""The shared loop, on a model whose ids are plain to see and as awkward as a cache can get."""

import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from tokenmill.kernels.cache import HOLE, OUT_IS_FULL, CachedEncoder, encode_chunk
from tokenmill.kernels.chunks import boundaries
from tokenmill.kernels.jit import implementing
from tokenmill.kernels.machine import before_end, equal_to
from tokenmill.kernels.spans import TEXT, Spans

pytestmark = pytest.mark.kernels
GREEDY = 70_000


class AfterCommas(NamedTuple):
    unused: int = 0


class Spelling(NamedTuple):
    """Each byte gives so many of its id. A chunk that begins with `?` needs a large scratch."""

    ids: np.ndarray
    counts: np.ndarray


@implementing(boundaries, AfterCommas)
def _after_commas(cutter, data, at, end):
    return (equal_to(data, at, 44) << 1) & before_end(at, end)


@implementing(encode_chunk, Spelling)
def _spell(model, data, start, end, out, at, scratch):
    if data[start] == 63 and len(scratch.numbers) < GREEDY:
        return -GREEDY
    for place in range(start, end):
        for _ in range(model.counts[data[place]]):
            if at == len(out):
                return OUT_IS_FULL
            out[at] = model.ids[data[place]]
            at += 1
    return at


def spelling():
    ids = np.arange(256, dtype=np.int32)
    counts = np.ones(256, np.int64)
    ids[[ord("L"), ord("M"), ord("_")]] = 2**31 - 1, 2**23, HOLE
    counts[[ord(","), ord("x")]] = 0, 300
    return Spelling(ids, counts)


def spelled(text):
    model = spelling()
    ids = np.repeat(model.ids[list(text)], model.counts[list(text)])
    return ids[ids != HOLE].tolist()


def texts_of(rng, alphabet, count, most):
    return [bytes(rng.choices(alphabet, k=rng.randrange(most))) for _ in range(count)]


@pytest.mark.parametrize(
    "alphabet",
    [b",,\0\0\1\xff", b",aLM_", b",,,a", b"," + b"a" * 14 + b"b", b"," + b"a" * 250 + b"b", b",ab?", b",abcdefx"],
    ids=["padding", "wide ids", "dense", "long keys", "too long", "scratch", "many ids"],
)
def test_ids_are_the_model_s_whatever_the_cache_holds(alphabet):
    rng = random.Random(1)
    encoder = CachedEncoder(spelling(), AfterCommas())
    for count, most in [(5000, 4), (300, 100), (4, 30_000)] * 2:
        texts = texts_of(rng, alphabet, count, most)
        assert encoder.encode(Spans.of_bytes(texts)).to_arrow().to_pylist() == list(map(spelled, texts))
        assert encoder.encode_one(texts[0]) == spelled(texts[0])


def test_added_tokens_stand_in_their_places_among_many_spans():
    rng = random.Random(2)
    texts = texts_of(rng, b",ab", 9000, 6)
    added = [rng.choice([TEXT, 1000]) for _ in texts]
    spans = Spans.of_bytes(texts)._replace(ids=np.array(added, np.int32))
    expected = [spelled(text) if id_ == TEXT else [id_] for text, id_ in zip(texts, added, strict=True)]
    assert CachedEncoder(spelling(), AfterCommas()).encode(spans).to_arrow().to_pylist() == expected


@pytest.mark.parametrize("size, count", [(4, 900_000), (15, 400_000), (200, 50_000)])
def test_a_cache_that_runs_out_of_entries_ids_or_keys_begins_again(size, count):
    model = spelling()
    model.counts[128:] = size < 200
    words = np.random.default_rng(3).integers(128, 256, (count, size + 1), np.uint8)
    words[:, 0] = words[:, 0] | 64
    words[:, -1] = ord(",")
    model.counts[words[:, 0]] = 1
    text = words.tobytes() + words[-1000:].tobytes() + words[:1000].tobytes()
    data = np.frombuffer(text, np.uint8)
    ids = CachedEncoder(model, AfterCommas()).encode(Spans.of_bytes([text])).values
    assert np.array_equal(ids, data[model.counts[data] == 1])


def test_threads_share_an_encoder():
    encoder = CachedEncoder(spelling(), AfterCommas())
    texts = texts_of(random.Random(4), b",abcdefgh", 400, 5000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encoder.encode_one, texts)) == list(map(spelled, texts))
