"""The likeliest way to cut a word into a Unigram model's pieces."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines import Unsupported
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece.spelling import NO_ID, byte_ids
from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.jit import Bytes, Int32s, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.trie import NONE, ROOT, build_trie, look_up, step, value_at
from tokenmill.kernels.utf8 import read_char

_UNKNOWN_PENALTY = 10.0
"""How much less an unknown character scores than the least likely piece, as in SentencePiece."""
# A piece on a path is one number: its size above its id.
_ID_BITS = 32
_ID = (1 << _ID_BITS) - 1


class Pieces(NamedTuple):
    trie: Int32s
    scores: NDArray[np.float64]
    unknown: int
    unknown_score: float
    byte_ids: Int32s
    """The id that each byte falls back to. All are NO_ID without byte fallback."""


def build_pieces(definition: Definition, ids: Mapping[str, int]) -> Pieces:
    """Build a Unigram model's tables. `ids` are the pieces that can match, spelled as in the text."""
    entries = definition.whole["model"]["vocab"]
    unknown = definition.model.get("unk_id")
    if type(unknown) is not int or not 0 <= unknown < len(entries):
        raise Unsupported("a model without an unknown token")
    fallback = byte_ids(definition)
    if NO_ID in fallback and (fallback != NO_ID).any():
        raise Unsupported("a fallback to only some bytes")
    scores = np.array([_as_the_reference_parses(score) for _, score in entries], np.float64)
    trie = build_trie({piece.encode(): id_ for piece, id_ in ids.items()})
    return Pieces(trie, scores, unknown, scores.min() - _UNKNOWN_PENALTY, fallback)


def _as_the_reference_parses(score: float) -> float:
    """A score as the reference reads it.

    Its JSON parser rounds the digits to a float and then scales them, which is off by a bit for a quarter of all
    scores. Those bits decide between segmentations that tie.
    """
    digits, _, exponent = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    significand = int(whole + fraction)
    if power >= 0:
        return significand * 10.0**power
    return significand / float(10**-power)


@inlined
def segment(model: Pieces, text: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write the word's ids, and return where they end. It takes an id for each byte, and one more of the scratch."""
    _find_best_paths(model, text, start, end, scratch)
    stop = _write_backwards(model, text, start, end, out, at, scratch)
    for index in range((stop - at) // 2):
        front = at + index
        back = stop - 1 - index
        out[front], out[back] = out[back], out[front]
    return stop


@inlined
def _find_best_paths(model: Pieces, text: Bytes, start: int, end: int, scratch: Scratch) -> None:
    """Run Viterbi. The best path through i bytes has its score in `scores[i]` and its last piece in `numbers[i]`."""
    for index in range(end - start + 1):
        put(scratch.numbers, index, NONE)
    scratch.scores[0] = 0.0
    origin = start
    while origin < end:
        next_char = min(origin + read_char(text, origin)[1], end)
        char_is_a_piece = False
        node = ROOT
        for index in range(origin, end):
            node = step(model.trie, node, get(text, index))
            if node == NONE:
                break
            id_ = value_at(model.trie, node)
            if id_ != NONE:
                char_is_a_piece |= index + 1 == next_char
                _propose(scratch, origin - start, index + 1 - start, id_, model.scores[id_])
        if not char_is_a_piece:
            _propose(scratch, origin - start, next_char - start, model.unknown, model.unknown_score)
        origin = next_char


@inlined
def _propose(scratch: Scratch, start: int, end: int, id_: int, score: float) -> None:
    total = score + scratch.scores[start]
    if get(scratch.numbers, end) == NONE or total > scratch.scores[end]:
        scratch.scores[end] = total
        put(scratch.numbers, end, ((end - start) << _ID_BITS) | id_)


@inlined
def _write_backwards(model: Pieces, text: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Follow the best path back from its end. Unknown pieces in a row are one, or else fall back to their bytes."""
    while end > start:
        stop = end
        id_ = get(scratch.numbers, end - start) & _ID
        end -= get(scratch.numbers, end - start) >> _ID_BITS
        while id_ == model.unknown and end > start and get(scratch.numbers, end - start) & _ID == id_:
            end -= get(scratch.numbers, end - start) >> _ID_BITS
        if id_ == model.unknown and get(model.byte_ids, 0) != NO_ID and look_up(model.trie, text, end, stop) == NONE:
            for index in range(stop - 1, end - 1, -1):
                put(out, at, get(model.byte_ids, get(text, index)))
                at += 1
        else:
            put(out, at, id_)
            at += 1
    return at
