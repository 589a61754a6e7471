"""Launch a job of a million simulated files and 100,000 shards, without its workers: planning.py TOKENIZER SCRATCH.

The bucket is a stand-in whose listing costs nothing, so a real one adds 1,000 pages of 1,000 objects. The Dataflow
graph is built, and then each task gets a tiny shard and the checkpoint of a full one.
"""

import io
import json
import os
import random
import resource
import sys
import time
from collections import Counter

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage

FILES, TOTAL, SHARD_SIZE = 10**6, 10**13, 105 * 10**6
LINE = b'{"text": "A line of text."}\n'


class SimulatedBucket(fsspec.AbstractFileSystem):
    protocol = "gs"

    def info(self, path, **options):
        if path.endswith("bucket/corpus"):
            return {"type": "directory"}
        if not path.endswith(".jsonl"):
            raise FileNotFoundError(path)
        number = int(path.removesuffix(".jsonl").rpartition("-")[2], 16)
        return {"type": "file", "size": 1 + number % (2 * TOTAL // FILES), "generation": number >> 14}

    def find(self, path, **options):
        rng = random.Random(0)
        names = (f"bucket/corpus/{index // 1000:03}/part-{rng.getrandbits(64):016x}.jsonl" for index in range(FILES))
        return {name: self.info(name) for name in names}

    def cat_file(self, path, start, end, **options):
        lines = LINE * ((end - start) // len(LINE) + 2)
        return lines[start % len(LINE) :][: end - start]


def write_checkpoints(tasks, book):
    from tokenmill_beam.sources.digests import RangeRead
    from tokenmill_beam.sources.tasks import PartId
    from tokenmill_beam.store.checkpoints import Checkpoint
    from tokenmill_beam.store.counters import Counters
    from tokenmill_beam.store.files import Shard

    content = io.BytesIO()
    pq.write_table(pa.table({"input_ids": pa.array([[1]], pa.list_(pa.int32()))}), content)
    histograms = {
        "lengths": Counter(dict.fromkeys(range(60), 1000)),
        "commonest": Counter(dict.fromkeys(range(150), 1000)),
    }
    for task in tasks:
        part = PartId(task.number)
        stored = book.products.store(f"train/data-{part.name}.parquet", content.getvalue())
        reads = [
            RangeRead(file.name, start, end, 9000, ((0, 512), (start, end)), f"{random.getrandbits(128):032x}")
            for file, start, end in task.ranges
        ]
        counters = Counters(documents=1, written=1, encoded=1, reads=reads, **histograms)
        book.write(
            Checkpoint(part=part, counters=counters, shards=(Shard(**dict(stored), split="train", rows=1, tokens=1),))
        )


def main(tokenizer, scratch):
    os.environ |= {"NO_GCE_CHECK": "true", "GCE_METADATA_HOST": "127.0.0.1:9", "GCE_METADATA_IP": "127.0.0.1:9"}
    storage._file_system_class = lambda protocol: SimulatedBucket
    import apache_beam as beam

    from tokenmill_beam.beam.stages import chain, start
    from tokenmill_beam.driver.outcome import complete_job
    from tokenmill_beam.driver.runner import Runner
    from tokenmill_beam.job.schema import Job, tokenizer_of
    from tokenmill_beam.planning.plan import prepare

    figures = {}
    times = [time.perf_counter()]

    def note(name):
        times.append(time.perf_counter())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        figures[name] = f"{times[-1] - times[-2]:.0f} s, {peak:.2f} GB so far"

    class Simulated(Runner):
        def run(self, backlog, later):
            pipeline = beam.Pipeline("apache_beam.runners.portability.fn_api_runner.FnApiRunner", argv=[])
            chain(start(pipeline), [backlog.stage, *later])
            figures["graph"] = f"{pipeline.to_runner_api().ByteSize() / 1e3:.0f} kB"
            note("planning")
            write_checkpoints(plan.corpus.tasks, backlog.stage.checkpoints)
            times.append(time.perf_counter())

    output = {"path": scratch, "shard_size": SHARD_SIZE}
    job = Job(input={"path": "gs://bucket/corpus"}, tokenizer=tokenizer, output=output)
    plan = prepare(job, tokenizer_of(job))
    figures["shards"] = len(complete_job(plan, Simulated, overwrite=True).manifest.shards)
    note("finishing")
    assert complete_job(plan, Simulated, overwrite=False).was_complete
    note("finding it complete")
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
