"""Only read a corpus, and write its known ids as Parquet, on two threads: floor.py CORPUS ARROW_OUTPUT OUT."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.store.shards import ShardOptions, parquet


def read(path):
    with open(path, "rb", buffering=0) as file:
        block = bytearray(1 << 22)
        while file.readinto(block):
            pass


def write(shard):
    batches = pa.ipc.open_stream(pa.memory_map(str(shard)))
    writer = parquet.create(
        [str(out / f"{shard.stem}.parquet")], batches.schema, ShardOptions(SHARD_FORMATS["parquet"])
    )
    for batch in batches:
        writer.write(pa.Table.from_batches([batch]))
    writer.close()


if __name__ == "__main__":
    corpus, ids, out = map(Path, sys.argv[1:])
    out.mkdir()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, corpus.iterdir()))
        list(pool.map(write, ids.glob("train/*.arrow")))
