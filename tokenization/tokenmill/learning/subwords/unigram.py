"""Unigram: a blank tokenizer, and its pieces as `sentencepiece` chooses them from the counts of words."""

import io
import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.engines.definition import Definition, Json, byte_piece
from tokenmill.engines.sentencepiece.rewrites import MARKER, MARKING
from tokenmill.errors import DataError
from tokenmill.kernels.jit import Int64s

_BYTE_PIECE_CHARS = len(byte_piece(0))
_ALWAYS_THERE = f"{MARKER}<>x0123456789ABCDEF"
"""The library would find `<0x41>` in a text, unless that scores less than its characters."""
_LONGEST_WORD = 1000
"""Characters. The trainer skips a line of over 4,192 bytes."""
_TEXT_FOR_A_DISTINCT_BYTE = 3
_THREADS = 4
"""The sums of its threads round differently for another number."""
_CONTROLS, _PICTURES = "\0\t\n\r", "␀␉␊␍"
"""What the trainer can't take within a line, and what stands in for it there."""
_HIDDEN, _SHOWN = str.maketrans(_CONTROLS, _PICTURES), str.maketrans(_PICTURES, _CONTROLS)


def blank_unigram(special_tokens: list[str], unknown: int, normalizers: list[Json]) -> Json:
    """The parts of a tokenizer.json that falls back to bytes, and decodes to the very text that it was given."""
    pieces = [*special_tokens, *map(byte_piece, range(256)), *_ALWAYS_THERE]
    unmarking = {"type": "Replace", "pattern": {"String": MARKER}, "content": " "}
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*normalizers, MARKING]},
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": [unmarking, {"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "Unigram", "unk_id": unknown, "vocab": [[one, 0.0] for one in pieces], "byte_fallback": True},
    }


def with_pieces(blank: Definition, words: pa.Array, weights: Int64s, most: int, most_bytes: int) -> Json:
    """The tokenizer with up to `most` more pieces. `most_bytes` is the limit on the distinct words."""
    whole: Json = json.loads(blank.content)
    words, weights = _thinned(words, weights, _TEXT_FOR_A_DISTINCT_BYTE * most_bytes)
    scores = _trained(words, weights, most + len(_ALWAYS_THERE), most + len(blank.tokens)) if len(words) else {}
    least = min(scores.values(), default=-1.0)
    vocabulary = whole["model"]["vocab"]
    for entry in vocabulary[len(blank.added) :]:
        is_a_byte = len(entry[0]) == _BYTE_PIECE_CHARS
        entry[1] = least * (_BYTE_PIECE_CHARS + 1) if is_a_byte else scores.get(entry[0], least)
    vocabulary += [[piece, score] for piece, score in scores.items() if piece not in blank.ids][:most]
    return whole


def _thinned(words: pa.Array, weights: Int64s, most_bytes: int) -> tuple[pa.Array, Int64s]:
    """The words in order, with the counts that they would have in an even sample of the text, of about `most_bytes`.

    The trainer writes each word out as often as it was counted, and takes time and memory for all of that.
    """
    order = pc.sort_indices(words).to_numpy()
    words, weights = words.take(order), weights[order]
    size = int(pc.binary_length(words).to_numpy() @ weights)
    if size > most_bytes:
        weights = np.diff((np.cumsum(weights) * (most_bytes / size)).astype(np.int64), prepend=0)
    return words.filter(weights > 0), weights[weights > 0]


def _trained(words: pa.Array, weights: Int64s, size: int, total: int) -> dict[str, float]:
    """The scores of `size` pieces, which make a vocabulary of `total` ids."""
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_lines(words, weights),
            model_writer=model,
            input_format="tsv",
            vocab_size=size + 1,
            hard_vocab_limit=False,
            bos_id=-1,
            eos_id=-1,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            split_digits=True,
            allow_whitespace_only_pieces=True,
            num_threads=_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. (\d+) vs (\d+)", str(error))
        lacking = needed and f"max_size must be at least {total + int(needed[2]) - int(needed[1]):,} for its characters"
        raise DataError(f"sentencepiece can't train on this corpus: {lacking or error}") from None
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {trained.id_to_piece(id_).translate(_SHOWN): trained.get_score(id_) for id_ in range(1, len(trained))}


def _lines(words: pa.Array, weights: Int64s) -> Iterator[str]:
    """The words with their counts. One of each is followed by a digit, which joins nothing.

    The trainer's candidates are the strings that go on in more than one way, and " from" alone would be none.
    """
    for word, weight in zip(words.to_pylist(), weights.tolist(), strict=True):
        line = word[:_LONGEST_WORD].translate(_HIDDEN)
        yield f"{line}\t{max(1, weight - 1)}"
        if weight > 1:
            yield f"{line}0\t1"
