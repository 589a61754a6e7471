"""A counted vocabulary, and its files."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import TABLE, lines_of, read_path

__all__ = ["RESERVED", "TABLE", "Vocabulary"]

RESERVED = ("<pad>", "<unk>", "<bos>", "<eos>")
_LINE_BREAKS = frozenset("\n\r\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029")


class Vocabulary:
    """Tokens in the order of their ids. It begins with `<pad>`, `<unk>`, `<bos>` and `<eos>`, and only grows.

    Attributes:
        tokens: By id.
        counts: By id: how often the token was seen, or 0 if it was not counted.
        ids: By token.
    """

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        self.tokens: list[str] = []
        self.counts: list[int] = []
        self.ids: dict[str, int] = {}
        self.extend(RESERVED)
        self.extend(tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, token: str, count: int = 0) -> int:
        """Add a token, and return its id. A known token keeps the one it has."""
        if not isinstance(token, str) or not token:
            raise SettingError(f"a token must be text that is not empty, not {token!r}")
        if token not in self.ids:
            self.ids[token] = len(self.tokens)
            self.tokens.append(token)
            self.counts.append(count)
        return self.ids[token]

    def extend(self, tokens: Iterable[str]) -> list[int]:
        if isinstance(tokens, str):
            raise TypeError("expected a list of tokens, not one string")
        return [self.add(token) for token in tokens]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Vocabulary":
        """Load a tokenizer's folder, a vocabulary.parquet, or a file with one token on each line."""
        found = read_path(storage.absolute(path))
        if TABLE in found:
            return cls.from_parquet(found[TABLE])
        if "vocab.txt" not in found:
            raise SettingError(f"{path} is neither a {TABLE} nor a list of tokens")
        try:
            return cls(filter(None, lines_of(found["vocab.txt"])))
        except UnicodeDecodeError:
            raise SettingError(f"{path} must be saved as UTF-8") from None

    def save_lines(self, path: str | os.PathLike[str]) -> None:
        """Write one token on each line, the reserved ones too."""
        for token in self.tokens:
            if not _LINE_BREAKS.isdisjoint(token):
                raise SettingError(f"the token {token!r} holds a line break. Save the tokenizer instead.")
        Path(path).write_bytes("".join(f"{token}\n" for token in self.tokens).encode())

    @classmethod
    def from_parquet(cls, content: bytes) -> "Vocabulary":
        try:
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            ids, tokens, counts = (table[name].to_pylist() for name in ("id", "token", "count"))
        except (pa.ArrowException, OSError, KeyError) as error:
            raise SettingError(f"{TABLE} must be Parquet with the columns id, token and count: {error}") from None
        vocabulary = cls()
        given_ids = [vocabulary.add(token, count) for token, count in zip(tokens, counts, strict=True)]
        if given_ids != ids:
            raise SettingError(f"{TABLE} must list distinct tokens by id, beginning with {', '.join(RESERVED)}")
        return vocabulary

    def to_parquet(self) -> bytes:
        columns = {"id": pa.array(range(len(self)), pa.int32()), "token": self.tokens, "count": self.counts}
        sink = io.BytesIO()
        pq.write_table(pa.table(columns), sink, compression="zstd", use_dictionary=False)
        return sink.getvalue()
