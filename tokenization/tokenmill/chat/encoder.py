"""From composed text to ids with a trained flag each. A token that overlaps a trained piece is trained on."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.chat.markup import ALIAS
from tokenmill.chat.misses import without_misses
from tokenmill.engines import Engine, byte_level
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition, byte_piece
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.kernels.arrays import Ragged, allocate, offsets_of
from tokenmill.kernels.hashing import same_bytes
from tokenmill.kernels.jit import Bytes, Int32s, inlined, kernel
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans, string_array, strings, with_slack
from tokenmill.shapes.encoded import Encoded, Flags

_SPACE, _TAB, _RETURN = b" \t\r"
_STRIPS_LEFT, _STRIPS_RIGHT = 1, 2


class Marked(NamedTuple):
    """Some texts, and in each the bytes at which training begins and ends, in turn."""

    texts: pa.Array
    edges: Ragged

    @classmethod
    def of(cls, documents: Sequence[list[bytes]]) -> Self:
        """Join each document's pieces, of which every second is trained on."""
        pieces = list(chain.from_iterable(documents))
        starts = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        counts = np.fromiter(map(len, documents), np.int64, len(documents))
        firsts = offsets_of(counts)
        ends = starts[1:] - np.repeat(starts[firsts[:-1]], counts)
        return cls(string_array(with_slack(b"".join(pieces)), starts[firsts]), Ragged(ends.astype(np.int32), firsts))


class _Spellings(NamedTuple):
    data: Bytes
    offsets: Int32s
    strips: Bytes
    """The sides on which each token takes in white space, by id."""


class MarkedEncoder:
    """An encoder whose engine knows an alias for each special token, and leaves the token's own text as text."""

    def __init__(self, definition: Definition, make_engine: Callable[[Definition], Engine]) -> None:
        special = [token for token in definition.added if token.special]
        aliased = definition.with_added(
            [token._replace(content=ALIAS + token.content, special=False) for token in special]
        )
        self.engine = make_engine(aliased)
        self._real_ids = np.array([*range(len(definition.tokens)), *(token.id for token in special)], np.int32)
        self._first_alias = len(definition.tokens)
        self._may_miss = any(token.normalized or token.single_word for token in special)
        self._spellings = definition.tables.get("spellings with aliases", lambda: _spell(aliased))

    @property
    def reference(self) -> Callable[[Sequence[str]], list[list[int]]] | None:
        """The reference encoder, like a Tokenizer's but for composed text."""
        if not isinstance(engine := self.engine, CompiledEngine):
            return None
        return lambda texts: [
            self._real_ids[ids].tolist()
            for ids in engine.reference_ids(self._texts_without_misses(strings(texts)).to_pylist())
        ]

    def is_disputed(self, text: str) -> bool:
        return isinstance(self.engine, CompiledEngine) and self.engine.is_disputed(text)

    def ids_of(self, texts: pa.Array) -> Ragged:
        ids = self.engine.encode(self._texts_without_misses(texts))
        _resolve_aliases(ids.values, self._first_alias, self._real_ids)
        return ids

    def encode(self, marked: Marked) -> Encoded:
        marked = self._without_misses(marked)
        ids = self.engine.encode(marked.texts)
        spans = Spans.of(marked.texts)
        trained: Flags = allocate(len(ids.values), np.bool_)
        is_spelled_out = np.empty(len(spans.starts), np.uint8)
        _flag(self._spellings, spans, marked.edges, ids, trained.view(np.uint8), is_spelled_out)
        for index in np.flatnonzero(is_spelled_out == 0).tolist():
            flags = self._by_offsets(spans.text(index), marked.edges.row(index))
            trained[ids.offsets[index] : ids.offsets[index + 1]] = flags
        _resolve_aliases(ids.values, self._first_alias, self._real_ids)
        return Encoded(ids, trained)

    def _without_misses(self, marked: Marked) -> Marked:
        """The texts without the aliases that the engine would leave as text."""
        if not self._may_miss:
            return marked
        documents = []
        for index, text in enumerate(marked.texts.to_pylist()):
            data = text.encode()
            pieces = [data[start:end].decode() for start, end in pairwise([0, *marked.edges.row(index).tolist()])]
            documents.append([piece.encode() for piece in without_misses(pieces, self.engine, self._first_alias)])
        return Marked.of(documents)

    def _texts_without_misses(self, texts: pa.Array) -> pa.Array:
        if not self._may_miss:
            return texts
        return self._without_misses(Marked.of([[text.encode()] for text in texts.to_pylist()])).texts

    def _by_offsets(self, text: str, edges: Int32s) -> Flags:
        """The trained flags of a text that the tokenizer changes, as by normalizing it."""
        begins_a_char = np.frombuffer(text.encode(), np.uint8) >> 6 != 0b10
        ranges = offsets_of(begins_a_char)[edges[: len(edges) // 2 * 2]].reshape(-1, 2)
        ranges = np.vstack((ranges[ranges[:, 0] < ranges[:, 1]], [len(text) + 1] * 2))
        _, starts, ends = (np.array(column, np.int64) for column in self.engine.places(text))
        following = ranges[np.searchsorted(ranges[:, 1], starts, side="right"), 0]
        flags: Flags = following < np.maximum(ends, starts + 1)
        return flags


def _spell(definition: Definition) -> _Spellings:
    steps = definition.steps("pre_tokenizer") + definition.steps("decoder")
    if any(step["type"] == "ByteLevel" for step in steps):
        spelled = [byte_level.bytes_of(token or "") for token in definition.tokens]
    else:
        as_bytes = {byte_piece(byte): bytes([byte]) for byte in range(256)}
        spelled = [
            as_bytes.get(token or "") or (token or "").replace(MARKER, " ").encode() for token in definition.tokens
        ]
    strips = np.zeros(len(spelled), np.uint8)
    for token in definition.added:
        spelled[token.id] = token.content.encode()
        strips[token.id] = (_STRIPS_LEFT if token.lstrip else 0) | (_STRIPS_RIGHT if token.rstrip else 0)
    return _Spellings(with_slack(b"".join(spelled)), offsets_of(list(map(len, spelled))).astype(np.int32), strips)


@kernel
def _resolve_aliases(ids: Int32s, first_alias: int, real_ids: Int32s) -> None:
    for place in range(len(ids)):
        if get(ids, place) >= first_alias:
            put(ids, place, get(real_ids, get(ids, place)))


@kernel
def _flag(
    spellings: _Spellings, spans: Spans, edges: Ragged, ids: Ragged, trained: Bytes, is_spelled_out: Bytes
) -> None:
    """Follow each text with its tokens' spellings. Where they part, `is_spelled_out` is 0 and the flags are void."""
    for row in range(len(spans.starts)):
        first = spans.starts[row]
        end = spans.ends[row]
        at = first
        # The range at hand runs from this edge to the next. The last edge, which is the text's end, begins none.
        edge = edges.offsets[row]
        last_edge = edges.offsets[row + 1] - 1
        for index in range(ids.offsets[row], ids.offsets[row + 1]):
            stop = _token_end(spellings, get(ids.values, index), spans.data, at, end)
            if stop < 0:
                at = -1
                break
            while edge < last_edge and first + get(edges.values, edge + 1) <= max(at, first + get(edges.values, edge)):
                edge += 2
            overlaps = edge < last_edge and first + get(edges.values, edge) < max(stop, at + 1)
            put(trained, index, 1 if overlaps else 0)
            at = stop
        is_spelled_out[row] = at == end


@inlined
def _token_end(spellings: _Spellings, id_: int, data: Bytes, at: int, end: int) -> int:
    """Where a token that begins at `at` ends, or -1 if the text there is another."""
    start = get(spellings.offsets, id_)
    size = get(spellings.offsets, id_ + 1) - start
    strips = get(spellings.strips, id_)
    if strips & _STRIPS_LEFT:
        at = _after_spaces(data, at, end)
    if at + size > end or not same_bytes(data, at, spellings.data, start, size):
        # Its first space may be one that the tokenizer put before the text.
        is_marked = size > 0 and get(spellings.data, start) == _SPACE
        size -= 1
        if not is_marked or at + size > end or not same_bytes(data, at, spellings.data, start + 1, size):
            return -1
    return _after_spaces(data, at + size, end) if strips & _STRIPS_RIGHT else at + size


@inlined
def _after_spaces(data: Bytes, at: int, end: int) -> int:
    while at < end and (get(data, at) == _SPACE or _TAB <= get(data, at) <= _RETURN):
        at += 1
    return at
