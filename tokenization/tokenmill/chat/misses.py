"""Taking back the aliases that an engine does not match.

A special token that is `normalized` or `single_word` is one only in some places. Llama 2's normalized `</s>` needs a
space before it. Its alias matches in the same places, and elsewhere the token's own text must be all that is left.
"""

from tokenmill.chat.markup import ALIAS
from tokenmill.engines import Engine


def without_misses(pieces: list[str], engine: Engine, first_alias: int) -> list[str]:
    """The pieces of one text, without the aliases that the engine misses. Its ids from `first_alias` on are aliases."""
    while ALIAS in (text := "".join(pieces)):
        found = (token for token in engine.locate(text) if token.id >= first_alias)
        kept = _with_only(pieces, {place for token in found for place in range(token.start, token.end)})
        if kept == pieces:
            break
        pieces = kept  # A neighbour's match may have depended on one that is now gone.
    return pieces


def _with_only(pieces: list[str], matched: set[int]) -> list[str]:
    """The pieces with only the aliases whose token's first character is at a matched place."""
    kept = []
    place = 0
    for piece in pieces:
        first, *rest = piece.split(ALIAS)
        parts = [first]
        place += len(first)
        for part in rest:
            place += len(ALIAS)
            parts.append(ALIAS + part if place in matched else part)
            place += len(part)
        kept.append("".join(parts))
    return kept
