import random

import numpy as np
import pyarrow as pa
import pytest

from likeness import edited, jaccard, made_up, real_texts, words
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.duplicates.signatures import HASHES, MinHashSettings
from tokenmill_beam.cleaning.words import words_of
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.shapes.shape import OF_SHAPE
from tokenmill_beam.shapes.texts import Texts
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import Counters

pytestmark = pytest.mark.kernels
BITS = [*"aA zZ09_-.'\n\0éÉßẞﬁİΣςσЖж٣水がｶ火。、あカーกา\u0301\u00a0한글😀𝐀𠀀", "ss", "fi"]


def signatures(texts, similarity=0.8):
    batch = Batch(PartId(0), 0, True, pa.table({f"{OF_SHAPE}text": strings(texts)}), Counters(), Texts())
    return MinHashSettings(similarity).signatures(batch)


def test_two_words_have_one_hash_just_if_they_are_the_same_word():
    rng = random.Random(0)
    texts = ["".join(rng.choices(BITS, k=rng.randrange(12))) for _ in range(5000)] + ["a", "a b", "水水", "a水a"]
    found = words_of(strings(texts))
    expected = list(map(words, texts))
    assert np.diff(found.offsets).tolist() == list(map(len, expected))
    pairs = set(zip((word for text in expected for word in text), found.hashes.tolist(), strict=False))
    assert len(pairs) == len({word for word, _ in pairs}) == len({hash_ for _, hash_ in pairs})


def test_signatures_estimate_the_jaccard_index_as_independent_hashes_would():
    texts = real_texts(600)
    copies = [edited(text, 1 + index % 20, index) for index, text in enumerate(texts)]
    exact = np.array(list(map(jaccard, texts, copies)))
    estimated = (signatures(texts) == signatures(copies))[:, -HASHES:].mean(axis=1)
    deviations = (estimated - exact) / np.sqrt(np.maximum(exact * (1 - exact), 1e-3) / HASHES)
    assert abs(deviations.mean()) < 0.15
    assert deviations.std() < 1.15


def test_texts_of_one_run_share_no_key():
    """With 32 bits for a run, some of these would."""
    rng = random.Random(0)
    keys = MinHashSettings(0.8).keys(signatures([" ".join(made_up(rng, 5)) for _ in range(200_000)]))
    assert np.diff(np.sort(keys, axis=None)).all()


def test_the_hash_tells_texts_that_differ_in_one_byte_or_in_length():
    texts = list({"a" * size + end for size in range(20) for end in ("", "\0", "\0\0", "b")})
    hashes = signatures(texts * 2, None).view(np.int64)[:, :2]
    assert (hashes[: len(texts)] == hashes[len(texts) :]).all()
    assert len(np.unique(hashes)) == 2 * len(texts)
