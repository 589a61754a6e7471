"""Texts as kernels see them: ranges of one UTF-8 buffer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import RecordError
from tokenmill.kernels.arrays import allocate, copy_ranges, offsets_of, one_array
from tokenmill.kernels.hashing import hash_bytes
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, kernel
from tokenmill.kernels.machine import WINDOW

SLACK = 2 * WINDOW
"""Spare bytes after the last span, so that kernels can read a whole window from any position."""

TEXT = -1
"""The id of a span that is not an added token."""

_BYTES_IN_A_PIECE = 1 << 20
_ASCII = re.compile(rb"[\0-\x7f]")


class Spans(NamedTuple):
    """A batch of documents, each cut into spans that are encoded apart."""

    data: Bytes
    starts: Int64s
    ends: Int64s
    ids: Int32s
    """The added token that each span stands for, or TEXT."""
    bounds: Int64s
    """The documents' first spans. Document i is the spans from `bounds[i]` up to `bounds[i + 1]`."""

    @classmethod
    def of(cls, texts: pa.Array | pa.ChunkedArray) -> Self:
        """One span for each value of a string or binary array. The bytes are copied only to add slack."""
        texts = one_array(texts)
        refuse_nulls(texts)
        texts = texts.cast(pa.large_binary())
        _, offset_buffer, data_buffer = texts.buffers()
        offsets = np.zeros(1, np.int64)
        if len(texts):
            offsets = np.frombuffer(offset_buffer, np.int64, texts.offset + len(texts) + 1)[texts.offset :].copy()
        data = np.frombuffer(data_buffer or b"", np.uint8)
        if offsets[0] < 0 or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("the Arrow array's offsets lie outside its data")
        if len(data) < offsets[-1] + SLACK:
            data = with_slack(data[offsets[0] : offsets[-1]])
            offsets = offsets - offsets[0]
        return cls.whole(data, offsets)

    @classmethod
    def of_bytes(cls, texts: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls.whole(with_slack(b"".join(texts)), offsets_of(lengths))

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls.of(strings([text]))

    @classmethod
    def whole(cls, data: Bytes, offsets: Int64s) -> Self:
        """Documents of one span each, from data that has its slack."""
        ids = np.full(len(offsets) - 1, TEXT, np.int32)
        return cls(data, offsets[:-1], offsets[1:], ids, np.arange(len(offsets)))

    @classmethod
    def loose(cls, data: Bytes, starts: Int64s, ends: Int64s) -> Self:
        """Spans that belong to no document."""
        return cls(data, starts, ends, np.empty(0, np.int32), np.zeros(1, np.int64))

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def text(self, index: int) -> str:
        return self.data[self.starts[index] : self.ends[index]].tobytes().decode()

    def rewritten(self, indices: Int64s, texts: Iterable[str]) -> Self:
        """The same spans, with new text in those at `indices`."""
        if not len(indices):
            return self
        new = self.of_bytes([text.encode() for text in texts])
        used = int(self.ends.max())
        data = np.concatenate((self.data[:used], new.data))
        starts = self.starts.copy()
        starts[indices] = new.starts + used
        ends = self.ends.copy()
        ends[indices] = new.ends + used
        return self._replace(data=data, starts=starts, ends=ends)

    def rewritten_in_pieces(self, indices: Int64s, rewrite: Callable[[str], str], growth: int) -> Self:
        """The spans as from `rewritten`, without ever holding a huge text as a Python string.

        `rewrite` must allow a cut before any character of ASCII, and make a text at most `growth` times as long.
        """
        if not len(indices):
            return self
        data = allocate(growth * self.size + SLACK, np.uint8)
        lengths = self.ends - self.starts
        starts = np.empty_like(lengths)
        others = np.delete(np.arange(len(lengths)), indices)
        places = offsets_of(lengths[others])
        starts[others] = places[:-1]
        copy_ranges(data, places[:-1], self.data, self.starts[others], lengths[others])
        at = int(places[-1])
        for index in indices.tolist():
            starts[index] = at
            for piece in _pieces(self.data[self.starts[index] : self.ends[index]]):
                new = np.frombuffer(rewrite(piece).encode(), np.uint8)
                data[at : at + len(new)] = new
                at += len(new)
            lengths[index] = at - starts[index]
        return self._replace(data=data[: at + SLACK], starts=starts, ends=starts + lengths)

    def lacking(self, byte: int) -> NDArray[np.bool_]:
        """Which spans begin with another byte."""
        return np.where(self.ends > self.starts, self.data[self.starts] != byte, False)

    def prefixed(self, byte: int, wanted: NDArray[np.bool_]) -> Self:
        """The same spans, with `byte` before the wanted ones."""
        lengths = self.ends - self.starts
        added = np.where(wanted, 1, 0)
        offsets = offsets_of(lengths + added)
        data = allocate(offsets[-1] + SLACK, np.uint8)
        data[offsets[:-1]] = byte
        copy_ranges(data, offsets[:-1] + added, self.data, self.starts, lengths)
        return self._replace(data=data, starts=offsets[:-1], ends=offsets[1:])

    def hashes(self) -> np.typing.NDArray[np.uint64]:
        hashes = np.empty(len(self.starts), np.int64)
        _hash_spans(self, hashes)
        return hashes.view(np.uint64)


def _pieces(text: Bytes) -> Iterator[str]:
    start = 0
    while start < len(text):
        cut = _ASCII.search(text.data, start + _BYTES_IN_A_PIECE)
        end = cut.start() if cut else len(text)
        yield text[start:end].tobytes().decode()
        start = end


def refuse_nulls(texts: pa.Array | pa.ChunkedArray) -> None:
    if texts.null_count:
        raise RecordError(texts.is_null().index(True).as_py(), "it is null")


def with_slack(content: bytes | memoryview | Bytes) -> Bytes:
    data = allocate(len(content) + SLACK, np.uint8)
    data[: len(content)] = np.frombuffer(content, np.uint8)
    data[len(content) :] = 0
    return data


def string_array(data: Bytes, offsets: Int64s) -> pa.Array:
    """Bytes as Arrow strings, unchecked and uncopied, with any slack kept for `Spans.of` to find."""
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def strings(texts: Iterable[str]) -> pa.Array:
    """Python strings as an Arrow array."""
    if isinstance(texts, str):
        raise TypeError("expected a list of texts, not one string")
    encoded = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise RecordError(index, f"it is {type(text).__name__}, not text")
        try:
            encoded.append(text.encode())
        except UnicodeEncodeError:
            raise RecordError(index, "it holds a lone surrogate, which is not valid Unicode") from None
    return strings_of_bytes(encoded)


def strings_of_bytes(texts: Sequence[bytes | pa.Buffer]) -> pa.Array:
    """UTF-8 as an Arrow array, unchecked."""
    return string_array(with_slack(b"".join(texts)), offsets_of([len(text) for text in texts]))


@kernel
def _hash_spans(spans: Spans, hashes: Int64s) -> None:
    for index in range(len(hashes)):
        hashes[index] = hash_bytes(spans.data, spans.starts[index], spans.ends[index])
