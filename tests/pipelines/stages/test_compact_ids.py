import numpy as np
import pyarrow as pa
import pytest

from tokenmill_beam.records.compact_ids import compacted, expanded


@pytest.mark.kernels
@pytest.mark.parametrize(
    "choices", [[0, 7, 0xEFFF], [0xF000, 0xFFFF, 0x10000, 2**28 - 1], [5] * 20 + [128_000, 0xF000]]
)
def test_ids_come_back_from_any_rows_that_are_taken(choices):
    rng = np.random.default_rng(0)
    rows = [rng.choice(choices, size).tolist() for size in (3, 0, 1, 31, 32, 33, 70_000, 0)]
    stored = compacted(pa.array(rows, pa.list_(pa.int32()))[1:])
    assert expanded(stored[2:]).to_pylist() == rows[3:]
    assert expanded(stored.take([5, 0, 5, 2])).to_pylist() == [rows[6], rows[1], rows[6], rows[3]]
    assert expanded(stored.take(pa.array([], pa.int64()))).to_pylist() == []
    assert expanded(compacted(pa.array([], pa.list_(pa.int32())))).to_pylist() == []
