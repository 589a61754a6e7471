"""Adding merges to a BPE tokenizer: to a blank one, which only has the bytes, or to a pretrained one."""

import io
import itertools
import json
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.engines import Engine, Unsupported
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.byte_level import ALPHABET, bytes_of, with_pattern
from tokenmill.engines.definition import Definition, Json, byte_piece
from tokenmill.engines.reference import Reference
from tokenmill.engines.sentencepiece.bpe import SentencePieceBpe
from tokenmill.engines.sentencepiece.rewrites import MARKING
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import Spans
from tokenmill.learning.subwords.merging import BARRIER, learn_merges

_UNCOVERED = 0.0005
"""The share of the characters that may still fall back to bytes, as in SentencePiece."""


class Extended(NamedTuple):
    whole: Json
    """The new tokenizer.json."""
    made_of: list[list[int]]
    """For each new token: the ids of its parts, which may be new themselves."""


def check_extensible(definition: Definition) -> None:
    """Raise Unsupported unless merges can be added, and can only ever save tokens."""
    if definition.kind != "BPE":
        raise Unsupported(f"a {definition.kind} model, and only BPE has merges to add to")
    model = definition.model
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise Unsupported("a prefix or suffix on the parts of words")
    if not (definition.is_byte_level or model.get("byte_fallback")):
        raise Unsupported("no tokens for bytes")


def extended(blank: Definition, pieces: pa.Array, weights: Int64s, most: int, least: int) -> Extended:
    """The tokenizer with up to `most` new tokens, whose merges come after all of its own."""
    whole = json.loads(blank.content)
    tokens = [token or "" for token in blank.tokens]
    made_of = []
    if not blank.is_byte_level:
        characters = _lacking_characters(blank, pieces, weights, least)[: (most + 1) // 2]
        made_of = [[blank.ids[byte_piece(byte)] for byte in char.encode()] for char in characters]
        tokens += characters
    # Those that are not in the model would take the ids after its last one.
    vocabulary = whole["model"]["vocab"] = {token: id_ for id_, token in enumerate(tokens) if token}
    has_merges = bool(whole["model"]["merges"]) or not blank.is_byte_level
    known = Spans.of_bytes([bytes_of(token) if blank.is_byte_level else token.encode() for token in tokens])
    if has_merges:
        begun = _model_alone(whole, blank.is_byte_level).encode(pieces)
        symbols = np.arange(len(tokens), dtype=np.int32)
        symbols[[vocabulary[one] for one in map(byte_piece, range(256)) if one in vocabulary]] = BARRIER
    else:
        spans = Spans.of(pieces)
        begun = Ragged(cast(Any, spans.data), np.append(spans.starts, spans.ends[-1]))
        symbols = np.array([vocabulary.get(char, BARRIER) for char in ALPHABET], np.int32)
    learned = learn_merges(begun, weights, symbols, known, most - len(made_of), least)
    for left, right in learned:
        tokens.append(tokens[left] + tokens[right])
    vocabulary.update(zip(tokens[len(known.starts) :], itertools.count(len(known.starts))))
    merges = whole["model"]["merges"]
    pairs = [(tokens[left], tokens[right]) for left, right in learned]
    merges += map(" ".join, pairs) if merges and isinstance(merges[0], str) else pairs
    return Extended(whole, made_of + learned)


def table_of_new_tokens(extension: Extended) -> bytes:
    """A Parquet file with each new token, and the old ids that it is made of."""
    vocabulary = extension.whole["model"]["vocab"]
    tokens = list(vocabulary.items())[len(vocabulary) - len(extension.made_of) :]
    old_ids: dict[int, list[int]] = {}
    for (_, id_), parts in zip(tokens, extension.made_of, strict=True):
        old_ids[id_] = [old for part in parts for old in old_ids.get(part, [part])]
    schema = pa.schema({"id": pa.int32(), "token": pa.string(), "old_ids": pa.list_(pa.int32())})
    sink = io.BytesIO()
    pq.write_table(pa.table([list(old_ids), [token for token, _ in tokens], list(old_ids.values())], schema), sink)
    return sink.getvalue()


def _model_alone(whole: Json, is_byte_level: bool) -> Engine:
    """An engine that takes each text as one piece."""
    bare: Json = {"added_tokens": [], "normalizer": None if is_byte_level else MARKING, "post_processor": None}
    parsed = (with_pattern(whole, None) if is_byte_level else whole | {"pre_tokenizer": None}) | bare
    definition = Definition(b"", parsed)
    try:
        return (ByteLevelBpe if is_byte_level else SentencePieceBpe)(definition, parse_special=False)
    except Unsupported:
        return Reference(definition, parse_special=False)


def _lacking_characters(blank: Definition, pieces: pa.Array, weights: Int64s, least: int) -> list[str]:
    """The characters beyond ASCII that fall back to bytes and should have a token, the most frequent first."""
    points = np.frombuffer("".join(texts := pieces.to_pylist()).encode("utf-32-le"), np.uint32)
    counts = np.bincount(points, np.repeat(weights, list(map(len, texts))))
    frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)].tolist()
    lacking = [point for point in frequent if point > 0x7F and chr(point) not in blank.ids]
    uncovered = np.cumsum(counts[lacking][::-1])[::-1]
    return [chr(point) for point, rest in zip(lacking, uncovered, strict=True) if rest > _UNCOVERED * counts.sum()]
