import random

import numpy as np
import pyarrow as pa

from tokenmill_beam.stages import exchange
from tokenmill_beam.stages.exchange import Exchange, rows_of
from tokenmill_beam.store.output import Folder


def test_every_row_reaches_its_partition_in_order_through_any_number_of_passes(tmp_path, monkeypatch):
    rng = random.Random(0)
    passes = set()
    for round_ in range(25):
        monkeypatch.setattr(exchange, "_MOST_SLICES", rng.randrange(2, 6))
        folder = Folder(str(tmp_path / str(round_)), str(tmp_path / "drafts"))
        moving = Exchange("rows", folder, rng.randrange(1, 30), rng.choice([1, 2, 9]), range(rng.randrange(1, 20)))
        passes.add(moving.passes)
        expected = [[] for _ in range(moving.partitions)]
        for writer in moving.writers:
            partitions = rng.choices(range(moving.partitions), k=rng.randrange(40))
            names = [f"{writer} {index}" for index in range(len(partitions))]
            table = pa.table({"name": pa.array(names, pa.string()).dictionary_encode()})
            moving.write(writer, rows_of(table), np.array(partitions, np.int64))
            for partition, name in zip(partitions, names, strict=True):
                expected[partition].append({"name": name})
        for pass_ in range(1, moving.passes):
            for number in range(moving.file_count(pass_)):
                moving.refine(pass_, number)
        assert [moving.read(partition).to_pylist() for partition in range(moving.partitions)] == expected
    assert passes >= {1, 2, 3}
