"""PGN: each game's main line becomes a text of moves, and its tags are fields.

python-chess judges the moves. Its own reader passes over words that it doesn't know and ends a game at a blank
line, both without an error, so the games are cut out here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import chess
import numpy as np
import pyarrow as pa

from tokenmill.chess.notation import write_move
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.formats.streams import NOT_UTF8
from tokenmill_beam.sources.formats.text_blocks import bytes_of, multiline_blocks

_PEEKED_BYTES = 1 << 20
_STANDARD_VARIANTS = ("standard", "chess", "normal", "classical", "from position", "")
_POSITION_FIELDS = 4
"""The fields of a FEN that give the position. The two after them only count moves."""
_END_OF_FILE = b"\x1a"
"""Ctrl-Z, with which programs for DOS end a file."""

_LAST_GAME = re.compile(rb'.*\n\n(?=\[Event ")', re.DOTALL)
_TAG_ESCAPE = re.compile(r'\\(["\\])')
# A comment up to its closing brace. One that is never closed ends with its game, which is then bad.
_OPEN_COMMENT = r'\{(?:[^}\n]++|\n(?!\[Event[ ]"))*+'
# What matches outside a named group is passed over.
_TOKEN = re.compile(
    rf"""
      {_OPEN_COMMENT}\}}    # A comment in braces
    | ;.*                   # A comment to the end of the line
    | ^%.*                  # An escaped line
    | \$\d+                 # A numeric annotation
    | e\.p\.                # The mark of a capture en passant
    | \d*(?:\.+|…)          # A move's number
    | [?!\ufeff]+           # A move's rating, or a byte-order mark where files were joined
    | \[\s*(?P<tag>\w+)\s+"(?P<value>(?:[^"\\\n]|\\.|"(?!\s*\]))*+)"\s*\]
    | (?P<result>1-0|0-1|1/2-1/2|½-½|\*)
    | (?P<bracket>[()])     # Around a side line
    | (?P<move>{_OPEN_COMMENT}|[^\s{{;()$?!]+|\S)  # Anything else has to be a legal move
    """,
    re.VERBOSE | re.MULTILINE,
)


@dataclass
class _Game:
    line: int
    tags: dict[str, str] = field(default_factory=dict)
    moves: list[str] = field(default_factory=list)
    has_result: bool = False
    open_side_lines: int = 0

    def ends_before(self, token: re.Match[str]) -> bool:
        """Whether a token is past the game, which ends with its result, or else where a tag follows its moves."""
        return self.has_result or bool(token["tag"] and self.moves)

    def add(self, token: re.Match[str]) -> None:
        if token["tag"]:
            self.tags[token["tag"]] = _TAG_ESCAPE.sub(r"\1", token["value"])
        elif token["bracket"] == "(":
            self.open_side_lines += 1
        elif self.open_side_lines:
            if token["bracket"] == ")":
                self.open_side_lines -= 1
        elif token["result"]:
            self.has_result = True
        else:
            self.moves.append(token[0])


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    return multiline_blocks(file, spec, _LAST_GAME)


def parse(block: Block, spec: ReadSpec) -> Records:
    content = bytes_of(block).replace(_END_OF_FILE, b"")
    games = _games(content, block.first)
    is_last_unfinished = games and games[-1].tags and not games[-1].has_result
    if is_last_unfinished and not content.endswith(b"\n\n"):
        raise BrokenFile("its last game has no result, so it seems to be truncated")
    texts = []
    bad = {}
    for index, game in enumerate(games):
        try:
            _check_kept_tags(game, spec)
            texts.append(_main_line(game))
        except ValueError as error:
            bad[index] = error.args[0]
            game.tags = {}
            texts.append("")
    columns = {}
    for name, type_ in spec.fields.items():
        written = texts if name == spec.body else [game.tags.get(name) for game in games]
        columns[name] = values.from_text(name, pa.array(written, pa.string()), type_, bad, blanks=("?", ""))
    return Records(columns, np.array([game.line for game in games], np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    names = [spec.body]
    block = next(read(file, file_range, spec), None)
    if block is not None:
        for game in _games(bytes_of(block)[:_PEEKED_BYTES], block.first):
            names.extend(game.tags)
    return dict.fromkeys(names, pa.string())


def _games(content: bytes, first_line: int) -> list[_Game]:
    text = content.decode(errors="surrogateescape")
    games: list[_Game] = []
    line = first_line
    counted_to = 0
    for token in _TOKEN.finditer(text):
        if not token.lastgroup:
            continue
        if not games or games[-1].ends_before(token):
            line += text.count("\n", counted_to, token.start())
            counted_to = token.start()
            games.append(_Game(line))
        games[-1].add(token)
    return games


def _check_kept_tags(game: _Game, spec: ReadSpec) -> None:
    """Refuse a kept tag that is not UTF-8. Such bytes do no harm in a comment, or in a tag that is not kept."""
    try:
        for name in spec.keep:
            game.tags.get(name, "").encode()
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None


def _main_line(game: _Game) -> str:
    """The game's moves in our notation. A ValueError says why it is a bad record."""
    if game.tags.get("Variant", "standard").lower() not in _STANDARD_VARIANTS:
        raise ValueError("it is a game of a chess variant")
    position = game.tags.get("FEN", chess.STARTING_FEN).split()[:_POSITION_FIELDS]
    if position != chess.STARTING_FEN.split()[:_POSITION_FIELDS]:
        raise ValueError("it starts from a set-up position, which its moves alone can't express")
    if game.open_side_lines:
        raise ValueError("a side line is never closed")
    board = chess.Board()
    return " ".join(_play(board, _legal_move(board, written)) for written in game.moves)


def _legal_move(board: chess.Board, written: str) -> chess.Move:
    try:
        move = board.parse_san(written)
    except ValueError:
        move = chess.Move.null()
    if not move:  # python-chess also reads "--" as a null move.
        complaint = f"is not a legal move for move {board.fullmove_number}"
        raise ValueError(Reason.of(f"a word {complaint}", f"{written[:20]!a} {complaint}"))
    return move


def _play(board: chess.Board, move: chess.Move) -> str:
    """Make the move on the board, and return it in our notation."""
    side = "W" if board.turn == chess.WHITE else "B"
    piece = chess.piece_symbol(board.piece_type_at(move.from_square) or chess.PAWN).upper()
    squares = chess.square_name(move.from_square) + chess.square_name(move.to_square)
    promotion = chess.piece_symbol(move.promotion).upper() if move.promotion else ""
    capture = _capture_mark(board, move)
    board.push(move)
    return write_move(side + piece + squares, capture, _check_mark(board), promotion)


def _capture_mark(board: chess.Board, move: chess.Move) -> str:
    if board.is_en_passant(move):
        return "xE"
    return "x" if board.is_capture(move) else ""


def _check_mark(board: chess.Board) -> str:
    if not board.is_check():
        return ""
    return "+*" if board.is_checkmate() else "+"
