"""The `tokenizers` library as an engine: the definition of right ids, and the engine for all that no kernel takes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.engines import Engine, Located, byte_level, offsets
from tokenmill.engines.alignment import Traced, align
from tokenmill.engines.definition import Definition
from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import strings

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_DROPPING_SPACES = {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"}
"""The pre-tokenizers after which white space belongs to no token."""


class Reference(Engine):
    holds_gil = False

    def __init__(self, definition: Definition, parse_special: bool, obstacle: str | None = None) -> None:
        """Set up the library's engine. `obstacle` is what kept a compiled engine from taking the tokenizer."""
        import tokenizers  # A compiled engine may never need it.

        self._version = f"tokenizers {tokenizers.__version__}"
        self.name = f"{self._version} (not compiled because of {obstacle})" if obstacle else self._version
        self._definition = definition
        # New names, which no text produces.
        hidden = () if parse_special else definition.control_pieces
        self._hidden = {piece: f"\0 \ufdd0{definition.id_of(piece)}\ufdd1 \0" for piece in hidden}
        self._options: dict[str, Any] = {"add_special_tokens": False}
        with _failing_as(SettingError, f"{self._version} can't load it"):
            library: Any = tokenizers.Tokenizer.from_str(_prepare(definition, self._hidden))
            self._is_version_1 = hasattr(library, "compile")
            if self._is_version_1:
                library = library.compile()
                self._options |= {"encode_special_tokens": not parse_special, "padding": None, "truncation": None}
            else:
                library.no_padding()
                library.no_truncation()
                library.encode_special_tokens = not parse_special
        self._library = library

    def encode(self, texts: pa.Array) -> Ragged:
        encode_batch = self._library.encode_batch if self._is_version_1 else self._library.encode_batch_fast
        with self._encoding():
            encodings = encode_batch(texts.to_pylist(), **self._options)
        if self._is_version_1:
            return Ragged.of_arrays([np.from_dlpack(row.ids_dlpack) for row in encodings])
        return Ragged.of_arrays([np.array(row.ids, np.int32) for row in encodings])

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._library.decode(list(ids), skip_special_tokens=False)
        for piece, hidden in self._hidden.items():
            text = text.replace(hidden, piece)
        return text

    def locate(self, text: str) -> list[Located]:
        if self._is_version_1:
            ids = self.encode(strings([text])).values.tolist()
            return _Speller(self._definition).locate(text, ids)
        with self._encoding():
            found = self._library.encode(text, **self._options)
        return [Located(id_, *place) for id_, place in zip(found.ids, found.offsets, strict=True)]

    def _encoding(self) -> AbstractContextManager[None]:
        return _failing_as(DataError, f"{self._version} can't encode the text")


@contextmanager
def _failing_as(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The library raises bare Exceptions, and its panics are not even those.
        raise kind(f"{what}: {error}") from error


class _Speller:
    """A locator for version 1.x, which gives no offsets. It spells the tokens out, and aligns that with the text."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._added = {token.id for token in definition.added}
        self._prefix = definition.model.get("continuing_subword_prefix") or ""
        self._suffix = definition.model.get("end_of_word_suffix") or ""
        steps = {step["type"] for stage in ("pre_tokenizer", "decoder") for step in definition.steps(stage)}
        self._is_byte_level = "ByteLevel" in steps
        self._drops_spaces = bool(steps & _DROPPING_SPACES)

    def locate(self, text: str, ids: list[int]) -> list[Located]:
        spelled = bytearray()
        in_bytes = []
        for id_ in ids:
            before, own, after = self._spell(id_)
            start = len(spelled) + len(before)
            in_bytes.append(Located(id_, start, start + len(own)))
            spelled += before + own + after
        # A vocabulary that lacks some bytes can leave a character incomplete, and so each stray byte counts as one.
        spelled_text = re.sub("[\udc80-\udcff]", "?", spelled.decode(errors="surrogateescape"))
        char_at = [*offsets.chars_of_bytes(spelled_text), len(spelled_text)]
        in_chars = []
        for id_, start, end in in_bytes:
            in_chars.append(Located(id_, char_at[start], char_at[end - 1] + 1 if end > start else char_at[start]))
        found = []
        for id_, start, end in offsets.traced_back(in_chars, _align_spelled(text, spelled_text)):
            # A word marker alone spells nothing, and covers the character that it stands before.
            found.append(Located(id_, start, min(max(end, start + 1), len(text))))
        return offsets.Trimmer(self._definition).located(found, text)

    def _spell(self, id_: int) -> tuple[bytes, bytes, bytes]:
        """The white space that a token implies before it, its own bytes, and the white space after it."""
        token = self._definition.tokens[id_] or ""
        is_whole_word = self._definition.kind == "WordLevel" and self._drops_spaces
        begins_word = is_whole_word or (self._prefix and not token.startswith(self._prefix))
        before = b" " if begins_word else b""
        after = b" " if self._suffix and token.endswith(self._suffix) else b""
        if id_ == self._definition.unknown_id:
            return before, "\N{REPLACEMENT CHARACTER}".encode(), after
        if id_ in self._added:
            return before, token.encode(), after
        if byte := _BYTE_PIECE.fullmatch(token):
            return b"", bytes.fromhex(byte[1]), b""
        token = token.removeprefix(self._prefix).removesuffix(self._suffix)
        own = byte_level.bytes_of(token) if self._is_byte_level else token.replace("▁", " ").encode()
        if self._drops_spaces and own.startswith(b" "):
            return b" ", own[1:], after
        return before, own, after


def _align_spelled(text: str, spelled: str) -> Traced:
    """Align what tokens spell with the text. A space that was put before it comes from its first character."""
    if spelled.startswith(" ") and not text[:1].isspace():
        return Traced(spelled, [(0, 1), *align(text, spelled[1:]).origins])
    return align(text, spelled)


def _prepare(definition: Definition, hidden: dict[str, str]) -> str:
    """The tokenizer.json without dropout, and with the hidden pieces under their new names."""
    if definition.is_as_in_file and not hidden and not definition.model.get("dropout"):
        return definition.content.decode()
    return definition.tables.get(f"prepared {definition.added} {sorted(hidden)}", lambda: _rewrite(definition, hidden))


def _rewrite(definition: Definition, hidden: dict[str, str]) -> str:
    model = dict(definition.whole["model"])
    if "dropout" in model:
        model["dropout"] = None
    if definition.kind == "Unigram":
        model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hidden.get(token, token): id_ for token, id_ in model["vocab"].items()}
    added = []
    for entry in definition.json.get("added_tokens") or ():
        if entry["content"] in hidden:
            entry = entry | {"content": hidden[entry["content"]], "normalized": False}
        added.append(entry)
    return json.dumps(definition.json | {"model": model, "added_tokens": added})
