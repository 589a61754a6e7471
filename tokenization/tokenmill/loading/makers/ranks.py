"""A tokenizer.json from ranked runs of bytes: a tiktoken rank file, or Mistral's Tekken."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from itertools import count

from tokenmill.engines.added import AddedToken
from tokenmill.engines.byte_level import ALPHABET, byte_level_bpe, with_pattern
from tokenmill.engines.definition import check_ids
from tokenmill.errors import SettingError
from tokenmill.learning.roles import roles_of
from tokenmill.loading.makers.merges import merges_for
from tokenmill.loading.reserved import WIDEST_GAP, reserved_tokens

Converted = tuple[bytes, dict[str, str]]
"""A tokenizer.json, and the tokens that have a role."""

_EARLY_TEKKEN = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
"""The special tokens of a file that lists none."""
_TEKKEN_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}


def _numbered(first: int, **places: int) -> dict[str, int]:
    return {f"<|{name}|>": first + place for name, place in places.items()}


_KNOWN_MODELS = {
    100_256: ("cl100k", _numbered(100_257, endoftext=0, fim_prefix=1, fim_middle=2, fim_suffix=3, endofprompt=19)),
    199_998: ("o200k", _numbered(199_999, endoftext=0, endofprompt=19)),
    151_643: ("Qwen", _numbered(151_643, endoftext=0, im_start=1, im_end=2)),
    128_000: (
        "Llama 3",
        _numbered(128_000, begin_of_text=0, end_of_text=1, finetune_right_pad_id=4, start_header_id=6)
        | _numbered(128_000, end_header_id=7, eom_id=8, eot_id=9, python_tag=10),
    ),
    200_000: (
        "Llama 4",
        _numbered(200_000, begin_of_text=0, end_of_text=1, fim_prefix=2, fim_middle=3, fim_suffix=4, header_start=5)
        | _numbered(200_000, header_end=6, eom=7, eot=8, step=9, python_start=16, python_end=17, finetune_right_pad=18),
    ),
}
"""Models by the number of their ranks, each with the ids of its best-known special tokens."""

_PATTERN_PART = re.compile(r"\\[pPx]\{.*?\}|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\d+(?:,\d*)?\}\+\|?|.", re.DOTALL)
_ENDS_OF_TEXT = {"^": r"\A", "$": r"\z"}


def from_rank_file(content: bytes, pattern: str | None, special_tokens: Sequence[str] | Mapping[str, int]) -> Converted:
    """Convert a rank file. Special tokens take roles by name, and those of a list take the free ids, in order."""
    if pattern is None:
        raise SettingError("a tiktoken rank file has no split pattern. Give the model's own as `pattern`", "pattern")
    lines = (line.split() for line in content.decode("utf-8-sig").splitlines() if line.strip())
    ids = {_spelled(token): int(rank) for token, rank in lines}
    check_ids(list(ids.values()))
    size = max(ids.values()) + 1
    if size > len(ids) + WIDEST_GAP:
        raise SettingError(f"its {len(ids):,} ranks run up to {size - 1:,}")
    taken = set(ids.values())
    if isinstance(special_tokens, Mapping):
        given = {id_: token for token, id_ in special_tokens.items()}
    else:
        given = dict(zip((id_ for id_ in count() if id_ not in taken), special_tokens, strict=False))
        _check_known(given, len(ids))
    is_free = all(0 <= id_ < size + WIDEST_GAP and id_ not in taken for id_ in given)
    special = reserved_tokens(set(range(max(size, *given, 0))) - taken) | given if is_free else {}
    if not is_free or len(given) < len(special_tokens) or len(set(special.values()) - ids.keys()) < len(special):
        raise SettingError("each special token must be new, be listed once, and have a free id", "special_tokens")
    return _definition(ids, special, _for_the_library(pattern)), roles_of(list(special_tokens))


def _check_known(listed: Mapping[int, str], rank_count: int) -> None:
    """Refuse a list that would give a known model's token another id than its maker does."""
    model, known = _KNOWN_MODELS.get(rank_count, ("", {}))
    if any(known.get(token, id_) != id_ for id_, token in listed.items()):
        right = {token: known[token] for token in listed.values() if token in known}
        raise SettingError(
            f"in this order, its special tokens would not have the ids that {model} gives them. "
            f"Write each with its id: {json.dumps(right)}",
            "special_tokens",
        )


def from_tekken(content: bytes) -> Converted:
    """Convert a Tekken file. The special tokens come first, and the ranks are counted from after them."""
    tekken = json.loads(content)
    config = tekken["config"]
    first = config["default_num_special_tokens"]
    check_ids([first])
    listed = [entry["token_str"] for entry in tekken.get("special_tokens") or ()] or _EARLY_TEKKEN
    special = {id_: f"<SPECIAL_{id_}>" for id_ in range(first)} | dict(enumerate(listed[:first]))
    used = tekken["vocab"][: config["default_vocab_size"] - first]
    ids = {_spelled(entry["token_bytes"]): first + entry["rank"] for entry in used}
    roles = {key: token for key, token in _TEKKEN_ROLES.items() if token in special.values()}
    return _definition(ids, special, _for_the_library(config["pattern"])), roles


def _spelled(encoded: str) -> str:
    return "".join([ALPHABET[byte] for byte in base64.b64decode(encoded, validate=True)])


def _definition(ids: dict[str, int], special: Mapping[int, str], pattern: str) -> bytes:
    """A tokenizer.json. As in tiktoken, text that the pattern skips is dropped, and a whole token is not merged."""
    merges = merges_for(sorted(ids, key=ids.__getitem__), ids)
    last = max(ids.values())
    parts = byte_level_bpe({token: id_ for id_, token in special.items() if id_ < last} | ids, merges)
    parts["model"]["ignore_merges"] = True
    added = [AddedToken(id_, token)._asdict() for id_, token in sorted(special.items())]
    whole = {"version": "1.0", "added_tokens": added, **with_pattern(parts, pattern, keeps_gaps=False)}
    return json.dumps(whole, ensure_ascii=False).encode()


def _for_the_library(pattern: str) -> str:
    """A tiktoken pattern rewritten for `tokenizers`, to which `$` ends a line and `{1,3}+` is a repeat of a repeat."""
    parts = _PATTERN_PART.findall(pattern + "|")
    for index, part in enumerate(parts):
        if part.startswith("{") and part.endswith("+"):
            raise SettingError(f"write the repeat {part} in the pattern as a group: (?>...{part[:-1]})", "pattern")
        if part.startswith("{") and part.endswith("+|"):
            parts[index] = part[:-2] + "|"  # At the end of an alternative, nothing is given back anyway.
    return "".join(_ENDS_OF_TEXT.get(part, part) for part in parts)[:-1]
