"""Unigram as XLM-R and T5 have it: normalize, cut at white space, and find each word's likeliest pieces.

A word is normalized only when the cache lacks it, which is quicker than a pass over all the text.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenmill.engines import Located, Places, Unsupported, offsets
from tokenmill.engines.alignment import Range, Traced
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece.paths import Pieces, build_pieces, segment
from tokenmill.engines.sentencepiece.precompiled import NO_ROOM, Precompiled, normalize, short_clusters
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.engines.sentencepiece.spelling import Speller, with_spaces
from tokenmill.engines.subword import SubwordEngine
from tokenmill.engines.unicode import among, class_table, code_points, members
from tokenmill.kernels import chunks
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, implementing, inlined
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.utf8 import read_char, write_char

_MARKER = ord(MARKER)
_MARKER_BYTES = len(MARKER.encode())
_WIDEST_CHAR = 4
_NO_WIDTH = "\xff"
_NO_SIZE = -1
# The classes of characters.
_IN_WORD, _SPACE, _OPENS_WORD = range(3)
_WORD = re.compile(r"[\S\x1c-\x1f]+")
"""A word. Python takes those four control characters for white space, and the reference doesn't."""
_DISPUTED = re.compile(
    "[\u1acf-\u1add\u1ae0-\u1aeb\U00010efa\U00010efb\U00011a3a\U00011b60-\U00011b67"
    "\U0001e6e3\U0001e6e6\U0001e6ee\U0001e6ef\U0001e6f5]"
)


class _UnigramModel(NamedTuple):
    normalizer: Precompiled
    classes: Bytes
    pieces: Pieces


class Unigram(SubwordEngine):
    name = "compiled Unigram"
    _bytes_in_text = staticmethod(with_spaces)

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        self._normalizer = _read_normalizer(definition)
        super().__init__(definition, parse_special)
        self._pieces = definition.tables.get(
            f"{self.name} {parse_special}", lambda: build_pieces(definition, definition.pieces(parse_special))
        )
        self._speller = Speller(definition, self._pieces.byte_ids)
        classes = class_table({_SPACE: members("space"), _OPENS_WORD: among(MARKER)})
        tables = _UnigramModel(self._normalizer, classes, self._pieces)
        cutter = Cutter(chunks.AT_SPACES, class_table({chunks.LETTER: ~members("space")}))
        self._encoder = CachedEncoder(tables, cutter)
        self._widths = offsets.ByCharacter(self._width)
        self._sizes = functools.cache(self._size)

    def is_disputed(self, text: str) -> bool:
        """Whether the text has a recent mark at which `tokenizers` 0.22 ends graphemes otherwise. We follow 0.23."""
        return _DISPUTED.search(text) is not None

    def _as_modelled(self, spans: Spans) -> Spans:
        spans = self.prepared(spans)
        normalized = (self._normalizer.apply(spans.text(index)) for index in range(len(spans.starts)))
        return Spans.of_bytes([with_spaces(MARKER + word) for text in normalized for word in _WORD.findall(text)])

    def _place(self, text: str, ids: list[int]) -> Iterator[Located]:
        marked = _marked(self._normalizer.trace(text))
        return offsets.traced_back(self._speller.place(marked.text, ids), marked)

    def _plain_places(self, ids: list[int], text: str, spaces_before: int) -> Places | None:
        """Locate the tokens of a text whose characters are normalized one by one, unless any is unknown."""
        widths = text.translate(self._widths)
        sizes = list(map(self._sizes, ids))
        if _NO_WIDTH in widths or _NO_SIZE in sizes or (not text.isascii() and short_clusters().search(text)):
            return None
        return offsets.spelling_out(ids, sizes, offsets.origins_of(widths))

    def _width(self, char: str) -> str:
        """How many characters of words a character gives, as a code point."""
        in_words = "".join(_WORD.findall(self._normalizer.apply(char)))
        return _NO_WIDTH if MARKER in in_words else chr(min(len(in_words), ord(_NO_WIDTH)))

    def _size(self, id_: int) -> int:
        source = self._speller.source(id_)
        return len(source.decode().removeprefix(" ")) if source else _NO_SIZE


def _read_normalizer(definition: Definition) -> Precompiled:
    """Read the normalizer, which must be followed by a split at white space, and a marker before each word."""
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
    raise Unsupported("its normalizer or its pre-tokenizer")


def _keeps_spaces(normalizer: Precompiled) -> bool:
    """Whether no rule can swallow ASCII white space. Only then may chunks be cut before it."""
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


@implementing(encode_chunk, _UnigramModel)
def _encode_chunk(
    model: _UnigramModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    """Normalize into `scratch.text`, after room for the first word's marker, and then segment each word."""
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
            at = segment(model.pieces, text, start, stop, out, at, scratch)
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
