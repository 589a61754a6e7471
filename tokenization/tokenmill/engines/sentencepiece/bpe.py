"""SentencePiece BPE: merges that begin with characters. One that has no token falls back to its bytes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.engines import Unsupported
from tokenmill.engines.bpe.merging import finish_merging, merge_ids
from tokenmill.engines.bpe.table import ABSENT, MOST_IDS, Merges, build_merges
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece import cuts
from tokenmill.engines.sentencepiece.cuts import KindCutter, kinds_of, no_pairs
from tokenmill.engines.sentencepiece.engine import MarkedEngine
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.engines.sentencepiece.spelling import NO_ID, Speller, byte_ids
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk, finish_chunks
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, implementing, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.utf8 import CODE_POINTS, FIRST_TRAILING, read_char

_SPACE = ord(" ")
_PAIR_SLOTS = 1 << 18
_PAIR_FACTOR = 40503
"""The factor of a pair's hash: odd, and near the golden share of 2**16, so that the pairs of one script spread out."""
_UNUSED_BYTES = (0xC0, 0xC1, *range(0xF5, 0x100))
"""The bytes that no valid UTF-8 holds."""


class _CharBpeModel(NamedTuple):
    char_ids: Int32s
    joinable: Bytes
    """Whether a merge may join two characters, by their hash."""
    merges: Merges
    byte_ids: Int32s
    unknown: int
    """The unknown token's id, or NO_ID where every character has a token or falls back."""
    fuses_unknown: bool


class SentencePieceBpe(MarkedEngine):
    name = "compiled SentencePiece BPE"

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        for option in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
            if definition.model.get(option):
                raise Unsupported(f"its model's {option}")
        model, cutter = definition.tables.get(self.name, partial(_build, definition, self._marking.splits_words))
        self._encoder = CachedEncoder(model, cutter)
        self._speller = Speller(definition, model.byte_ids)


def _build(definition: Definition, splits_words: bool) -> tuple[_CharBpeModel, KindCutter]:
    ids = definition.model_ids
    merges = definition.merges()
    if max(len(definition.tokens), len(merges)) >= MOST_IDS or MARKER not in ids:
        raise Unsupported("its vocabulary")
    chars = [token for token in ids if len(token) == 1]
    char_ids = np.full(CODE_POINTS, NO_ID, np.int32)
    char_ids[list(map(ord, chars))] = [ids[char] for char in chars]
    char_ids[_SPACE] = ids[MARKER]
    fallback = byte_ids(definition)
    unknown = _unknown_id(definition, char_ids, fallback)
    if np.isin(merges[:, :2], [unknown, *fallback]).any():
        raise Unsupported("merges of bytes or of the unknown token")

    spelled = [(token or " ").replace(MARKER, " ") for token in definition.tokens]
    lefts = np.array([ord(token[-1]) for token in spelled])[merges[:, 0]]
    rights = np.array([ord(token[0]) for token in spelled])[merges[:, 1]]
    joinable = np.zeros(_PAIR_SLOTS, np.uint8)
    joinable[(lefts * _PAIR_FACTOR + rights) % _PAIR_SLOTS] = 1
    no_bytes = np.zeros(len(spelled), np.int64)
    model = _CharBpeModel(
        char_ids=char_ids,
        joinable=joinable,
        merges=build_merges(np.full(256, ABSENT, np.int32), merges, no_bytes, no_bytes),
        byte_ids=fallback,
        unknown=unknown,
        fuses_unknown=bool(definition.model.get("fuse_unk")),
    )
    return model, _cutter(lefts, rights, splits_words, has_unknown=unknown != NO_ID)


def _unknown_id(definition: Definition, char_ids: Int32s, fallback: Int32s) -> int:
    if (fallback == NO_ID).all():
        unknown = definition.model_ids.get(definition.model.get("unk_token", ""))
        if unknown is None:
            raise Unsupported("a model that drops unknown characters")
        return unknown
    # Gemma has no piece for the byte of a tab, and needs none.
    is_covered = fallback != NO_ID
    is_covered[:FIRST_TRAILING] |= char_ids[:FIRST_TRAILING] != NO_ID
    is_covered[list(_UNUSED_BYTES)] = True
    if not is_covered.all():
        raise Unsupported("a fallback to only some bytes")
    return NO_ID


def _cutter(lefts: Int64s, rights: Int64s, splits_words: bool, has_unknown: bool) -> KindCutter:
    """A cutter for where no merge joins. `lefts` and `rights` are the characters that each merge joins."""
    safe = ~no_pairs()
    safe[kinds_of(lefts), kinds_of(rights)] = False
    if has_unknown:
        # Unknown characters in a row become one token, whatever their kinds.
        safe[:, np.arange(cuts.KINDS) != cuts.SPACE] = False
    if splits_words:
        safe[:, cuts.SPACE] = True
    return KindCutter.of(safe)


@implementing(encode_chunk, _CharBpeModel)
def _encode_chunk(
    model: _CharBpeModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    """Merge each stretch of joinable characters apart, as no token spans two that aren't joinable."""
    if at + end - start > len(out):
        return OUT_IS_FULL
    first = at
    while start < end and at >= 0:
        size, start = _read_stretch(model, data, start, end, out, at)
        if size:
            at = merge_ids(model.merges, out, at, size, scratch)
            continue
        stop = min(start + read_char(data, start)[1], end)
        if model.unknown == NO_ID:
            for index in range(start, stop):
                put(out, at, get(model.byte_ids, get(data, index)))
                at += 1
        elif not (model.fuses_unknown and at > first and get(out, at - 1) == model.unknown):
            put(out, at, model.unknown)
            at += 1
        start = stop
    return at


@implementing(finish_chunks, _CharBpeModel)
def _finish_chunks(model: _CharBpeModel, out: Int32s, scratch: Scratch) -> None:
    finish_merging(model.merges, out, scratch)


@inlined
def _read_stretch(model: _CharBpeModel, data: Bytes, start: int, end: int, out: Int32s, at: int) -> tuple[int, int]:
    """Write the ids of joinable characters, up to any that has none. Returns how many, and where they end."""
    size = 0
    previous = 0
    while start < end:
        point, width = read_char(data, start)
        id_ = get(model.char_ids, point)
        if id_ == NO_ID or (size and not get(model.joinable, (previous * _PAIR_FACTOR + point) & (_PAIR_SLOTS - 1))):
            break
        put(out, at + size, id_)
        size += 1
        previous = point
        start += width
    return size, start
