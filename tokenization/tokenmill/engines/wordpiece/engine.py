"""The compiled WordPiece engine, with BERT's normalizer and pre-tokenizer."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from tokenmill.engines import Located, Places, Unsupported, offsets
from tokenmill.engines.definition import Definition
from tokenmill.engines.subword import SubwordEngine
from tokenmill.engines.unicode import class_table, members
from tokenmill.engines.wordpiece.normalizer import (
    CLASS_SHIFT,
    END,
    MOST_STEPS_PER_BYTE,
    NOTHING,
    POINT,
    CharMap,
    char_map,
)
from tokenmill.kernels import chunks
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, implementing, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import with_slack
from tokenmill.kernels.trie import NONE, ROOT, build_trie, longest_match, walk
from tokenmill.kernels.utf8 import read_char, write_char

# The classes of characters. One that stands alone is a word of its own.
_IN_WORD, _SPACE, _ALONE = range(3)
_OUTLINES = ("x", " ", " x ")
_LONGEST_WORD = 10_000
"""The characters of the longest word that fits in the usual scratch."""


class _WordPieceModel(NamedTuple):
    normalizer: CharMap
    classes: Bytes
    """The classes of normalized characters. Chinese ones stand alone, as BERT's spaces around them would have it."""
    trie: Int32s
    prefix: Bytes
    """What the pieces after a word's first begin with."""
    unknown: int
    longest_word: int


class WordPiece(SubwordEngine):
    name = "compiled WordPiece"

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        match definition.steps("normalizer"), definition.steps("pre_tokenizer"):
            case [{"type": "BertNormalizer"} as options], [{"type": "BertPreTokenizer"}]:
                normalizer = char_map(options)
                splits_chinese = options["handle_chinese_chars"]
            case [], [{"type": "BertPreTokenizer"}]:
                normalizer = char_map(None)
                splits_chinese = False
            case _:
                raise Unsupported("a normalizer or a pre-tokenizer that is not BERT's")
        super().__init__(definition, parse_special)
        model = definition.model
        longest_word = model["max_input_chars_per_word"]
        if type(longest_word) is not int or not 0 < longest_word <= _LONGEST_WORD:
            raise Unsupported("its limit on the length of words")
        alone = members("bert_punctuation")
        if splits_chinese:
            alone |= members("bert_chinese")
        self._prefix: str = model["continuing_subword_prefix"]
        prefix = self._prefix.encode()
        trie, unknown = definition.tables.get(f"{self.name} {parse_special}", self._index_pieces)
        self._model = _WordPieceModel(
            normalizer=normalizer,
            classes=class_table({_SPACE: members("space"), _ALONE: alone}),
            trie=trie,
            prefix=with_slack(prefix)[: len(prefix)],
            unknown=unknown,
            longest_word=longest_word,
        )
        # Chunks are cut before the text is normalized, so only beside characters that the normalizer leaves alone.
        sure = alone & (normalizer.places == 0)
        cutter = Cutter(chunks.AT_PUNCTUATION, class_table({chunks.SYMBOL: sure, chunks.LETTER: ~sure}))
        self._encoder = CachedEncoder(self._model, cutter)
        self._outlines = offsets.ByCharacter(self._outline)
        self._widths = offsets.ByCharacter(lambda char: chr(self._outline(char).count("x")))

    def is_disputed(self, text: str) -> bool:
        """Whether the text has recent punctuation at which `tokenizers` 1.x splits and 0.23 doesn't. We follow 0.23."""
        return any(self._model.classes[ord(char)] != _ALONE for char in regex.findall(r"\p{P}", text))

    def _index_pieces(self) -> tuple[Int32s, int]:
        """The trie of the pieces, and the unknown one's id."""
        pieces = self._definition.pieces(self._parse_special)
        trie = build_trie({piece.encode(): id_ for piece, id_ in pieces.items()})
        return trie, pieces[self._definition.model["unk_token"]]

    def _place(self, text: str, ids: list[int]) -> Iterator[Located]:
        return map(Located, *self._plain_places(ids, text, 0))

    def _plain_places(self, ids: list[int], text: str, spaces_before: int) -> Places:
        """Locate the tokens of each word, which is either one unknown token, or pieces that spell it out."""
        word_sizes = map(len, text.translate(self._outlines).split())
        tokens, unknown, prefix = self._definition.tokens, self._model.unknown, len(self._prefix)
        sizes = []
        left = 0
        for id_ in ids:
            size = len(tokens[id_] or "")
            if left:
                size -= prefix
            else:
                left = next(word_sizes)
                size = left if id_ == unknown else size
            sizes.append(size)
            left -= size
        return offsets.spelling_out(ids, sizes, offsets.origins_of(text.translate(self._widths)))

    def _outline(self, char: str) -> str:
        """What a character becomes, with an x for any but a space, and spaces around one that stands alone."""
        return "".join(_OUTLINES[self._model.classes[ord(one)]] for one in self._model.normalizer.apply(char))


@implementing(encode_chunk, _WordPieceModel)
def _encode_chunk(
    model: _WordPieceModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    """Gather each word's steps in `scratch.numbers`, as far as a word may be long, and then match it."""
    if at + MOST_STEPS_PER_BYTE * (end - start) > len(out):
        return OUT_IS_FULL
    word = scratch.numbers
    steps = model.normalizer.steps
    length = 0
    fixed = 0  # No mark may move before this place in the word.
    place = 0  # Of the next step of the character at hand, or 0 if it has none.
    is_alone = False
    while True:
        if place and get(steps, place) != END:
            step = get(steps, place)
            place += 1
        elif start < end:
            step, width = read_char(data, start)
            start += width
            place = get(model.normalizer.places, step)
            if place:
                continue
        else:
            step = END
        if step == NOTHING:
            fixed = length
            continue
        kind = _SPACE if step == END else get(model.classes, step & POINT)
        if length and (kind != _IN_WORD or is_alone):
            at = _match_word(model, word, length, scratch.text, out, at)
            length = 0
            fixed = 0
        if step == END:
            return at
        is_alone = kind == _ALONE
        if kind != _SPACE and length <= model.longest_word:
            _append_in_order(word, fixed, length, step)
            length += 1


@inlined
def _append_in_order(word: Int64s, fixed: int, length: int, step: int) -> None:
    """Add a step to a word. A mark goes before those of a higher combining class."""
    index = length
    while index > fixed and 0 < (step >> CLASS_SHIFT) < (get(word, index - 1) >> CLASS_SHIFT):
        put(word, index, get(word, index - 1))
        index -= 1
    put(word, index, step)


@inlined
def _match_word(model: _WordPieceModel, word: Int64s, length: int, text: Bytes, out: Int32s, at: int) -> int:
    """Take the longest piece again and again. If ever none fits, the whole word is unknown."""
    size = 0
    for index in range(length):
        size = write_char(text, size, get(word, index) & POINT)
    first = at
    node = ROOT if length <= model.longest_word else NONE
    done = 0
    while done < size:
        id_ = NONE
        if node != NONE:
            id_, done = longest_match(model.trie, node, text, done, size)
        if id_ == NONE:
            out[first] = model.unknown
            return first + 1
        if at == first:
            node = walk(model.trie, ROOT, model.prefix, 0, len(model.prefix))
        out[at] = id_
        at += 1
    return at
