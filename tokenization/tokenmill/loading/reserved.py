"""The library numbers added tokens in turn, so an id that a file skips needs a token to hold its place."""

from collections.abc import Iterable

WIDEST_GAP = 1 << 16
"""The most ids that a file may skip. One that skips more is taken to be damaged."""


def reserved_tokens(ids: Iterable[int]) -> dict[int, str]:
    return {id_: f"<|reserved_token_{id_}|>" for id_ in ids}
