"""How a byte-level vocabulary spells bytes, and the tokenizer.json of one."""

from collections.abc import Sequence
from typing import Any

# A byte that is a visible character in Latin-1 stands for itself. The others take the code points from 256 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

ALPHABET = "".join(chr(byte if byte in _VISIBLE else 256 + _HIDDEN.index(byte)) for byte in range(256))
"""The character that stands for each byte in a vocabulary."""
SPACE = ALPHABET[ord(" ")]
BYTE_OF = {ord(char): byte for byte, char in enumerate(ALPHABET)}
"""The reverse of ALPHABET, by code point."""
_CHARS = frozenset(ALPHABET)


def is_spelled_in_bytes(token: str) -> bool:
    return _CHARS.issuperset(token)


def bytes_of(token: str) -> bytes:
    """What a token of the vocabulary stands for. One with other characters stands for itself."""
    return token.translate(BYTE_OF).encode("latin-1") if _CHARS.issuperset(token) else token.encode()


def byte_level_bpe(ids: dict[str, int], merges: Sequence[Sequence[str]], prefix_space: bool = False) -> dict[str, Any]:
    """The parts of a tokenizer.json in GPT-2's style."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": False, "use_regex": True}
    return {
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def with_pattern(parts: dict[str, Any], pattern: str | None, keeps_gaps: bool = True) -> dict[str, Any]:
    """The parts with a pre-tokenizer that cuts by another pattern than GPT-2's, or by none."""
    behavior = {"behavior": "Isolated" if keeps_gaps else "Removed", "invert": not keeps_gaps}
    steps = [{"type": "Split", "pattern": {"Regex": pattern}, **behavior}] if pattern else []
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return parts | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, byte_level]}}
