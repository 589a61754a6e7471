"""The compiled chess engine."""

import json
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.chess.moves import encode_games, space_classes
from tokenmill.chess.notation import IDS, SPECIAL, TOKENS, write_moves
from tokenmill.engines import Engine, Located, offsets
from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.definition import check_ids
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.spans import Spans, strings
from tokenmill.shapes.template import FIRST, SECOND, Slot, Template
from tokenmill.spec import Roles, SpecialText, TokenizerSpec
from tokenmill.tokenizer import Tokenizer, build_once
from tokenmill.tokenizer_files import DEFINITION, RECIPE, explaining, read_path

VOCABULARY = "vocab.json"
_WORD = re.compile(r"[\S\x1c-\x1f]+")
"""A word of a game. Python takes those four control characters for white space, and the kernel doesn't."""
_SPELLINGS = {
    "[UNK]": ".+",
    "->": "",
    "x": "[xE]",
    "+": r"\+",
    "+*": r"\+?\*\+?",
    "O-O": "[Oo]-[Oo]",
    "O-O-O": "[Oo]-[Oo]-[Oo]",
    **{f"={piece}": piece for piece in "QRBN"},
}
"""Patterns for the tokens that a move doesn't spell as they are. They may come in any order."""


class ChessEngine(Engine):
    name = "compiled chess"
    holds_gil = False

    def __init__(self, ids: dict[str, int], added: Sequence[AddedToken], spec: TokenizerSpec) -> None:
        parse_special = spec.special_text == "parse"
        self._tokens = {id_: token for token, id_ in ids.items()}
        self._begin = ids["[BOS]"]
        self._end = ids["[EOS]"]
        self._renumbered = np.array([ids[token] if token else 0 for token in TOKENS], np.int32)
        self._added = Matcher(added, parse_special)
        # The template adds [BOS] and [EOS], so a game that spells them out gives up its own.
        self._unwraps = parse_special and spec.add_special_tokens
        self._classes = space_classes()

    def encode(self, texts: pa.Array) -> Ragged:
        spans = self._added.cut(Spans.of(texts))
        out = allocate(spans.size, np.int32)
        ends = np.zeros(len(spans.starts) + 1, np.int64)
        encode_games(self._classes, self._renumbered, spans, out, ends)
        ids = Ragged(out[: ends[-1]], ends[spans.bounds])
        return self._unwrapped(ids) if self._unwraps else ids

    def decode(self, ids: Sequence[int]) -> str:
        return write_moves(self._tokens[id_] for id_ in ids if id_ in self._tokens)

    def locate(self, text: str) -> list[Located]:
        found = offsets.around_added(text, self._added, self._locate_moves)
        if self._unwraps and found and found[0].id == self._begin:
            del found[0]
        if self._unwraps and found and found[-1].id == self._end:
            del found[-1]
        return found

    def _locate_moves(self, text: str) -> Iterator[Located]:
        words = list(_WORD.finditer(text))
        moves = self.encode(strings(word[0] for word in words))
        for index, word in enumerate(words):
            yield from self._locate_move(text, word.start(), word.end(), moves.row(index).tolist())

    def _locate_move(self, text: str, at: int, end: int, ids: list[int]) -> Iterator[Located]:
        for id_ in ids:
            token = self._tokens[id_]
            if token in _SPELLINGS:
                match = re.compile(_SPELLINGS[token]).search(text, at, end)
                start, stop = match.span() if match else (at, at)
                yield Located(id_, start, stop)
            else:
                # The colour, the piece and the squares follow each other.
                yield Located(id_, at, at + len(token))
                at += len(token)

    def _unwrapped(self, ids: Ragged) -> Ragged:
        games = np.flatnonzero(ids.lengths)
        firsts = ids.offsets[games]
        lasts = ids.offsets[games + 1] - 1
        doubled = np.union1d(firsts[ids.values[firsts] == self._begin], lasts[ids.values[lasts] == self._end])
        return Ragged(np.delete(ids.values, doubled), ids.offsets - np.searchsorted(doubled, ids.offsets))


def chess_tokenizer(
    path: str | os.PathLike[str] | None = None,
    *,
    special_text: SpecialText = "literal",
    add_special_tokens: bool = True,
) -> Tokenizer:
    """The tokenizer for chess moves, with its fixed ids or with those of a vocab.json (or of the folder it is in)."""
    vocabulary = json.dumps(IDS, indent=1).encode() if path is None else _read_vocabulary(path)
    files = {RECIPE: b'{"kind": "chess"}\n', VOCABULARY: vocabulary}
    with explaining(path):
        return build_once(build, TokenizerSpec(files, special_text, add_special_tokens))


def _read_vocabulary(path: str | os.PathLike[str]) -> bytes:
    """The bytes of the vocabulary at a path. A JSON file of another name is read as a tokenizer.json."""
    found = read_path(storage.absolute(path))
    return found.get(VOCABULARY) or found.get(DEFINITION) or b""


def build(spec: TokenizerSpec) -> Tokenizer:
    ids = json.loads(spec.files[VOCABULARY])
    for token in IDS:
        if token not in ids:
            raise SettingError(f"a chess vocabulary must map {token!r} to an id")
    check_ids(list(ids.values()))
    by_id = {id_: token for token, id_ in ids.items()}
    tokens = [by_id.get(id_) for id_ in range(max(by_id) + 1)]
    added = sorted(AddedToken(ids[token], token) for token in SPECIAL)
    pad, begin, end, unknown = (ids[token] for token in SPECIAL)
    template = Template(
        single=(Slot(begin), Slot(FIRST), Slot(end)),
        pair=(Slot(begin), Slot(FIRST), Slot(SECOND), Slot(end)),
    )
    roles = Roles(pad=pad, unk=unknown, bos=begin, eos=end)
    return Tokenizer(spec, ChessEngine(ids, added, spec), tokens, added, template, roles, build)
