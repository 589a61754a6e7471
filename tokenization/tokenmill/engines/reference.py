"""The `tokenizers` library as an engine: the definition of right ids, and the engine for all that no kernel takes."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers

from tokenmill.engines import Located
from tokenmill.engines.definition import Definition
from tokenmill.engines.offsets import through
from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import Ragged, offsets_of
from tokenmill.kernels.spans import strings


class Reference:
    name, holds_gil = f"tokenizers {tokenizers.__version__}", False

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        # New names, which no text produces.
        hidden = () if parse_special else definition.control_pieces
        self._hidden = {piece: f"\0 \ufdd0{definition.ids[piece]}\ufdd1 \0" for piece in hidden}
        try:
            library: Any = tokenizers.Tokenizer.from_str(_prepare(definition, self._hidden))
            self._compiled = hasattr(library, "compile")
            self._options: dict[str, Any] = {"add_special_tokens": False}
            if self._compiled:
                library = library.compile()
                self._options |= {"encode_special_tokens": not parse_special, "padding": None, "truncation": None}
            else:
                library.no_padding()
                library.no_truncation()
                library.encode_special_tokens = not parse_special
        except BaseException as error:  # The library raises bare Exceptions, and its panics are not even those.
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise SettingError(f"{self.name} can't load it: {error}") from error
        self._library = library

    def encode(self, texts: pa.Array) -> Ragged:
        batch = self._library.encode_batch if self._compiled else self._library.encode_batch_fast
        try:
            encodings = batch(texts.to_pylist(), **self._options)
        except Exception as error:
            raise DataError(f"{self.name} can't encode the text: {error}") from error
        rows = [np.from_dlpack(row.ids_dlpack) if self._compiled else np.array(row.ids, np.int32) for row in encodings]
        values = np.concatenate([np.empty(0, np.int32), *rows], dtype=np.int32, casting="unsafe")
        return Ragged(values, offsets_of([len(row) for row in rows]))

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._library.decode(list(ids), skip_special_tokens=False)
        for piece, hidden in self._hidden.items():
            text = text.replace(hidden, piece)
        return text

    def locate(self, text: str) -> list[Located]:
        if not self._compiled:
            found = self._library.encode(text, **self._options)
            return [Located(id_, *place) for id_, place in zip(found.ids, found.offsets, strict=True)]
        return self._locate_by_decoding(text)

    def _locate_by_decoding(self, text: str) -> list[Located]:
        """1.x gives no offsets, so find where each token lies in the decoded text, and align that with the original."""
        ids = self.encode(strings([text])).values.tolist()
        stream = self._library.decode_stream()
        parts = [stream.step(id_) or "" for id_ in ids]
        ends = list(accumulate(map(len, parts)))
        found = [Located(id_, end - len(part), end) for id_, part, end in zip(ids, parts, ends, strict=True)]
        return through(text, [lambda whole: "".join(parts) if whole == text else whole], lambda _: found)


def _prepare(definition: Definition, hidden: dict[str, str]) -> str:
    if not hidden and not definition.model.get("dropout"):
        return definition.content.decode()
    model: dict[str, Any] = definition.model | ({"dropout": None} if "dropout" in definition.model else {})
    if definition.kind == "Unigram":
        model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hidden.get(token, token): id_ for token, id_ in model["vocab"].items()}
    added = [
        entry | {"content": hidden[entry["content"]], "normalized": False} if entry["content"] in hidden else entry
        for entry in definition.json.get("added_tokens") or ()
    ]
    return json.dumps(definition.json | {"model": model, "added_tokens": added})
