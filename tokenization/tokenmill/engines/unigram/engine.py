"""The compiled Unigram engine: normalize, cut at white space, and find each word's likeliest pieces."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines import Located, Unsupported, offsets
from tokenmill.engines.alignment import Range, Traced
from tokenmill.engines.definition import Definition
from tokenmill.engines.reference import Reference
from tokenmill.engines.subword import SubwordEngine
from tokenmill.engines.unicode import among, class_table, code_points, members
from tokenmill.engines.unigram.precompiled import NO_ROOM, Precompiled, normalize
from tokenmill.kernels import chunks
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, implementing, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans, strings
from tokenmill.kernels.trie import NONE, ROOT, step, value_at
from tokenmill.kernels.utf8 import read_char, write_char

MARKER = "▁"
"""Every word begins with it."""
_MARKER = ord(MARKER)
_MARKER_BYTES = len(MARKER.encode())
_WIDEST_CHAR = 4
# The classes of characters.
_IN_WORD, _SPACE, _OPENS_WORD = range(3)
_WORD = re.compile(r"[\S\x1c-\x1f]+")
"""Python takes those four control characters for white space, and the reference doesn't."""
_DISPUTED = re.compile(
    "[\u1acf-\u1add\u1ae0-\u1aeb\U00010efa\U00010efb\U00011a3a\U00011b60-\U00011b67"
    "\U0001e6e3\U0001e6e6\U0001e6ee\U0001e6ef\U0001e6f5]"
)

_UNKNOWN_PENALTY = 10.0
"""An unknown character scores this much less than the least likely piece, as in SentencePiece."""
# A piece on a path is one number: its start above its id.
_ID_BITS = 32
_ID = (1 << _ID_BITS) - 1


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
        self._normalizer = _read_normalizer(definition)
        model = definition.model
        unknown = model.get("unk_id")
        if type(unknown) is not int or not 0 <= unknown < len(model["vocab"]) or model.get("byte_fallback"):
            raise Unsupported
        super().__init__(definition, parse_special)
        scores = np.array([_as_the_reference_parses(score) for _, score in model["vocab"]], np.float64)
        self._unknown = unknown
        self._least_likely = int(scores.argmin())
        self._longest_piece = max(map(len, definition.model_ids))
        tables = _UnigramModel(
            normalizer=self._normalizer,
            classes=class_table({_SPACE: members("space"), _OPENS_WORD: among(MARKER)}),
            trie=self._trie_of_pieces(),
            scores=scores,
            unknown=unknown,
            unknown_score=scores.min() - _UNKNOWN_PENALTY,
        )
        cutter = Cutter(chunks.AT_SPACES, class_table({chunks.LETTER: ~members("space")}))
        self._encoder = CachedEncoder(tables, cutter)

    def reference_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The library takes seconds and most of a gigabyte to load XLM-R whole, so it gets only what these need."""
        narrowed = self._narrowed(texts)
        rows = Reference(narrowed, self._parse_special).encode(strings(texts)).to_arrow().to_pylist()
        our_ids = {id_: self._definition.ids[token] for token, id_ in narrowed.ids.items()}
        return [[our_ids[id_] for id_ in row] for row in rows]

    def is_disputed(self, text: str) -> bool:
        """`tokenizers` 0.22 ends graphemes otherwise at some recent marks. We follow 0.23."""
        return _DISPUTED.search(text) is not None

    def _narrowed(self, texts: Sequence[str]) -> Definition:
        """The tokenizer with only the pieces that occur in these texts, which gives them the same tokens."""
        definition = self._definition
        spans = self._added.cut(Spans.of(strings(texts)))
        words: set[str] = set()
        for index in range(len(spans.starts)):
            words.update(_WORD.findall(self._normalizer.apply(spans.text(index))))
        parts = {token.content for token in definition.added}
        for word in words:
            parts.update(_substrings(MARKER + word, self._longest_piece))
        occurring = [definition.model_ids[part] for part in parts if part in definition.model_ids]
        # The least likely piece sets the score of the unknown one.
        kept = sorted({self._unknown, self._least_likely, *occurring})
        pieces = [definition.model["vocab"][id_] for id_ in kept]
        model = definition.model | {"vocab": pieces, "unk_id": kept.index(self._unknown)}
        return Definition(json.dumps(definition.json | {"model": model, "post_processor": None}).encode())

    def _place(self, text: str, ids: list[int]) -> Iterator[Located]:
        marked = _marked(self._normalizer.trace(text))
        return offsets.traced_back(self._place_in_marked(marked.text, ids), marked)

    def _place_in_marked(self, text: str, ids: list[int]) -> Iterator[Located]:
        """The pieces spell out the text. An unknown one runs up to the next piece, or else to the end of its word."""
        pieces = [self._definition.tokens[id_] or "" for id_ in ids]
        start = 0
        word_end = 0
        for index, id_ in enumerate(ids):
            if start >= word_end:
                word_end = _find(text, MARKER, start + 1, len(text))
            if id_ != self._unknown:
                end = start + len(pieces[index])
            elif index + 1 < len(ids) and ids[index + 1] != self._unknown:
                end = _find(text, pieces[index + 1], start + 1, word_end)
            else:
                end = word_end
            end = min(end, len(text))
            yield Located(id_, start, end)
            start = end


def _read_normalizer(definition: Definition) -> Precompiled:
    """It must be followed by a split at white space, and a marker before each word."""
    match definition.steps("normalizer"), definition.steps("pre_tokenizer"):
        case (
            [{"type": "Precompiled", "precompiled_charsmap": str(rules)}],
            [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁", **options}],
        ):
            always_marks = options.get("prepend_scheme", "always") == "always" and options.get("add_prefix_space", True)
            if rules and always_marks and options.get("split", True):
                normalizer = Precompiled.read(rules)
                if _keeps_spaces(normalizer):
                    return normalizer
    raise Unsupported


def _keeps_spaces(normalizer: Precompiled) -> bool:
    """Chunks are cut before ASCII white space, which is only right if no rule can swallow it."""
    probes = ["\t", "\n", "\r", "\r\n"]
    probes += [" " + chr(point) for point in code_points("grapheme_extend")]
    probes += [chr(point) + " " for point in code_points("grapheme_prepend")]
    results = normalizer.apply("\0".join(probes)).split("\0")
    return all(set(result) & set(" \t\n\r") for result in results)


def _marked(normalized: Traced) -> Traced:
    """The words end to end, each with its marker. As in the reference, that comes from the word's first character."""
    parts = []
    origins: list[Range] = []
    for word in _WORD.finditer(normalized.text):
        if not word[0].startswith(MARKER):
            parts.append(MARKER)
            origins.append(normalized.origins[word.start()])
        parts.append(word[0])
        origins += normalized.origins[word.start() : word.end()]
    return Traced("".join(parts), origins)


def _find(text: str, part: str, start: int, end: int) -> int:
    """Like `str.find`, but gives `end` where there is no such part."""
    found = text.find(part, start, end)
    return end if found < 0 else found


def _substrings(word: str, longest: int) -> Iterator[str]:
    for start in range(len(word)):
        for end in range(start + 1, min(start + longest, len(word)) + 1):
            yield word[start:end]


def _as_the_reference_parses(score: float) -> float:
    """Its JSON parser rounds the digits to a float and then scales them, which is off by a bit for a quarter of
    all scores. Those bits decide between segmentations that tie."""
    digits, _, exponent = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    significand = int(whole + fraction)
    if power >= 0:
        return significand * 10.0**power
    return significand / float(10**-power)


@implementing(encode_chunk, _UnigramModel)
def _encode_chunk(
    model: _UnigramModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    """Normalizes into `scratch.text`, after room for the first word's marker, and then segments each word."""
    text = scratch.text
    size = normalize(model.normalizer, data, start, end, text, _MARKER_BYTES, len(text) - _WIDEST_CHAR)
    if size == NO_ROOM:
        return -max(end - start + 2 * model.normalizer.longest, len(text) + 1)
    start = _MARKER_BYTES
    while start < size:
        point, width = read_char(text, start)
        stop = min(start + width, size)
        if get(model.classes, point) != _SPACE:
            stop = _word_end(model.classes, text, stop, size)
            if point != _MARKER:
                start -= _MARKER_BYTES  # What lay before the word is done with.
                write_char(text, start, _MARKER)
            if at + stop - start > len(out):
                return OUT_IS_FULL
            _find_best_paths(model, start, stop, scratch)
            at = _write_best_path(model, start, stop, scratch, out, at)
        start = stop
    return at


@inlined
def _word_end(classes: Bytes, text: Bytes, at: int, end: int) -> int:
    while at < end:
        point, width = read_char(text, at)
        if get(classes, point) != _IN_WORD:
            break
        at = min(at + width, end)
    return at


@inlined
def _find_best_paths(model: _UnigramModel, start: int, end: int, scratch: Scratch) -> None:
    """Viterbi. The best path to byte i has its score in `scores[i]` and its last piece in `numbers[i]`."""
    text = scratch.text
    for index in range(start, end + 1):
        put(scratch.numbers, index, NONE)
    scratch.scores[start] = 0.0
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
                _propose(scratch, origin, index + 1, id_, model.scores[id_])
        if not char_is_a_piece:
            _propose(scratch, origin, next_char, model.unknown, model.unknown_score)
        origin = next_char


@inlined
def _write_best_path(model: _UnigramModel, start: int, end: int, scratch: Scratch, out: Int32s, at: int) -> int:
    """Follow the path back from its end, with unknown pieces in a row as one, and then turn the ids around."""
    count = 0
    while end > start:
        piece = get(scratch.numbers, end)
        id_ = piece & _ID
        end = piece >> _ID_BITS
        repeats_unknown = count > 0 and id_ == model.unknown and get(out, at + count - 1) == id_
        if not repeats_unknown:
            put(out, at + count, id_)
            count += 1
    for index in range(count // 2):
        front = at + index
        back = at + count - 1 - index
        out[front], out[back] = out[back], out[front]
    return at + count


@inlined
def _propose(scratch: Scratch, start: int, end: int, id_: int, score: float) -> None:
    total = score + scratch.scores[start]
    if get(scratch.numbers, end) == NONE or total > scratch.scores[end]:
        scratch.scores[end] = total
        put(scratch.numbers, end, (start << _ID_BITS) | id_)
