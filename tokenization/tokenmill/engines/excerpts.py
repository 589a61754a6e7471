"""A tokenizer with only the tokens that occur in a few texts, which gives those texts the same tokens as the whole.

`tokenizers` loads such an excerpt in milliseconds. All of Llama 3 takes it half a second and 190 MB.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.definition import Definition, byte_piece
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, kernel
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.trie import NONE, ROOT, build_trie, step, value_at

_RESULT = 2
_FEWEST_TOKENS = 1 << 16
"""A smaller vocabulary loads whole in the time of a dozen excerpts, and a job makes more than that."""
_TOKENS_FOR_AN_EXCERPT = 1000
"""About half as many as load in the time of one excerpt."""


def is_worth_an_excerpt(definition: Definition, made: int) -> bool:
    """Whether to make another. A long job does better with the whole, but a Unigram model would take a gigabyte."""
    size = len(definition.tokens)
    is_early = definition.kind == "BPE" and made * _TOKENS_FOR_AN_EXCERPT < size
    return size >= _FEWEST_TOKENS and (is_early or definition.kind == "Unigram")


class Excerpts(NamedTuple):
    """What it takes to make excerpts of a BPE or Unigram model without its file."""

    tokens: str
    """The model's own tokens, end to end in the order of their ids."""
    offsets: Int64s
    trie: Int32s
    """From the bytes that a token stands for to its id."""
    always: Bytes
    """By id, whether a token can play a part in a text in which it doesn't occur."""
    merges: Int32s
    """Three rows, of left, right and result, with all the merges that the file lists."""
    scores: NDArray[np.float64]

    def covering(self, spans: Spans, whole: Definition) -> tuple[Definition, Int32s]:
        """The excerpt for texts as the model gets them, and the whole tokenizer's id for each of its own."""
        occurs = self.always.copy()
        _mark_occurring(self.trie, spans, occurs)
        kept = np.flatnonzero(occurs)
        places = zip(kept.tolist(), self.offsets[kept].tolist(), self.offsets[kept + 1].tolist(), strict=True)
        tokens = {id_: self.tokens[start:end] for id_, start, end in places}
        model = self._unigram(tokens, whole.unknown_id) if whole.kind == "Unigram" else self._bpe(tokens, occurs)
        parsed = whole.json | {"model": whole.model | model, "post_processor": None}
        excerpt = Definition(json.dumps(parsed, check_circular=False).encode(), parsed)
        added = {token.content: token.id for token in whole.added}
        return excerpt, np.array([*tokens, *(added[token or ""] for token in excerpt.tokens[len(tokens) :])], np.int32)

    def _unigram(self, tokens: dict[int, str], unknown: int | None) -> dict[str, Any]:
        ids: list[Any] = list(tokens)
        vocabulary = list(zip(tokens.values(), self.scores[ids].tolist(), strict=True))
        return {"vocab": vocabulary, "unk_id": ids.index(unknown)}

    def _bpe(self, tokens: dict[int, str], occurs: Bytes) -> dict[str, Any]:
        making = self.merges[:, np.flatnonzero(occurs.view(np.bool_).take(self.merges[_RESULT]))]
        lefts, rights, _ = (map(tokens.__getitem__, row) for row in making[:, occurs[making].all(axis=0)].tolist())
        merges: list[Any] = list(zip(lefts, rights, strict=True))
        if not any(" " in token or token.startswith("#version") for token in tokens.values()):
            merges = list(map(" ".join, merges))  # The older form loads in half the time.
        return {"vocab": {token: id_ for id_, token in enumerate(tokens.values())}, "merges": merges}


def build_excerpts(definition: Definition, spelling: Callable[[str], bytes]) -> Excerpts:
    """Index the whole file. `spelling` gives the bytes that a token stands for, or none if no text can hold it."""
    ids = definition.model_ids
    always = np.zeros(len(definition.tokens), np.uint8)
    stand_ins = [*map(byte_piece, range(256)), definition.model.get("unk_token")]
    always[[ids[token] for token in (*stand_ins, *(one.content for one in definition.added)) if token in ids]] = 1
    always[min(ids.values())] = 1  # A vocabulary can't be empty, though the texts may be.
    merges = np.empty((3, 0), np.int32)
    scores = np.empty(0)
    if definition.kind == "Unigram":
        entries = definition.whole["model"]["vocab"]
        tokens = [piece for piece, _ in entries]
        scores = np.array([score for _, score in entries], np.float64)
        always[definition.unknown_id] = 1
        always[scores.argmin()] = 1  # The least likely piece sets the score of the unknown one.
    else:
        by_id = {id_: token for token, id_ in ids.items()}
        tokens = [by_id.get(id_, "") for id_ in range(len(always))]
        merges = np.ascontiguousarray(definition.merges().T, np.int32)
    trie = build_trie({spelling(token): id_ for token, id_ in ids.items()})
    definition.forget_whole()
    return Excerpts("".join(tokens), offsets_of(list(map(len, tokens))), trie, always, merges, scores)


@kernel
def _mark_occurring(trie: Int32s, spans: Spans, occurs: Bytes) -> None:
    for span in range(len(spans.starts)):
        for start in range(spans.starts[span], spans.ends[span]):
            node = ROOT
            for at in range(start, spans.ends[span]):
                node = step(trie, node, get(spans.data, at))
                if node == NONE:
                    break
                if value_at(trie, node) != NONE:
                    put(occurs, value_at(trie, node), 1)
