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
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.streams import NOT_UTF8, multiline_blocks

UNIT = "line"
HOLDS_GIL = True

_LAST_GAME = re.compile(rb'.*\n\n(?=\[Event ")', re.DOTALL)
# A comment that is never closed ends with its game, which is then bad.
_COMMENT = r'\{(?:[^}\n]++|\n(?!\[Event[ ]"))*+'
_TOKEN = re.compile(
    rf"""{_COMMENT}\}} | ;.* | ^%.* | \$\d+ | e\.p\. | \d*(?:\.+|…) | [?!\ufeff]+
    | \[\s*(?P<tag>\w+)\s+"(?P<value>(?:[^"\\\n]|\\.|"(?!\s*\]))*+)"\s*\]
    | (?P<result>1-0|0-1|1/2-1/2|½-½|\*) | (?P<bracket>[()]) | (?P<move>{_COMMENT}|[^\s{{;()$?!]+|\S)""",
    re.VERBOSE | re.MULTILINE,
)


@dataclass
class _Game:
    line: int
    tags: dict[str, str] = field(default_factory=dict)
    moves: list[str] = field(default_factory=list)
    has_result: bool = False
    depth: int = 0


def can_cut(settings: InputSettings) -> bool:
    return False


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    return multiline_blocks(
        file, file_range, spec, lambda text: found.end() if (found := _LAST_GAME.match(text)) else 0
    )


def parse(block: Block, spec: ReadSpec) -> Records:
    games, texts, bad = _games(block), [], {}
    if games and games[-1].tags and not games[-1].has_result and not block.content.endswith(b"\n\n"):
        raise BrokenFile("its last game has no result, so it seems to be truncated")
    for index, game in enumerate(games):
        try:
            "".join(game.tags.get(name, "") for name in spec.keep).encode()
            texts.append(" ".join(_moves(game)))
        except ValueError as error:
            bad[index], game.tags = NOT_UTF8 if isinstance(error, UnicodeError) else str(error), {}
            texts.append("")
    written = {name: [game.tags.get(name) for game in games] for name in spec.fields} | {spec.settings.text: texts}
    columns = {
        name: values.from_text(name, pa.array(written[name], pa.string()), type_, bad, ("?", ""))
        for name, type_ in spec.fields.items()
    }
    return Records(columns, np.array([game.line for game in games], np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    block = next(read(file, file_range, spec), Block(b"", 0, 1))
    games = _games(block._replace(content=block.content[: 1 << 20]))
    return dict.fromkeys([spec.settings.text, *(name for game in games for name in game.tags)], pa.string())


def _games(block: Block) -> list[_Game]:
    text = block.content.decode(errors="surrogateescape")
    games: list[_Game] = []
    line, counted = block.first, 0
    for token in _TOKEN.finditer(text):
        if not token.lastgroup:
            continue
        if not games or games[-1].has_result or (token["tag"] and games[-1].moves):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            games.append(_Game(line))
        game = games[-1]
        if token["tag"]:
            game.tags[token["tag"]] = re.sub(r'\\(["\\])', r"\1", token["value"])
        elif token["bracket"] == "(" or (token["bracket"] and game.depth):
            game.depth += 1 if token["bracket"] == "(" else -1
        elif game.depth:
            continue
        elif token["result"]:
            game.has_result = True
        else:
            game.moves.append(token[0])
    return games


def _moves(game: _Game) -> Iterator[str]:
    if game.tags.get("Variant", "standard").lower() not in ("standard", "chess", "normal", "classical", ""):
        raise ValueError("it is a game of a chess variant")
    if game.tags.get("FEN", chess.STARTING_FEN) != chess.STARTING_FEN:
        raise ValueError("it starts from a set-up position, which its moves alone can't express")
    if game.depth:
        raise ValueError("a side line is never closed")
    board = chess.Board()
    for written in game.moves:
        try:
            move = board.parse_san(written)
        except ValueError:
            move = chess.Move.null()
        if not move:
            raise ValueError(f"{written[:20]!a} is not a legal move for move {board.fullmove_number}")
        piece = chess.piece_symbol(board.piece_type_at(move.from_square) or chess.PAWN).upper()
        moved = "BW"[board.turn] + piece + move.uci()[:4]
        capture = "xE" if board.is_en_passant(move) else "x" * board.is_capture(move)
        board.push(move)
        check = ("+*" if board.is_checkmate() else "+") if board.is_check() else ""
        yield write_move(moved, capture, check, move.uci()[4:].upper())
