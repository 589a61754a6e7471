"""The compiled chess engine."""

import json
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokenmill.chess.notation import IDS, SPECIAL, TOKENS, write_moves
from tokenmill.engines import Located, offsets
from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.definition import check_ids
from tokenmill.engines.unicode import class_table, members
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import TEXT, Spans, strings
from tokenmill.kernels.utf8 import skip_run
from tokenmill.loading import files
from tokenmill.loading import loader as loading
from tokenmill.shapes.template import FIRST, SECOND, Slot, Template
from tokenmill.tokenizer import Roles, SpecialText, Tokenizer, TokenizerSpec

VOCABULARY = "vocab.json"
_SPACE, _SOLID = 1, 2
_UNKNOWN, _WHITE, _BLACK, _A1, _TO, _TAKES, _CHECK, _MATE, _QUEEN, _SHORT = (
    IDS[token] for token in ("[UNK]", "W", "B", "a1", "->", "x", "+", "+*", "=Q", "O-O")
)
_OPEN, _CLOSE, _EQUALS, _DASH, _LOWER_O, _LOWER_W, _LOWER_B, _FILE_A, _RANK_1 = b"()=-owba1"
_PIECES = np.array([IDS[char] if char in "PNBRQK" else 0 for char in map(chr, range(256))])
# What a suffix says, a bit for each character. The promotions are in the order of their ids.
_MARKS = np.array([1 << "QRBNxE+*oO".find(char) + 1 >> 1 for char in map(chr, range(256))])
_PROMOTIONS, _CAPTURES, _PLUS, _STAR = 0b1111, 0b11 << 4, 1 << 6, 1 << 7
_PLACES = {"x": "[xE]", "+": r"\+", "+*": r"\+?\*\+?", "->": "", "O-O": "[Oo]-[Oo]", "O-O-O": "[Oo]-[Oo]-[Oo]"}


class ChessEngine:
    name, holds_gil = "compiled chess", False

    def __init__(self, ids: dict[str, int], added: Sequence[AddedToken], source: TokenizerSpec) -> None:
        self._ids, self._tokens = ids, {id_: token for token, id_ in ids.items()}
        self._renumbered = np.array([ids[token] if token else 0 for token in TOKENS], np.int32)
        self._added = Matcher(added, source.special_text == "parse")
        self._unwraps = source.special_text == "parse" and source.add_special_tokens
        self._classes = class_table({_SPACE: members("space"), _SOLID: ~members("space")})

    def encode(self, texts: pa.Array) -> Ragged:
        spans = self._added.cut(Spans.of(texts))
        out, ends = allocate(spans.size, np.int32), np.zeros(len(spans.starts) + 1, np.int64)
        _encode(self._classes, self._renumbered, spans, out, ends)
        ids = Ragged(out[: ends[-1]], ends[spans.bounds])
        return self._unwrapped(ids) if self._unwraps else ids

    def decode(self, ids: Sequence[int]) -> str:
        return write_moves(self._tokens[id_] for id_ in ids if id_ in self._tokens)

    def locate(self, text: str) -> list[Located]:
        found = offsets.around_added(text, self._added, self._locate_moves)
        if self._unwraps:
            found = found[found != [] and found[0].id == self._ids["[BOS]"] :]
            found = found[:-1] if found and found[-1].id == self._ids["[EOS]"] else found
        return found

    def _locate_moves(self, text: str) -> Iterator[Located]:
        words = list(re.finditer(r"[\S\x1c-\x1f]+", text))
        moves = self.encode(strings(word[0] for word in words))
        for index, word in enumerate(words):
            at = word.start()
            for place, id_ in enumerate(moves.row(index).tolist()):
                token = self._tokens[id_]
                pattern = ".+" if token == "[UNK]" else "." if place == 0 else _PLACES.get(token, token.lstrip("="))
                match = re.compile(pattern).search(text, at, word.end())
                yield Located(id_, *(match.span() if match else (at, at)))
                # A suffix may come in any order, so only the move itself is read from left to right.
                at = match.end() if match and token not in _PLACES and token[0] != "=" else at

    def _unwrapped(self, ids: Ragged) -> Ragged:
        """The template adds [BOS] and [EOS], so a game that spells them out gives up its own."""
        filled = np.flatnonzero(ids.lengths)
        first, last = ids.offsets[filled], ids.offsets[filled + 1] - 1
        doubled = np.union1d(
            first[ids.values[first] == self._ids["[BOS]"]], last[ids.values[last] == self._ids["[EOS]"]]
        )
        return Ragged(np.delete(ids.values, doubled), ids.offsets - np.searchsorted(doubled, ids.offsets))


def chess_tokenizer(
    path: str | os.PathLike[str] | None = None,
    *,
    special_text: SpecialText = "literal",
    add_special_tokens: bool = True,
) -> Tokenizer:
    """The tokenizer for chess moves, with its fixed ids or with those of a vocab.json (or of the folder it is in)."""
    content = json.dumps(IDS, indent=1).encode() if path is None else _read_vocabulary(os.fspath(path))
    with loading.explaining(path):
        return loading.shared(
            TokenizerSpec({files.RECIPE: b'{"kind": "chess"}\n', VOCABULARY: content}, special_text, add_special_tokens)
        )


def _read_vocabulary(path: str) -> bytes:
    found = files.fetch(path if "://" in path else os.path.abspath(path))
    return found.get(VOCABULARY) or found.get(files.DEFINITION) or b""


def build(source: TokenizerSpec) -> Tokenizer:
    ids = json.loads(source.files[VOCABULARY])
    if missing := [token for token in IDS if token not in ids]:
        raise SettingError(f"a chess vocabulary must map {missing[0]!r} to an id")
    check_ids(list(ids.values()))
    by_id = {id_: token for token, id_ in ids.items()}
    pad, begin, end, unknown = (ids[token] for token in SPECIAL)
    added = sorted(AddedToken(ids[token], token) for token in SPECIAL)
    template = Template((Slot(begin), Slot(FIRST), Slot(end)), (Slot(begin), Slot(FIRST), Slot(SECOND), Slot(end)))
    tokens = [by_id.get(id_) for id_ in range(max(by_id) + 1)]
    return Tokenizer(source, ChessEngine(ids, added, source), tokens, added, template, Roles(pad, unknown, begin, end))


@kernel
def _encode(classes: Bytes, renumbered: Int32s, spans: Spans, out: Int32s, ends: Int64s) -> None:
    """No word gives more ids than it has bytes."""
    data, at = spans.data, 0
    for span in range(len(spans.starts)):
        end = spans.ends[span]
        start = skip_run(classes, _SPACE, data, spans.starts[span], end)
        if spans.ids[span] != TEXT:
            out[at] = spans.ids[span]
            at, start = at + 1, end
        while start < end:
            stop = skip_run(classes, _SOLID, data, start, end)
            written = _move(data, start, stop, out, at)
            if written == at:
                out[at] = _UNKNOWN
                written += 1
            for index in range(at, written):
                out[index] = renumbered[out[index]]
            at, start = written, skip_run(classes, _SPACE, data, stop, end)
        ends[span + 1] = at


@inlined
def _move(data: Bytes, start: int, end: int, out: Int32s, at: int) -> int:
    """Write a move's ids and return where they end, which is `at` if the word is no move."""
    colour, castling = get(data, start), _castling_length(data, start + 1, end)
    piece, origin, target = _PIECES[data[start + 1]], _square(data, start + 2), _square(data, start + 4)
    body = 1 + castling if castling else 6
    marks = _marks(data, start + body, end) if start + body <= end else -1
    if marks < 0 or colour | 0x20 not in (_LOWER_W, _LOWER_B):
        return at
    if marks & (_PROMOTIONS | _CAPTURES) if castling else (colour & 0x20 or not (piece and origin and target)):
        return at
    out[at] = _WHITE if colour | 0x20 == _LOWER_W else _BLACK
    if castling:
        out[at + 1] = _SHORT + (castling == 5)
    else:
        out[at + 1], out[at + 2], out[at + 3], out[at + 4] = piece, origin, _TAKES if marks & _CAPTURES else _TO, target
    at += 2 if castling else 5
    if marks & (_PLUS | _STAR):
        out[at] = _MATE if marks & _STAR else _CHECK
        at += 1
    for promotion in range(4):
        if marks & 1 << promotion:
            out[at] = _QUEEN + promotion
            at += 1
    return at


@inlined
def _castling_length(data: Bytes, at: int, end: int) -> int:
    """3 for O-O, 5 for O-O-O, and otherwise 0."""
    length = 0
    while (
        length < 5
        and at + length < end
        and get(data, at + length) | 0x20 * (1 - length % 2) == (_DASH if length % 2 else _LOWER_O)
    ):
        length += 1
    return length if length in (3, 5) else 0


@inlined
def _square(data: Bytes, at: int) -> int:
    file, rank = get(data, at) - _FILE_A, get(data, at + 1) - _RANK_1
    return _A1 + 8 * file + rank if 0 <= file < 8 and 0 <= rank < 8 else 0


@inlined
def _marks(data: Bytes, at: int, end: int) -> int:
    """The bits of a suffix, or -1 if it is malformed, repeats a mark or has two promotions."""
    marks = 0
    if at + 2 <= end and data[at] == _EQUALS and _MARKS[data[at + 1]] & _PROMOTIONS:
        marks, at = get(_MARKS, get(data, at + 1)), at + 2
    if at < end and (end - at < 3 or data[at] != _OPEN or data[end - 1] != _CLOSE):
        return -1
    for index in range(at + 1, end - 1):
        mark = get(_MARKS, get(data, index))
        if not mark or marks & (_PROMOTIONS if mark & _PROMOTIONS else mark):
            return -1
        marks |= mark
    return marks
