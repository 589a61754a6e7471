"""Texts as the hashes of their words.

A word is a run of letters and digits with their marks, case-folded and in one Unicode form. In a script without spaces,
each character is a word.
"""

import functools
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, put, times
from tokenmill.kernels.own_code import digest_of
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.table_cache import TableCache
from tokenmill.kernels.utf8 import CODE_POINTS, read_char

_IN_WORDS = r"[\p{L}\p{N}]+"
_WITHOUT_SPACES = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Line_Break=Complex_Context}\u30fc\uff70\uff9e\uff9f]+"
)
_SYMBOLS = r"(?V1)[[\p{S}\p{P}]--[\p{Quotation_Mark}\p{Terminal_Punctuation}…¿¡]]+"
_PAUSES = r"[.,:;!?]+"
_UNSEEN = "\xad\u200c\u200d\u2060\ufeff"
_WITH_OTHER_FORMS = r"(?V1)[[\p{L}\p{M}\p{N}]&&[\p{Changes_When_Casefolded}\P{Decomposition_Type=None}]]+"
_MOST_IN_A_FORM = 4
_SHORT_TEXT = 64
"""The number of words below which a text is short, so that one symbol may be all the difference."""

# What a character is to a word. An entry of the table above 0 is the code point that it folds to.
_SEPARATOR = 0
_ALONE = -1
_MARK = -2
_SYMBOL = -3
_PAUSE = -4
"""Punctuation that is a symbol only where no space follows, as in 2.5 and :)."""
_FIRST_EXPANSION = -5
"""The entry from which, downwards, characters are numbered that stand for others, as ß does for ss."""


class Words(NamedTuple):
    """The hashes of some texts' words. Text i has `hashes[offsets[i]:offsets[i + 1]]`."""

    hashes: Int64s
    offsets: Int64s


def words_of(texts: pa.Array | pa.ChunkedArray) -> Words:
    spans = Spans.of(texts)
    # The shortest words are a letter and a space.
    most = spans.size // 2 + len(texts)
    words = Words(allocate(most, np.int64), np.zeros(len(texts) + 1, np.int64))
    _cut(spans, *_tables(), words)
    return words


def symbols_of(texts: pa.Array | pa.ChunkedArray, words: Words) -> Int64s:
    """For each short text, a hash of its symbols. It is 0 for a long text, and for one without any."""
    hashes = np.zeros(len(texts), np.int64)
    _hash_symbols(Spans.of(texts), _tables()[0], words.offsets, hashes)
    return hashes


@inlined
def extended(run: int, word: int) -> int:
    """The hash of a run of words, with one more. The empty run has 0."""
    return times(run, GOLDEN) + word


@inlined
def hash_of_run(hashes: Int64s | Int32s, start: int, count: int) -> int:
    run = 0
    for index in range(start, start + count):
        run = extended(run, get(hashes, index))
    return run


@functools.cache
def _tables() -> tuple[Int32s, Int32s]:
    """What each character is to a word, and the code points of each expansion, with zeros after them."""
    points = np.arange(CODE_POINTS, dtype=np.int32)
    name = f"words {digest_of('tokenmill_beam')} {regex.__version__}"
    return TableCache(points.tobytes()).get(name, lambda: _tables_of(points))


def _tables_of(points: Int32s) -> tuple[Int32s, Int32s]:
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(CODE_POINTS, _SEPARATOR, np.int32)
    for run in _runs(_IN_WORDS, characters):
        table[run] = points[run]
    for run in _runs(_WITHOUT_SPACES, characters):
        table[run] = np.where(table[run] == _SEPARATOR, _SEPARATOR, _ALONE)
    for pattern, entry in ((r"\p{M}+", _MARK), (_SYMBOLS, _SYMBOL), (_PAUSES, _PAUSE)):
        for run in _runs(pattern, characters):
            table[run] = entry

    forms = {char: _form_of(char) for run in _runs(_WITH_OTHER_FORMS, characters) for char in characters[run]}
    entries = table.tolist()
    expansions: list[list[int]] = []
    for char, form in (forms | dict.fromkeys(_UNSEEN, "")).items():
        own = [entries[ord(part)] for part in form]
        if len(own) == 1 and own[0] > 0:
            table[ord(char)] = own[0]
        elif form != char and _is_within_one_word(own):
            table[ord(char)] = _FIRST_EXPANSION - len(expansions)
            expansions.append(list(map(ord, form.ljust(_MOST_IN_A_FORM, "\0"))))
    return table, np.array(expansions, np.int32)


def _form_of(char: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", char).casefold())


def _is_within_one_word(entries: list[int]) -> bool:
    if len(entries) > _MOST_IN_A_FORM:
        return False
    if entries[:1] == [_ALONE]:
        return all(entry == _MARK for entry in entries[1:])
    return all(entry > 0 or entry == _MARK for entry in entries)


def _runs(pattern: str, characters: str) -> Iterator[slice]:
    return (slice(*found.span()) for found in regex.finditer(pattern, characters))


@inlined
def _with_char(word: int, point: int) -> int:
    """A word's hash with one more character. It is rotated, so its high bits bear on the low ones of what follows."""
    return times(((word << 23) | ((word >> 41) & 0x7FFFFF)) ^ point, GOLDEN)


@inlined
def _ended(word: int, hashes: Int64s, count: int) -> int:
    """Store a word, if one has begun. Returns how many there are now."""
    if word:
        put(hashes, count, mix(word))
        count += 1
    return count


@inlined
def _take(entry: int, point: int, word: int, is_alone: bool, hashes: Int64s, count: int) -> tuple[int, bool, int]:
    """Go on with a character that stands for no others. Marks are added up, so that their order is of no account."""
    if entry == _MARK:
        return word + mix(point) if word else 0, is_alone, count
    if entry > 0 and not is_alone:
        return _with_char(word, entry), False, count
    count = _ended(word, hashes, count)
    if entry > 0:
        return _with_char(0, entry), False, count
    return _with_char(0, point) if entry == _ALONE else 0, entry == _ALONE, count


@kernel
def _cut(spans: Spans, table: Int32s, expansions: Int32s, words: Words) -> None:
    count = 0
    for text in range(len(spans.starts)):
        at = spans.starts[text]
        end = spans.ends[text]
        word = 0
        is_alone = False
        while at < end:
            point, width = read_char(spans.data, at)
            at += width
            entry = get(table, point)
            if entry > _FIRST_EXPANSION:
                word, is_alone, count = _take(entry, point, word, is_alone, words.hashes, count)
                continue
            for place in range(_MOST_IN_A_FORM):
                part = get(expansions[_FIRST_EXPANSION - entry], place)
                if part != 0:
                    word, is_alone, count = _take(get(table, part), part, word, is_alone, words.hashes, count)
        count = _ended(word, words.hashes, count)
        words.offsets[text + 1] = count


@kernel
def _hash_symbols(spans: Spans, table: Int32s, word_offsets: Int64s, hashes: Int64s) -> None:
    """Hash each short text's symbols, each with the letter or digit after it, so `-1 and 2` is not `1 and -2`."""
    for text in range(len(hashes)):
        if word_offsets[text + 1] - word_offsets[text] >= _SHORT_TEXT:
            continue
        at = spans.starts[text]
        symbols = pauses = 0
        follows_symbol = False
        while at < spans.ends[text]:
            point, width = read_char(spans.data, at)
            at += width
            entry = get(table, point)
            if entry == _PAUSE:
                pauses = _with_char(pauses, point)
                continue
            if entry == _SYMBOL:
                symbols = _with_char(symbols + pauses, point)
            elif entry > 0 and (pauses or follows_symbol):
                symbols = _with_char(symbols + pauses, entry)
            pauses = 0
            follows_symbol = entry == _SYMBOL
        hashes[text] = symbols
