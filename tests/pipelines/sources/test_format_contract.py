"""What every input format promises about its blocks, and about how it uses the file that it is given."""

import gzip
import io
import json
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenmill.kernels.spans import SLACK
from tokenmill.storage import Stamp
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.sources.containers.contents import Contents
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import format_of
from tokenmill_beam.sources.formats import FileRange, ReadSpec, format_named

TEXTS = [f"text é {number}" for number in range(20_000)]
TABLE = pa.table({"text": TEXTS, "kind": pa.array(["a", "b"] * 10_000).dictionary_encode()})
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()
CSV = "".join(f"{text},a\n" for text in ["text", *TEXTS])


def parquet():
    sink = io.BytesIO()
    pq.write_table(TABLE, sink, row_group_size=3000)
    return sink.getvalue()


def arrow(new_writer):
    sink = io.BytesIO()
    with new_writer(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=3000)
    return sink.getvalue()


# By name: the content, and the settings that it needs.
FILES = {
    "a.jsonl": (LINES, {}),
    "a.jsonl.gz": (gzip.compress(LINES), {}),
    "a.jsonl.xz": (lzma.compress(LINES, preset=0), {}),
    "a.jsonl.zst": (pa.compress(LINES, "zstd", asbytes=True), {}),
    "a.json": (json.dumps([{"text": text} for text in TEXTS]).encode(), {}),
    "a.csv": (CSV.encode(), {}),
    "utf-16.csv": (CSV.encode("utf-16"), {"encoding": "utf-16"}),
    "lines.txt": ("\n".join(TEXTS).encode(), {}),
    "paragraphs.txt": ("\r\n\r\n".join(TEXTS).encode(), {"text_unit": "paragraph"}),
    "a.pgn": (b'[Event "a"]\n\n1. e4 *\n\n' * 3000, {}),
    "a.parquet": (parquet(), {}),
    "stream.arrow": (arrow(pa.ipc.new_stream), {}),
    "file.arrow": (arrow(pa.ipc.new_file), {}),
}


class WatchedFile(io.RawIOBase):
    """A file without a descriptor, which notes the position and size of each read."""

    def __init__(self, content):
        self._content = io.BytesIO(content)
        self.reads = []

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=io.SEEK_SET):
        return self._content.seek(offset, whence)

    def readinto(self, buffer):
        position = self._content.tell()
        size = self._content.readinto(buffer)
        self.reads.append((position, size))
        return size

    def fileno(self):
        raise AssertionError("a format must read only through the file object")


def spec_of(name):
    _, settings = FILES[name]
    return ReadSpec(InputSettings(path=name, **settings), {"text": pa.large_string()}, shard_size=30_000)


def read(name):
    """The file's blocks, and the reads that they took."""
    content, _ = FILES[name]
    file = WatchedFile(content)
    whole = FileRange(InputFile(name, Stamp(len(content), ""), format_of(name)), 0, len(content))
    spec = spec_of(name)
    contents = Contents(file, whole, spec.settings)
    return [block for one in contents for block in format_named(format_of(name)).read(*one, spec)], file.reads


def stored_and_loaded(block):
    if isinstance(block.content, np.ndarray):
        return block._replace(content=np.frombuffer(block.content.tobytes(), np.uint8))
    return block._replace(content=pa.ipc.read_record_batch(block.content.serialize(), block.content.schema))


@pytest.mark.parametrize("name", FILES)
def test_a_block_holds_bytes_with_zeroed_slack_or_a_record_batch(name):
    blocks, _ = read(name)
    assert len(blocks) > 1
    for block in blocks:
        if not isinstance(block.content, pa.RecordBatch):
            assert block.content.dtype == np.uint8
            assert block.content[block.size :].tobytes() == bytes(SLACK)


@pytest.mark.parametrize("name", FILES)
def test_a_block_can_be_parsed_after_it_is_stored_without_pickle(name):
    blocks, _ = read(name)
    texts = []
    for block in blocks:
        records = format_named(format_of(name)).parse(stored_and_loaded(block), spec_of(name))
        texts += records.columns["text"].to_pylist()
    assert texts == (["WPe2e4"] * 3000 if name == "a.pgn" else TEXTS)


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_in_the_same_order_every_time(name):
    _, first_reads = read(name)
    assert first_reads
    for _ in range(3):
        _, reads = read(name)
        assert reads == first_reads
