import numpy as np
import pyarrow as pa
import pytest

from tokenmill.kernels.arrays import list_array
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.store.shards import ShardOptions, parquet


def rows_of(count, length, first_id=0):
    ids = np.arange(first_id, first_id + count * length, dtype=np.int32)
    return pa.table({"input_ids": list_array(ids, np.arange(count + 1) * length)})


def batches_from(first_row, groups, folder):
    path = folder / "a.parquet"
    writer = parquet.create([str(path)], groups[0].schema, ShardOptions(SHARD_FORMATS["parquet"]))
    for group in groups:
        writer.write(group)
    writer.close()
    with path.open("rb") as file:
        return list(parquet.read([file], first_row, ShardOptions(SHARD_FORMATS["parquet"])))


@pytest.mark.parametrize("first_row", [0, 1, 4095, 4096, 9999, 10_000, 10_002, 10_003, 10_007, 10_008, 20_000])
def test_reading_may_begin_at_any_row(tmp_path, first_row):
    groups = [rows_of(10_000, 2), rows_of(3, 50, first_id=20_000), rows_of(5, 1, first_id=30_000)]
    found = [row for batch in batches_from(first_row, groups, tmp_path) for row in batch.to_pylist()]
    assert found == pa.concat_tables(groups).to_pylist()[first_row:]


def test_short_rows_are_decoded_by_the_thousand_and_very_long_rows_one_by_one(tmp_path):
    batches = batches_from(0, [rows_of(8192, 3), rows_of(3, 500_000)], tmp_path)
    assert [len(batch) for batch in batches] == [4096, 4096, 1, 1, 1]
