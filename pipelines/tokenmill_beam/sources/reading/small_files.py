"""Reading many small files of lines as one block. One by one, each would take half a millisecond."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import xxhash

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.spans import with_slack
from tokenmill_beam.sources.containers import signatures
from tokenmill_beam.sources.containers.contents import naming
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import Block, FileRange, ReadSpec, format_named
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.reading.blocks import FileBlock, streamed
from tokenmill_beam.sources.reading.records import RecordBlock, parse_block
from tokenmill_beam.sources.tasks import InputTask

_FORMATS = ("jsonl", "text")
_FEWEST_FILES = 16
_LARGEST_FILE = 1 << 16
_FILES_IN_A_BLOCK = 256
_BETWEEN = b"\n\n"
"""The separator of joined files, which ends a line and a paragraph."""


class SmallFiles(NamedTuple):
    """Whole files of one format, and with the same values from their folders' names."""

    files: list[InputFile]
    contents: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.contents))

    def parse(self, spec: ReadSpec) -> list[RecordBlock]:
        """Parse the files as one. If any record is bad, each is parsed alone, so that its reason is the usual one."""
        with contextlib.suppress(TokenmillError):
            if not (joined := self._parse_joined(spec)).bad:
                return [joined]
        *others, last = (parse_block(read, spec) for read in self._one_by_one(spec))
        return [*(block._replace(size=0) for block in others), last._replace(size=self.size)]

    def _parse_joined(self, spec: ReadSpec) -> RecordBlock:
        first = self.files[0]
        contents = self.contents
        if first.format == "text":
            contents = [content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for content in contents]
        sizes = np.array(list(map(len, contents)))
        starts = offsets_of(sizes + len(_BETWEEN))
        lines = offsets_of([content.count(b"\n") + len(_BETWEEN) for content in contents])
        files = np.stack((starts[:-1], starts[:-1] + sizes, lines[:-1]), axis=1)
        block = Block(with_slack(_BETWEEN.join([*contents, b""])), int(starts[-1]), 1, int(lines[-1]), files=files)
        records = parse_block(FileBlock(FileRange.whole(first), block, self.size), spec, self.files)
        owners = (np.searchsorted(lines, records.numbers) - 1).astype(np.int32)
        origins = [Origin("line", 0, file.url, file.name) for file in self.files]
        return records._replace(numbers=records.numbers - lines[owners], origins=origins, owners=owners, size=self.size)

    def _one_by_one(self, spec: ReadSpec) -> Iterator[FileBlock]:
        for file, content in zip(self.files, self.contents, strict=True):
            whole = FileRange.whole(file)
            with naming(file.url):
                blocks = list(format_named(file.format).read(io.BytesIO(content), whole, spec.as_stored))
            yield from (FileBlock(whole, block, file.size // len(blocks)) for block in blocks)


def has_small_files(task: InputTask, spec: ReadSpec) -> bool:
    """Whether a task is many plain files of lines. Such a task has one part, as none of its files is compressed."""
    if len(task.ranges) < _FEWEST_FILES or task.limit is not None or spec.settings.encoding != "utf-8":
        return False
    return all(one.file.format in _FORMATS and not one.file.is_compressed for one in task.ranges)


def read_small_files(task: InputTask, spec: ReadSpec, reads: list[RangeRead]) -> Iterator[SmallFiles | FileBlock]:
    """Yield runs of small files. One that is large, or is not plainly what it seems, is left to the usual reader."""
    for start in range(0, len(task.ranges), _FILES_IN_A_BLOCK):
        files = [one.file for one in task.ranges[start : start + _FILES_IN_A_BLOCK]]
        contents = storage.fetch_each(_plain_content, files, files[0].url)
        runs = groupby(zip(files, contents, strict=True), lambda one: (one[0].format, one[0].partition, not one[1]))
        for (_, _, are_left), run in runs:
            own_files, own_contents = map(list, zip(*run, strict=True))
            if are_left:
                yield from streamed(map(FileRange.whole, own_files), spec, reads)
            else:
                reads += map(_read_of, own_files, own_contents)
                yield SmallFiles(own_files, own_contents)


def _plain_content(file: InputFile) -> bytes:
    """A file's bytes, or none if it is left to the usual reader."""
    if file.size > _LARGEST_FILE:
        return b""
    try:
        content = storage.read_range(file.url, 0, file.size)
    except OSError:
        return b""
    is_plain = not content.startswith(codecs.BOM_UTF8) and signatures.is_plain_text(content) and content.strip()
    return content if is_plain and not file.has_changed() else b""


def _read_of(file: InputFile, content: bytes) -> RangeRead:
    return RangeRead(file.name, 0, file.size, 0, ((0, file.size),), xxhash.xxh3_128_hexdigest(content))
