"""The chess tokens, and moves as text."""

import re
from collections.abc import Iterable

SPECIAL = ("[PAD]", "[BOS]", "[EOS]", "[UNK]")
SQUARES = tuple(file + rank for file in "abcdefgh" for rank in "12345678")
# Existing models fix these ids. Id 5 is unused, because "B" stands for both Black and bishop.
TOKENS = (*SPECIAL, "W", None, *"PNBRQK", *SQUARES, "->", "x", "+", "+*", "=Q", "=R", "=B", "=N", "O-O", "O-O-O")
IDS = {token: id_ for id_, token in enumerate(TOKENS) if token}

_MOVE = re.compile(
    r"""
    (?<!\S) ([WB]) [ ]                                               # The colour,
    (?: ([PNBRQK]) [ ] ([a-h][1-8]) [ ] (?:->|(x)) [ ] ([a-h][1-8])  # a piece and its two squares
      | (O-O(?:-O)?) )                                               # or castling,
    (?: [ ] (\+\*?) )?                                               # check or mate,
    (?: [ ] =([QRBN]) )? (?!\S)                                      # and a promotion.
    """,
    re.VERBOSE,
)
"""The tokens of one move, with a space between each two."""
_CASTLING = {"WKe1g1": "o", "BKe8g8": "o", "WKe1c1": "O", "BKe8c8": "O"}


def write_move(move: str, capture: str = "", check: str = "", promotion: str = "") -> str:
    """A move in our notation. `move` is the colour, the piece and two squares."""
    suffix = capture + check + promotion + _CASTLING.get(move, "")
    return f"{move}({suffix})" if suffix else move


def write_moves(tokens: Iterable[str]) -> str:
    """Join tokens into moves. Tokens that make no move, as a model may produce, are left as they are."""

    def joined(found: re.Match[str]) -> str:
        colour, piece, origin, capture, target, castling, check, promotion = found.groups("")
        return write_move(colour + piece + origin + target + castling, capture, check, promotion)

    return _MOVE.sub(joined, " ".join(tokens))
