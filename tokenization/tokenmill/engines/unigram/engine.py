"""The compiled Unigram engine: normalize, cut at white space, and find each word's likeliest pieces."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines import Located, Unsupported, offsets
from tokenmill.engines.definition import Definition
from tokenmill.engines.subword import SubwordEngine
from tokenmill.engines.unicode import among, class_table, members
from tokenmill.engines.unigram.precompiled import Precompiled, normalize
from tokenmill.kernels import chunks
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, chunk_encoder
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans, strings
from tokenmill.kernels.trie import NONE, ROOT, build_trie, step, value_at
from tokenmill.kernels.utf8 import read_char, write_char

MARKER = "▁"
_MARKER, _MARKER_BYTES = ord(MARKER), len(MARKER.encode())
_SPACE, _OPENS_WORD = 1, 2
_WORD = re.compile(r"[\S\x1c-\x1f]+")
_UNKNOWN_PENALTY = 10.0
_LOW = (1 << 32) - 1


class _UnigramModel(NamedTuple):
    normalizer: Precompiled
    classes: Bytes
    trie: Int32s
    scores: NDArray[np.float64]
    unknown: int
    unknown_score: float


class Unigram(SubwordEngine):
    name = "compiled Unigram"

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        model, unknown = definition.model, definition.model.get("unk_id")
        match definition.steps("normalizer"), definition.steps("pre_tokenizer"):
            case [{"type": "Precompiled", "precompiled_charsmap": str(rules)}], [
                {"type": "WhitespaceSplit"},
                {"type": "Metaspace", "replacement": "▁", **options},
            ] if rules and options.get("prepend_scheme", "always") == "always":
                normalizer = Precompiled.read(rules)
            case _:
                raise Unsupported
        is_usual = (
            options.get("add_prefix_space", True) and options.get("split", True) and not model.get("byte_fallback")
        )
        if not (is_usual and type(unknown) is int and 0 <= unknown < len(model["vocab"]) and _keeps_spaces(normalizer)):
            raise Unsupported
        super().__init__(definition, parse_special)
        scores = np.array([_as_the_reference_parses(score) for _, score in model["vocab"]], np.float64)
        self._least_likely, self._longest_piece = int(scores.argmin()), max(map(len, definition.model_ids))
        classes = class_table({_SPACE: members("space"), _OPENS_WORD: among(MARKER)})
        tables = _UnigramModel(
            normalizer, classes, build_trie(self._pieces), scores, unknown, scores.min() - _UNKNOWN_PENALTY
        )
        cutter = Cutter(chunks.AT_SPACES, class_table({chunks.LETTER: ~members("space")}))
        self._encoder, self._normalize, self._place = (
            CachedEncoder(tables, cutter),
            normalizer.apply,
            self._by_spelling,
        )

    def narrowed(self, texts: Sequence[str]) -> Definition:
        """The tokenizer with only the pieces that occur in these texts, which gives them the same tokens.

        The library takes seconds and most of a gigabyte to load XLM-R whole.
        """
        definition, longest = self._definition, self._longest_piece
        spans = self._added.cut(Spans.of(strings(texts)))
        normalized = (self._normalize(spans.text(index)) for index in range(len(spans.starts)))
        words = {MARKER + word for text in normalized for word in _WORD.findall(text)}
        parts = {
            word[start : start + size]
            for word in words
            for start in range(len(word))
            for size in range(1, min(longest, len(word) - start) + 1)
        }
        parts |= {token.content for token in definition.added}
        unknown = definition.model["unk_id"]
        kept = sorted({unknown, self._least_likely, *(definition.model_ids.get(part, unknown) for part in parts)})
        model = definition.model | {
            "vocab": [definition.model["vocab"][id_] for id_ in kept],
            "unk_id": kept.index(unknown),
        }
        return Definition(json.dumps(definition.json | {"model": model, "post_processor": None}).encode())

    def _by_spelling(self, text: str, ids: list[int]) -> Iterator[Located]:
        def spell(id_: int) -> bytes | None:
            piece = self._definition.tokens[id_] or ""
            return None if id_ == self._definition.model["unk_id"] else piece.replace(MARKER, "").encode()

        return offsets.by_spelling(text.replace(MARKER, " "), ids, spell)


def _keeps_spaces(normalizer: Precompiled) -> bool:
    """Chunks are cut before ASCII white space, which is only right if no rule can swallow it."""
    attaching, prepending = (
        map(chr, np.flatnonzero(members(f"grapheme_{name}")).tolist()) for name in ("extend", "prepend")
    )
    probes = [*(f" {char}" for char in attaching), *(f"{char} " for char in prepending), "\t", "\n", "\r", "\r\n"]
    return all(set(part) & set(" \t\n\r") for part in normalizer.apply("\0".join(probes)).split("\0"))


def _as_the_reference_parses(score: float) -> float:
    """Its JSON parser rounds the digits to a float and then scales them, which is off by a bit for a quarter of
    all scores. Those bits decide between segmentations that tie."""
    digits, _, exponent = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    return int(whole + fraction) * 10.0**power if power >= 0 else int(whole + fraction) / float(10**-power)


@chunk_encoder(_UnigramModel)
def _encode_chunk(
    model: _UnigramModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    text = scratch.text
    size = normalize(model.normalizer, data, start, end, text, _MARKER_BYTES, len(text) - 4)
    if size < 0:
        return -max(end - start + 2 * model.normalizer.longest, len(text) + 1)
    start = _MARKER_BYTES
    while start < size:
        point, width = read_char(text, start)
        stop = min(start + width, size)
        if get(model.classes, point) != _SPACE:
            while stop < size and not get(model.classes, read_char(text, stop)[0]):
                stop = min(stop + read_char(text, stop)[1], size)
            if point != _MARKER:
                start -= _MARKER_BYTES  # What lay before the word is done with.
                write_char(text, start, _MARKER)
            if at + stop - start > len(out):
                return OUT_IS_FULL
            at = _segment(model, start, stop, scratch, out, at)
        start = stop
    return at


@inlined
def _segment(model: _UnigramModel, start: int, end: int, scratch: Scratch, out: Int32s, at: int) -> int:
    """Viterbi. `last[i]` is the start and the id of the last piece on the best path to byte i."""
    text, best, last = scratch.text, scratch.scores, scratch.numbers
    for index in range(start, end + 1):
        put(last, index, NONE)
    best[start] = 0.0
    origin = start
    while origin < end:
        next_char, node, has_char = min(origin + read_char(text, origin)[1], end), ROOT, False
        for index in range(origin, end):
            node = step(model.trie, node, get(text, index))
            if node == NONE:
                break
            id_ = value_at(model.trie, node)
            if id_ != NONE:
                has_char |= index + 1 == next_char
                _propose(scratch, origin, index + 1, id_, model.scores[id_])
        if not has_char:
            _propose(scratch, origin, next_char, model.unknown, model.unknown_score)
        origin = next_char
    count = 0
    while end > start:
        id_, end = get(last, end) & _LOW, get(last, end) >> 32
        if not (count and id_ == model.unknown and get(out, at + count - 1) == id_):
            put(out, at + count, id_)
            count += 1
    for index in range(count // 2):
        out[at + index], out[at + count - 1 - index] = out[at + count - 1 - index], out[at + index]
    return at + count


@inlined
def _propose(scratch: Scratch, start: int, end: int, id_: int, score: float) -> None:
    total = score + scratch.scores[start]
    if get(scratch.numbers, end) == NONE or total > scratch.scores[end]:
        scratch.scores[end] = total
        put(scratch.numbers, end, start << 32 | id_)
