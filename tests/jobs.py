"""Writing, running and reading back jobs in a test's folder."""

import hashlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from reference import reference_ids
from tokenmill import load_tokenizer
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.shapes.choice import request_for
from tokenmill_beam.shapes.texts import Texts
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.reading.parts import cut_parts
from tokenmill_run import run_job
from tokenmill_run.cli.commands import app

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "tokenmill_run"]


def jsonl(records):
    return "".join(json.dumps({"text": one} if isinstance(one, str) else one) + "\n" for one in records).encode()


def read_table(folder, split="train"):
    shards = json.loads((folder / "manifest.json").read_text())["shards"]
    paths = [folder / shard["path"] for shard in shards if shard["split"] == split]
    return pa.concat_tables(
        pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_stream(path).read_all() for path in paths
    )


def hashes(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def times(folder):
    """When each file was last written, which tells a file that was left alone from one that was made again."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def written_since(before, folder):
    return {name for name, now in times(folder).items() if before.get(name) != now}


def edit_unseen(path, old, new):
    """Change a file, and keep its size and its modification time."""
    status, content = path.stat(), path.read_bytes()
    assert len(old) == len(new)
    assert old in content
    path.write_bytes(content.replace(old, new, 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def call(*arguments, status=0, **options):
    """A command, in this process. Gives what it printed, or with --json what that means."""
    with mock.patch("tokenmill_run.cli.commands.set_up_logging"):
        result = CliRunner().invoke(app, list(map(str, arguments)), **options)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments and result.stdout else result.output


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def clean_run(mill, **sections):
    """The files of the same job, run undisturbed on one local worker."""
    mill.run(**sections | {"output": sections.get("output", {}) | {"path": "clean"}, "runner": {"workers": 1}})
    return hashes(mill.folder / "clean")


def start_and_wait(mill, job, pattern):
    """A run in another process, which has just written its third file of a pattern."""
    process = subprocess.Popen([*COMMAND, "run", job], stderr=subprocess.PIPE, text=True)
    while len(list(mill.out.glob(pattern))) < 3:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


class Mill:
    """A job on `corpus/` into `out/` with the tiny tokenizer. Keywords replace or extend its sections."""

    def __init__(self, folder, tokenizer):
        self.folder, self.tokenizer = folder, tokenizer
        self.corpus, self.out = folder / "corpus", folder / "out"

    def write(self, content, name="a.jsonl"):
        path = self.corpus / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else jsonl(content))
        return path

    def job(self, tokenizer=None, **sections):
        job = {"input": {"path": "corpus"}, "output": {"path": "out"}}
        job = sections | {name: own | sections.get(name, {}) for name, own in job.items()}
        path = self.folder / "job.yaml"
        path.write_text(json.dumps(job | {"tokenizer": tokenizer or str(self.tokenizer)}, default=str, indent=1))
        return path

    def run(self, overwrite=False, append=False, **sections):
        return run_job(self.job(**sections), overwrite=overwrite, append=append).manifest

    def texts(self, split="train"):
        return load_tokenizer(self.tokenizer).decode_batch(self.ids(split))

    def rows(self, split="train"):
        return read_table(self.out, split).to_pylist()

    def ids(self, split="train"):
        return read_table(self.out, split)["input_ids"].to_pylist()

    def expected(self, texts):
        return reference_ids(self.tokenizer, texts)

    def removed(self):
        return pq.read_table(self.out / "removed.parquet").to_pylist()

    def rejected(self):
        return [json.loads(line) for line in (self.out / "rejected.jsonl").read_text().splitlines()]


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(table), sink, **options)
    return sink.getvalue()


def planned(shard_size=None, **keys):
    """The corpus of single texts that some keys of `input` name."""
    return plan_corpus({"": request_for(Texts, InputSettings(**keys))}, shard_size)


def parts_of(corpus):
    """The batches of each part."""
    maker = DocumentMaker.of(corpus.sources[0], Texts(), corpus.kept_columns)
    return [list(maker.batches(part)) for task in corpus.tasks for part in cut_parts(task, maker.spec)]
