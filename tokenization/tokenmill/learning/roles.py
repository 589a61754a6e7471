"""The roles that special tokens take by their names, where no config states any."""

import re
from collections.abc import Sequence

_WHOLE = "(text|document|doc|sequence|seq|sentence|string)"
"""What a token may begin or end, as opposed to a turn, a header or another part of a text."""

_NAMES = {
    "pad": ["pad|padding", "(finetune)?(right|left)pad"],
    "unk": ["unk|unknown"],
    "bos": [f"bos|sos|s|(begin|beginning|start)(of)?{_WHOLE}|{_WHOLE}(begin|start)", "begin|start", "cls"],
    "eos": [f"eos|eod|/s|end(of)?{_WHOLE}|{_WHOLE}end", "end", "sep", "eot|imend|endofturn"],
}
"""For each role, patterns for a token's whole name, from the surest to the least."""


def roles_of(tokens: Sequence[str]) -> dict[str, str]:
    """The entries of a tokenizer_config.json, such as `eos_token`."""
    roles = {}
    for role, patterns in _NAMES.items():
        candidates = [token for pattern in patterns for token in tokens if re.fullmatch(pattern, _name(token))]
        if candidates:
            roles[f"{role}_token"] = candidates[0]
    return roles


def _name(token: str) -> str:
    """A token's letters, digits and slashes, so `<|end_of_text|>` and `[EndOfText]` have the same name."""
    name = "".join(char for char in token.lower() if char.isalnum() or char == "/")
    return name.removesuffix("token").removesuffix("id")
