"""Plan 100,000 simulated files of 10 TB in all, and build the Dataflow graph: planning.py TOKENIZER SCRATCH.

The bucket is a stand-in whose listing costs nothing, so a real one adds 100 pages of 1,000 objects.
"""

import contextlib
import io
import json
import os
import random
import sys

import fsspec

FILES, TOTAL = 100_000, 10**13
SAMPLE = b'{"text": "A line of text."}\n' * 50


class SimulatedBucket(fsspec.AbstractFileSystem):
    protocol = "gs"

    def __init__(self, **options):
        super().__init__(**options)
        rng = random.Random(0)
        names = (f"bucket/corpus/{index // 1000:03}/part-{rng.getrandbits(64):016x}.jsonl" for index in range(FILES))
        self._files = {
            name: {"type": "file", "size": rng.randrange(1, 2 * TOTAL // FILES), "generation": rng.getrandbits(50)}
            for name in names
        }

    def info(self, path, **options):
        return self._files.get(path, {"type": "directory"})

    def find(self, path, **options):
        return self._files

    def open(self, path, *arguments, **options):
        return io.BytesIO(SAMPLE)


def main(tokenizer, scratch):
    os.environ |= {"NO_GCE_CHECK": "true", "GCE_METADATA_HOST": "127.0.0.1:9", "GCE_METADATA_IP": "127.0.0.1:9"}
    fsspec.register_implementation("gs", SimulatedBucket, clobber=True)
    import apache_beam as beam

    from tokenmill.errors import DryRun
    from tokenmill_beam.beam.workers import Machines
    from tokenmill_beam.driver.outcome import complete_job
    from tokenmill_beam.job.schema import Job
    from tokenmill_beam.steps.plan import prepare

    plan = prepare(Job(input={"path": "gs://bucket/corpus"}, tokenizer=tokenizer, output={"path": scratch}))
    figures = {"terabytes": plan.corpus.size / 1e12, "tasks": len(plan.corpus.tasks)}

    class Measuring:
        is_local = False

        def run(self, stage):
            pipeline = beam.Pipeline("apache_beam.runners.portability.fn_api_runner.FnApiRunner", argv=[])
            stage.build(pipeline, Machines(stage.pages))
            figures["graph_megabytes"] = pipeline.to_runner_api().ByteSize() / 1e6
            raise DryRun

    with contextlib.suppress(DryRun):
        complete_job(plan, Measuring, overwrite=True)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
