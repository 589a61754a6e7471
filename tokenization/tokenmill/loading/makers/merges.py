"""Merges for a vocabulary that only ranks its tokens."""

from collections.abc import Iterable, Mapping


def merges_for(tokens: Iterable[str], ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """The merges by which any two tokens join into one of `tokens`, in the order of those.

    The makers' encoders take the leftmost of two places that give the same token. Merges can't say that, and
    the longer left part first comes to the same.
    """
    return [
        (token[:cut], token[cut:])
        for token in tokens
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ids and token[cut:] in ids
    ]
