"""A tokenizer.json from a SentencePiece model, which is a protocol buffer."""

import base64
import json
import struct
import unicodedata
from collections import defaultdict
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tokenmill.engines.added import AddedToken
from tokenmill.engines.definition import Json
from tokenmill.engines.sentencepiece.marking import OUTER_SPACES, SPACE_RUNS, start_unless
from tokenmill.engines.sentencepiece.precompiled import Precompiled
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.errors import SettingError
from tokenmill.loading.makers.merges import merges_for
from tokenmill.loading.makers.ranks import Converted
from tokenmill.loading.makers.sentencepiece_configs import Changes

# The numbers of the fields in a model, in a piece, in the trainer's settings and in the normalizer's.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _KIND = 1, 2, 3
_MODEL_TYPE, _MARKS_ENDS, _BYTE_FALLBACK = 3, 24, 35
_ROLE_FIELDS = {"bos_token": (46, b"<s>"), "eos_token": (47, b"</s>"), "pad_token": (48, b"<pad>")}
_NAME, _RULES, _ADDS_PREFIX, _REMOVES_SPACES, _MARKS_SPACES = range(1, 6)
_UNIGRAM, _BPE = 1, 2

_BYTE_PIECE_CHARS = len("<0x00>")


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class _Piece(NamedTuple):
    text: str
    score: float
    kind: _Kind


class _Message:
    def __init__(self, content: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        message = Empty.FromString(content)
        for field in UnknownFieldSet(message):
            self.fields[field.field_number].append(field.data)

    def get(self, number: int, default: Any) -> Any:
        return self.fields[number][-1] if self.fields[number] else default


def from_model(content: bytes, changes: Changes) -> Converted:
    try:
        model = _Message(content)
        pieces = [_read_piece(_Message(piece)) for piece in model.fields[_PIECES]]
        trainer = _Message(model.get(_TRAINER, b""))
        normalizer = _Message(model.get(_NORMALIZER, b""))
    except (DecodeError, struct.error):
        raise SettingError("it is no SentencePiece model and no tiktoken rank file, or it is cut short") from None
    kinds = [piece.kind for piece in pieces]
    if _Kind.UNKNOWN not in kinds or not model.fields[_NORMALIZER]:
        raise SettingError("it is no SentencePiece model, or it is cut short")
    model_type = trainer.get(_MODEL_TYPE, _UNIGRAM)
    if model_type not in (_UNIGRAM, _BPE):
        raise SettingError("it is a SentencePiece model of words or characters, and only BPE and Unigram are read")
    if trainer.get(_MARKS_ENDS, False) or not normalizer.get(_MARKS_SPACES, True) or _Kind.UNUSED in kinds:
        raise SettingError("a tokenizer.json can't state its markers after words, its bare spaces or its unused pieces")

    unknown = kinds.index(_Kind.UNKNOWN)
    parts = _bpe(pieces, unknown) if model_type == _BPE else _unigram(pieces, unknown)
    parts["model"]["byte_fallback"] = bool(trainer.get(_BYTE_FALLBACK, False))
    added = _added_tokens(pieces, changes.cut_first)
    symbols = [token.content for token in added if token.normalized]
    cleaners = _cleaners(normalizer)
    _check_symbols(symbols, cleaners)
    marks_parts = changes.may_mark and not changes.marks_once and normalizer.get(_ADDS_PREFIX, True)
    if changes.marks_once:
        if cleaners:
            raise SettingError("a tokenizer.json can't state `legacy: false` for a model that normalizes its text")
        parts["pre_tokenizer"] = _metaspace("first", split=False)
    steps = [*cleaners, *([_first_marker(symbols)] if marks_parts else []), _replacing("String", " ", MARKER)]
    definition = {
        "version": "1.0",
        "added_tokens": [token._asdict() for token in added],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "decoder": _decoder(marks_parts or changes.marks_once),
        **parts,
    }
    controls = {piece.text for piece in pieces if piece.kind == _Kind.CONTROL}
    named = {key: trainer.get(*field).decode() for key, field in _ROLE_FIELDS.items()}
    roles = {key: token for key, token in named.items() if token in controls} | {"unk_token": pieces[unknown].text}
    return json.dumps(definition, ensure_ascii=False).encode(), roles


def _read_piece(piece: _Message) -> _Piece:
    [score] = struct.unpack("<f", struct.pack("<I", piece.get(_SCORE, 0)))
    return _Piece(piece.get(_TEXT, b"").decode(), score, _Kind(piece.get(_KIND, _Kind.NORMAL)))


def _added_tokens(pieces: list[_Piece], cut_first: tuple[str, ...]) -> list[AddedToken]:
    """The model's added tokens. A symbol that the user defined is found whole, in the normalized text."""
    added = []
    for id_, piece in enumerate(pieces):
        if piece.kind in (_Kind.UNKNOWN, _Kind.CONTROL):
            added.append(AddedToken(id_, piece.text))
        elif piece.kind == _Kind.USER_DEFINED:
            added.append(AddedToken(id_, piece.text, special=False, normalized=piece.text not in cut_first))
    return added


def _bpe(pieces: list[_Piece], unknown: int) -> Json:
    normal = {piece.text: id_ for id_, piece in enumerate(pieces) if piece.kind == _Kind.NORMAL}
    # Runs of markers share one score. The leftmost pair then goes first, so a run grows as far as it can.
    in_order = sorted(normal, key=lambda text: (-pieces[normal[text]].score, -len(text)))
    model = {
        "type": "BPE",
        "unk_token": pieces[unknown].text,
        "fuse_unk": True,
        "vocab": {piece.text: id_ for id_, piece in enumerate(pieces)},
        "merges": merges_for(in_order, normal),
    }
    return {"model": model}


def _unigram(pieces: list[_Piece], unknown: int) -> Json:
    """The parts of a Unigram. The library would find `<0x41>` in text, unless it scores less than its characters."""
    least = min(piece.score for piece in pieces)
    scores = [least * (_BYTE_PIECE_CHARS + 1) if piece.kind == _Kind.BYTE else piece.score for piece in pieces]
    vocabulary = [[piece.text, score] for piece, score in zip(pieces, scores, strict=True)]
    spans_words = any(MARKER in piece.text[1:] for piece in pieces if piece.kind == _Kind.NORMAL)
    return {
        "pre_tokenizer": _metaspace("never", split=not spans_words),
        "model": {"type": "Unigram", "unk_id": unknown, "vocab": vocabulary},
    }


def _metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARKER, "prepend_scheme": scheme, "split": split}


def _cleaners(settings: _Message) -> list[Json]:
    steps: list[Json] = []
    if rules := settings.get(_RULES, b""):
        if b"nfkc" in settings.get(_NAME, b""):
            steps.append({"type": "NFC"})  # The library's own use of the rules would lose a letter's second mark.
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()})
    if settings.get(_REMOVES_SPACES, True):
        steps += [_replacing("Regex", OUTER_SPACES, ""), _replacing("Regex", SPACE_RUNS, " ")]
    return steps


def _check_symbols(symbols: list[str], cleaners: list[Json]) -> None:
    """Refuse symbols that the normalizer changes. SentencePiece shields them from it, and the library can't."""
    normalized = [symbol.replace(" ", MARKER) for symbol in symbols]
    for step in cleaners if symbols else ():
        if step["type"] == "NFC":
            normalized = [unicodedata.normalize("NFC", text) for text in normalized]
        elif step["type"] == "Precompiled":
            rules = Precompiled.read(step["precompiled_charsmap"])
            normalized = [rules.trace(text).text for text in normalized]
    for symbol, text in zip(symbols, normalized, strict=True):
        if text != symbol:
            raise SettingError(f"a tokenizer.json can't keep its normalizer from changing its symbol {symbol!r}")


def _first_marker(symbols: list[str]) -> Json:
    """The step that puts a marker before a text. The library normalizes symbols too, and they must not get one."""
    return _replacing("Regex", start_unless(symbols), MARKER) if symbols else {"type": "Prepend", "prepend": MARKER}


def _decoder(has_first_marker: bool) -> Json:
    steps = [_replacing("String", MARKER, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if has_first_marker:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}


def _replacing(kind: str, pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}
