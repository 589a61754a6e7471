"""A tokenizer.json, parsed and checked far enough that no id in it can lead a kernel astray."""

import json
from typing import Any

from tokenmill.engines.added import AddedToken
from tokenmill.errors import SettingError
from tokenmill.shapes.template import SECOND, Template

MAX_ID = 1 << 24
_TYPE_IDS = 128
"""Type ids are stored as int8."""
_NESTED = ("normalizers", "pretokenizers", "processors", "decoders")
"""The keys under which a Sequence lists its components."""
_FLAGS = ("special", "lstrip", "rstrip", "normalized", "single_word")


class Definition:
    """A tokenizer.json.

    Attributes:
        model_ids: The model's own vocabulary.
        ids: That with the added tokens.
        tokens: By id. An unused id has None.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.json: dict[str, Any] = json.loads(content)
        self.model: dict[str, Any] = self.json["model"]
        self.kind: str = self.model.get("type") or _implied_kind(self.model)
        entries = self.model["vocab"]
        self.model_ids: dict[str, int] = entries
        if self.kind == "Unigram":
            self.model_ids = {piece: id_ for id_, (piece, _) in enumerate(entries)}
        check_ids(list(self.model_ids.values()))
        self.added = self._number_added(len(entries))
        self.ids = self.model_ids | {token.content: token.id for token in self.added}
        self.tokens: list[str | None] = [None] * max(max(self.ids.values()) + 1, len(entries))
        for token, id_ in self.ids.items():
            self.tokens[id_] = token
        "".join(self.ids).encode()  # Refuses a token that is not text, or holds a lone surrogate.
        self.template = Template.read(self.steps("post_processor"))
        self._check_template()

    @property
    def unknown_id(self) -> int | None:
        """A Unigram model gives the number, and the others the token."""
        if self.kind == "Unigram":
            return self.model.get("unk_id")
        return self.ids.get(self.model.get("unk_token", ""))

    @property
    def control_pieces(self) -> set[str]:
        """Special tokens that the model itself could match in text, and that must not match when text stays text."""
        if self.kind == "BPE":
            return set()
        special = {token.content for token in self.added if token.special}
        return (special & self.model_ids.keys()) - {self.model.get("unk_token")}

    def steps(self, stage: str) -> list[dict[str, Any]]:
        """A stage's components in order, with sequences flattened."""
        return _flatten(self.json.get(stage))

    def _check_template(self) -> None:
        for id_, type_id in self.template.single + self.template.pair:
            are_whole = type(id_) is int and type(type_id) is int
            if not (are_whole and SECOND <= id_ < len(self.tokens) and 0 <= type_id < _TYPE_IDS):
                raise SettingError(f"its template holds the id {id_!r} of type {type_id!r}, which is out of range")

    def _number_added(self, model_size: int) -> list[AddedToken]:
        """The reference numbers added tokens itself, whatever ids the file gives them."""
        added: dict[str, AddedToken] = {}
        next_id = model_size
        for entry in self.json.get("added_tokens") or ():
            content = entry["content"]
            if not content:
                continue
            if content in added:
                id_ = added[content].id
            elif content in self.model_ids:
                id_ = self.model_ids[content]
            else:
                id_ = next_id
                next_id += 1
            added[content] = AddedToken(id_, content, **{flag: bool(entry.get(flag)) for flag in _FLAGS})
        return sorted(added.values())


def _implied_kind(model: dict[str, Any]) -> str:
    """Early files leave the type out."""
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def check_ids(ids: list[int]) -> None:
    if not ids or set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >= MAX_ID:
        raise SettingError(f"its vocabulary must map tokens to whole numbers from 0 to {MAX_ID - 1:,}")
    if len(set(ids)) < len(ids):
        raise SettingError("two tokens of its vocabulary share an id")


def _flatten(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [step for key in _NESTED for inner in component.get(key, ()) for step in _flatten(inner)]
