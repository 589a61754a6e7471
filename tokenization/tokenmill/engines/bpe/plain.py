"""Byte-level BPE in plain Python: the statement of what the kernels compute, and what tests hold them to."""

import math
from collections.abc import Mapping
from itertools import pairwise

import regex

from tokenmill.engines.byte_level import ALPHABET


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
