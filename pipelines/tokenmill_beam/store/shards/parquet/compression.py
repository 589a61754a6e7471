"""zstd, set up for Parquet pages of ids."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from zstandard import STRATEGY_FAST, ZstdCompressionParameters, ZstdCompressor

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes

FOR_IDS = ZstdCompressionParameters(strategy=STRATEGY_FAST, window_log=20, hash_log=11, min_match=7)
"""Level 1, with a table that fits the processor's nearest cache and a window that covers a page."""
FOR_BYTES = ZstdCompressionParameters(strategy=STRATEGY_FAST, window_log=20, hash_log=14, min_match=7)
"""A larger table, for indices of one byte as for characters, whose size depends far more on the matches found."""
_MOST_BYTES_IN_SMALL_PAGE = 1 << 15
_LEVEL_FOR_SMALL_PAGES = 6
"""A higher level, as a small page takes a fraction of a millisecond at any."""


class Compressed(NamedTuple):
    content: bytes | mmap.mmap
    plain_size: int

    @property
    def size(self) -> int:
        return len(self.content)


def compress(pieces: Iterable[Bytes], settings: ZstdCompressionParameters) -> Compressed:
    pieces = list(pieces)
    plain = np.concatenate(pieces, out=allocate(sum(map(len, pieces)), np.uint8))
    if len(plain) <= _MOST_BYTES_IN_SMALL_PAGE:
        compressor = ZstdCompressor(_LEVEL_FOR_SMALL_PAGES)
    else:
        compressor = ZstdCompressor(compression_params=settings)
    return Compressed(compressor.compress(plain.data), len(plain))


def compress_in_pieces(pieces: Iterable[Bytes], settings: ZstdCompressionParameters) -> Compressed:
    """Compress a very long row: slower, but without a second copy of it in memory."""
    stream = ZstdCompressor(compression_params=settings).compressobj()
    plain_size = 0
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(stream.compress(piece.data))
            plain_size += len(piece)
        file.write(stream.flush())
        file.flush()
        return Compressed(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), plain_size)
