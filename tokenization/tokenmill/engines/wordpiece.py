"""The compiled WordPiece engine, with BERT's normalizer and pre-tokenizer."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenmill.engines import Located, Unsupported
from tokenmill.engines.bert_normalizer import CLASS_SHIFT, END, MOST_STEPS_PER_BYTE, NOTHING, POINT, CharMap, char_map
from tokenmill.engines.definition import Definition
from tokenmill.engines.subword import SubwordEngine
from tokenmill.engines.unicode import class_table, members
from tokenmill.kernels import chunks
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, chunk_encoder
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import with_slack
from tokenmill.kernels.trie import NONE, ROOT, build_trie, longest_match, walk
from tokenmill.kernels.utf8 import read_char, write_char

_SPACE, _ALONE = 1, 2


class _WordPieceModel(NamedTuple):
    normalizer: CharMap
    classes: Bytes
    """Of normalized characters. Chinese ones stand alone, as the spaces that BERT puts around them would have it."""
    trie: Int32s
    prefix: Bytes
    unknown: int
    longest_word: int


class WordPiece(SubwordEngine):
    name = "compiled WordPiece"

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        match definition.steps("normalizer"), definition.steps("pre_tokenizer"):
            case [{"type": "BertNormalizer"} as options], [{"type": "BertPreTokenizer"}]:
                normalizer, chinese = char_map(options), members("bert_chinese") & bool(options["handle_chinese_chars"])
            case [], [{"type": "BertPreTokenizer"}]:
                normalizer, chinese = char_map(None), members("bert_chinese") & False
            case _:
                raise Unsupported
        super().__init__(definition, parse_special)
        model, alone = definition.model, members("bert_punctuation") | chinese
        self._prefix, longest = model["continuing_subword_prefix"], model["max_input_chars_per_word"]
        if type(longest) is not int or not 0 < longest <= 10_000:
            raise Unsupported
        prefix = self._prefix.encode()
        self._model = _WordPieceModel(
            normalizer,
            class_table({_SPACE: members("space"), _ALONE: alone}),
            build_trie(self._pieces),
            with_slack(prefix)[: len(prefix)],
            definition.model_ids[model["unk_token"]],
            longest,
        )
        sure = alone & (normalizer.places == 0)
        cutter = Cutter(chunks.AT_PUNCTUATION, class_table({chunks.SYMBOL: sure, chunks.LETTER: ~sure}))
        self._encoder, self._normalize, self._place = (
            CachedEncoder(self._model, cutter),
            normalizer.apply,
            self._in_words,
        )

    def _in_words(self, text: str, ids: list[int]) -> Iterator[Located]:
        kinds, end = [self._model.classes[ord(char)] for char in text] + [_SPACE], 0
        for id_ in ids:
            continues = end > 0 and not kinds[end - 1] and not kinds[end]
            start = next((at for at in range(end, len(text)) if kinds[at] != _SPACE), len(text))
            if id_ == self._model.unknown:
                end = start + 1 if kinds[start] else next(at for at in range(start, len(kinds)) if kinds[at])
            else:
                end = start + len(self._definition.tokens[id_] or "") - len(self._prefix) * continues
            end = min(end, len(text))
            yield Located(id_, start, end)


@chunk_encoder(_WordPieceModel)
def _encode_chunk(
    model: _WordPieceModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch
) -> int:
    """Gathers each word's steps in `scratch.numbers`, as far as a word may be long, and then matches it."""
    if at + MOST_STEPS_PER_BYTE * (end - start) > len(out):
        return OUT_IS_FULL
    word, steps = scratch.numbers, model.normalizer.steps
    length = fixed = place = 0
    is_alone = False
    while True:
        if place and get(steps, place) != END:
            step, place = get(steps, place), place + 1
        elif start < end:
            step, width = read_char(data, start)
            start, place = start + width, get(model.normalizer.places, step)
            if place:
                continue
        else:
            step = END
        if step == NOTHING:
            fixed = length
            continue
        kind = _SPACE if step == END else get(model.classes, step & POINT)
        if length and (kind or is_alone):
            at = _match_word(model, word, length, scratch.text, out, at)
            length = fixed = 0
        if step == END:
            return at
        is_alone = kind == _ALONE
        if kind != _SPACE and length <= model.longest_word:
            index = length
            while index > fixed and 0 < step >> CLASS_SHIFT < get(word, index - 1) >> CLASS_SHIFT:
                put(word, index, get(word, index - 1))
                index -= 1
            put(word, index, step)
            length += 1


@inlined
def _match_word(model: _WordPieceModel, word: Int64s, length: int, text: Bytes, out: Int32s, at: int) -> int:
    """Take the longest piece again and again. If ever none fits, the whole word is unknown."""
    size, first = 0, at
    for index in range(length):
        size = write_char(text, size, get(word, index) & POINT)
    node, done = ROOT if length <= model.longest_word else NONE, 0
    while done < size:
        id_, done = (NONE, size) if node == NONE else longest_match(model.trie, node, text, done, size)
        if id_ == NONE:
            out[first] = model.unknown
            return first + 1
        if at == first:
            node = walk(model.trie, ROOT, model.prefix, 0, len(model.prefix))
        out[at] = id_
        at += 1
    return at
