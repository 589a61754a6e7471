"""Holding a compiled engine to the reference, on a little of every part of every run.

The reference is too slow for whole documents. It gets a passage from anywhere in one, and its ids must stand at that
place among those that the document was given. Where they don't, the cut may be to blame, and the whole document
decides.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import pyarrow as pa

from tokenmill.engines import Engine
from tokenmill.errors import RecordError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Bytes, Int32s
from tokenmill.kernels.spans import Spans, strings

_PASSAGES = 4
_PASSAGE_BYTES = 1024
_COUNTED_AT_ONCE = 1 << 20
_EDGE_IDS = 8
"""How many ids at a cut a passage may have that differ from its document's."""


class Checked(Protocol):
    """A tokenizer, or its encoder of conversations."""

    engine: Engine

    @property
    def reference(self) -> Callable[[Sequence[str]], list[list[int]]] | None: ...

    def is_disputed(self, text: str) -> bool: ...


class _Passage(NamedTuple):
    document: int
    before: Bytes
    text: str
    after: Bytes


def spot_check(tokenizer: Checked, texts: pa.Array, ids: Ragged, seed: str = "") -> int:
    """Compare a few passages, which the seed picks. Returns the bytes compared."""
    if tokenizer.reference is None or not len(texts):
        return 0
    spans = Spans.of(texts)
    passages = _pick(spans, random.Random(seed))
    for passage, theirs in zip(passages, tokenizer.reference([one.text for one in passages]), strict=True):
        ours = ids.row(passage.document)
        if _agree(tokenizer, passage, ours, theirs):
            continue
        whole = spans.text(passage.document)
        if not tokenizer.is_disputed(whole) and tokenizer.reference([whole]) != [ours.tolist()]:
            raise RecordError(
                passage.document,
                f"the {tokenizer.engine.name} engine and `tokenizers` give different ids for it. Please report "
                "this. To run the job on that library instead, set tokenizer.engine: reference and add --overwrite.",
            )
    return sum(len(passage.text.encode()) for passage in passages)


def _pick(spans: Spans, rng: random.Random) -> list[_Passage]:
    """Pick passages. Each byte is as likely as any other, and one passage is the end of the longest document."""
    sizes = spans.ends - spans.starts
    longest = int(sizes.argmax())
    middles = [(longest, int(sizes[longest]))]
    if sizes.any():
        documents = rng.choices(range(len(sizes)), cum_weights=cast(Any, np.cumsum(sizes)), k=_PASSAGES - 1)
        middles += [(document, rng.randrange(sizes[document])) for document in sorted(set(documents))]
    passages = {}
    for document, middle in middles:
        content = spans.data[spans.starts[document] : spans.ends[document]]
        start = max(0, min(middle - _PASSAGE_BYTES // 2, len(content) - _PASSAGE_BYTES))
        end = start + _PASSAGE_BYTES
        passages[document, start] = _Passage(document, content[:start], _decoded(content[start:end]), content[end:])
    return list(passages.values())


def _agree(tokenizer: Checked, passage: _Passage, ours: Int32s, theirs: list[int]) -> bool:
    if not len(passage.before) and not len(passage.after):
        return bool(ours.tolist() == theirs)
    # The engine says how many ids lie between the passage and the nearer end of the document.
    if len(passage.before) <= len(passage.after):
        first = _count_ids(tokenizer, passage.before)
    else:
        first = len(ours) - _count_ids(tokenizer, passage.after) - len(theirs)
    cuts = 1 + min(len(passage.before), len(passage.after)) // _COUNTED_AT_ONCE
    nearby = ours[max(0, first - cuts * _EDGE_IDS) : max(0, first + len(theirs) + cuts * _EDGE_IDS)]
    inner = np.array(theirs[_EDGE_IDS:-_EDGE_IDS], np.int32)
    return inner.tobytes() in nearby.tobytes()


def _count_ids(tokenizer: Checked, content: Bytes) -> int:
    pieces = (content[start : start + _COUNTED_AT_ONCE] for start in range(0, len(content), _COUNTED_AT_ONCE))
    return sum(len(tokenizer.engine.encode(strings([_decoded(piece)])).values) for piece in pieces)


def _decoded(content: Bytes) -> str:
    """The text, without a character that the cut has broken."""
    return content.tobytes().decode(errors="ignore")
