"""A tokenizer.json, parsed and checked far enough that no id in it can lead a kernel astray."""

import copy
import functools
import json
from typing import Any, NamedTuple

import numpy as np

from tokenmill.engines.added import AddedToken
from tokenmill.errors import SettingError
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.table_cache import TableCache
from tokenmill.shapes.template import SECOND, Template

Json = dict[str, Any]

MAX_ID = 1 << 24
FLAGS = ("special", "lstrip", "rstrip", "normalized", "single_word")
"""The flags of an added token."""
_TYPE_IDS = 128
"""The number of type ids there may be, as they are stored as int8."""
_NESTED = ("normalizers", "pretokenizers", "processors", "decoders")
"""The keys under which a Sequence lists its components."""
_LONG = ("vocab", "merges")


class _Outline(NamedTuple):
    """All that is needed of the file once its tables are in the cache."""

    json: Json
    kind: str
    tokens: list[str | None]
    added: list[AddedToken]
    added_in_model: set[str]


class Definition:
    """A tokenizer.json. The whole of it is parsed only when a table has to be made.

    Attributes:
        json: All but the model's `vocab` and `merges`, which are in `whole`.
        tokens: By id, with the added tokens. An unused id has None.
        tables: Keeps what follows from this file.
    """

    def __init__(self, content: bytes, parsed: Json | None = None) -> None:
        """Read a file. One that comes `parsed` was made for the moment, and leaves nothing in this machine's cache."""
        if parsed:
            self.whole = parsed
        self.content = content
        self.is_as_in_file = True
        self.tables = TableCache(content, is_used=not parsed)
        self.json, self.kind, self.tokens, self.added, self._added_in_model = self.tables.get("outline", self._outline)
        self.model: Json = self.json["model"]
        self.template = Template.read(self.steps("post_processor"))
        self._check_template()

    @functools.cached_property
    def whole(self) -> Json:
        return dict(json.loads(self.content))

    @functools.cached_property
    def model_ids(self) -> dict[str, int]:
        """The model's own vocabulary. It takes the whole file."""
        entries = self.whole["model"]["vocab"]
        return {piece: id_ for id_, (piece, _) in enumerate(entries)} if isinstance(entries, list) else entries

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self.tokens) if token is not None}

    def id_of(self, token: object) -> int | None:
        """A token's id, or None. For a few special tokens this is quicker than `ids`."""
        added = next((added.id for added in self.added if added.content == token), None)
        return self.ids.get(token) if added is None and isinstance(token, str) else added

    @property
    def is_byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in self.steps("normalizer") + self.steps("pre_tokenizer"))

    @property
    def unknown_id(self) -> int | None:
        """The unknown token's id. A Unigram model gives the number, and the others the token."""
        if self.kind == "Unigram":
            return self.model.get("unk_id")
        return self.id_of(self.model.get("unk_token"))

    @property
    def control_pieces(self) -> set[str]:
        """Special tokens that the model itself could match in text, and that must not match when text stays text."""
        if self.kind == "BPE":
            return set()
        special = {token.content for token in self.added if token.special}
        return (special & self._added_in_model) - {self.model.get("unk_token")}

    def pieces(self, parse_special: bool) -> dict[str, int]:
        """The pieces of the model's vocabulary that it may find in text. It takes the whole file."""
        hidden = () if parse_special else self.control_pieces
        return {piece: id_ for piece, id_ in self.model_ids.items() if piece not in hidden}

    def merges(self) -> Int64s:
        """A row of left, right and result for each rank. It takes the whole file."""
        ids = self.model_ids
        found: list[int] = []
        for merge in self.whole["model"]["merges"]:
            # Older files have a merge as one string, and may keep the first line of a merges.txt.
            if isinstance(merge, str):
                if merge.startswith("#version"):
                    continue
                merge = merge.split(" ")
            left, right = merge
            found += (ids[left], ids[right], ids[left + right])
        return np.array(found, np.int64).reshape(-1, 3)

    def with_added(self, tokens: list[AddedToken]) -> "Definition":
        """A copy with more added tokens, which take the next ids. It shares these tables, and has no file."""
        extended = copy.copy(self)
        new = [token._replace(id=id_) for id_, token in enumerate(tokens, len(self.tokens))]
        extended.added = [*self.added, *new]
        extended.tokens = [*self.tokens, *(token.content for token in new)]
        extended.json = self.json | {"added_tokens": [token._asdict() for token in extended.added]}
        extended.is_as_in_file = False
        vars(extended).pop("ids", None)
        return extended

    def forget_whole(self) -> None:
        """Free its memory, which is many times the file's size. It is parsed again if it is asked for."""
        vars(self).pop("whole", None)
        vars(self).pop("model_ids", None)

    def steps(self, stage: str) -> list[Json]:
        return flatten(self.json.get(stage))

    def _outline(self) -> _Outline:
        model = self.whole["model"]
        check_ids(list(self.model_ids.values()))
        added = _number_added(self.whole.get("added_tokens") or [], self.model_ids, len(model["vocab"]))
        ids = self.model_ids | {token.content: token.id for token in added}
        "".join(ids).encode()  # Refuses a token that is not text, or holds a lone surrogate.
        tokens: list[str | None] = [None] * max(max(ids.values()) + 1, len(model["vocab"]))
        for token, id_ in ids.items():
            tokens[id_] = token
        return _Outline(
            json=self.whole | {"model": {key: value for key, value in model.items() if key not in _LONG}},
            kind=model.get("type") or _implied_kind(model),
            tokens=tokens,
            added=added,
            added_in_model={token.content for token in added if token.content in self.model_ids},
        )

    def _check_template(self) -> None:
        for id_, type_id in self.template.single + self.template.pair:
            are_whole = type(id_) is int and type(type_id) is int
            if not (are_whole and SECOND <= id_ < len(self.tokens) and 0 <= type_id < _TYPE_IDS):
                raise SettingError(f"its template holds the id {id_!r} of type {type_id!r}, which is out of range")


@functools.lru_cache(maxsize=2)
def definition_of(content: bytes) -> Definition:
    """A file's cached definition. Loading looks at a file and then builds an engine, and so parses it only once."""
    return Definition(content)


def _number_added(entries: list[Json], model_ids: dict[str, int], next_id: int) -> list[AddedToken]:
    """Number the added tokens as the reference does, whatever ids the file gives them."""
    added: dict[str, AddedToken] = {}
    for entry in entries:
        content = entry["content"]
        if not content:
            continue
        if content in added:
            id_ = added[content].id
        elif content in model_ids:
            id_ = model_ids[content]
        else:
            id_ = next_id
            next_id += 1
        added[content] = AddedToken(id_, content, **{flag: bool(entry.get(flag)) for flag in FLAGS})
    return sorted(added.values())


def _implied_kind(model: Json) -> str:
    """The type of model that its keys imply. Early files leave the type out."""
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def byte_piece(byte: int) -> str:
    """The token that a byte falls back to."""
    return f"<0x{byte:02X}>"


def check_ids(ids: list[int]) -> None:
    if not ids or set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >= MAX_ID:
        raise SettingError(f"its vocabulary must map tokens to whole numbers from 0 to {MAX_ID - 1:,}")
    if len(set(ids)) < len(ids):
        raise SettingError("two tokens of its vocabulary share an id")


def flatten(component: Json | None) -> list[Json]:
    """A stage's components in order, without the sequences around them."""
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [step for key in _NESTED for inner in component.get(key, ()) for step in flatten(inner)]
