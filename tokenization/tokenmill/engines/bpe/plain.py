"""Byte-level BPE in plain Python: the statement of what the kernels compute, and what tests hold them to."""

import math
from collections.abc import Mapping
from itertools import pairwise

import regex

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

ALPHABET = "".join(chr(byte if byte in _VISIBLE else 256 + _HIDDEN.index(byte)) for byte in range(256))
"""The character that stands for each byte in a vocabulary."""


def encode(text: str, pattern: str, vocabulary: Mapping[str, int], ranks: Mapping[tuple[str, str], int]) -> list[int]:
    """Cut the text with the pattern. In each piece, merge the leftmost pair of lowest rank until none is left."""
    ids: list[int] = []
    for piece in regex.findall(pattern, text):
        parts = [ALPHABET[byte] for byte in piece.encode() if ALPHABET[byte] in vocabulary]
        while len(parts) > 1:
            rank, at = min((ranks.get(pair, math.inf), at) for at, pair in enumerate(pairwise(parts)))
            if rank == math.inf:
                break
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        ids += (vocabulary[part] for part in parts)
    return ids
