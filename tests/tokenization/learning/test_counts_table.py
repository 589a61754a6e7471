"""The table of counts, as it grows."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN, Counts

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("longest", [1, 200], ids=["strings fill it", "bytes fill it"])
def test_counts_are_those_of_a_counter(longest):
    rng = random.Random(longest)
    words = [f"{number:x}" + "-" * rng.randrange(longest) for number in range(40_000)]
    batches = [rng.choices(words, k=30_000), ["x" * 10**7], rng.choices(words, k=60_000)]
    counts = Counts()
    for batch in batches:
        counts.add(Spans.of(pa.array(batch, pa.large_string())))
    table = counts.to_table()
    expected = Counter(word for batch in batches for word in batch)
    assert list(zip(table[TOKEN].to_pylist(), table[COUNT].to_pylist(), strict=True)) == list(expected.items())
