"""What CLD2 and fastText make of texts. They hold the GIL, so these functions may be called in another process."""

import functools
import os
import struct
import threading
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Guess = tuple[str, float]
"""A language or a label, and its share of a text or its probability."""
UNKNOWN: Guess = ("un", 0.0)

_LABEL = "__label__"
_TODAY_S_CODES = {"iw": "he", "jw": "jv"}
_PLANE_ENDS = "".join(rf"\x{{{plane:x}fffe}}\x{{{plane:x}ffff}}" for plane in range(17))
_REFUSED_BY_CLD2 = rf"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\x{{fdd0}}-\x{{fdef}}{_PLANE_ENDS}]"
_loading = threading.Lock()


class Classifier(NamedTuple):
    """A fastText model. A process loads each once."""

    path: str
    sha256: str


def bare_label(label: str) -> str:
    return label.removeprefix(_LABEL)


def languages_of_cld2() -> list[str]:
    import pycld2

    detected = set(pycld2.DETECTED_LANGUAGES)
    return [_TODAY_S_CODES.get(code, code) for name, code in pycld2.LANGUAGES if name in detected]


def guesses_of_cld2(texts: pa.Array) -> list[Guess]:
    import pycld2

    def guess(text: bytes) -> Guess:
        _, code, percent, _ = pycld2.detect(text, isPlainText=True)[2][0]
        return _TODAY_S_CODES.get(code, code), percent / 100

    return list(
        map(guess, pc.replace_substring_regex(texts, _REFUSED_BY_CLD2, " ").cast(pa.large_binary()).to_pylist())
    )


def labels_of(model: Classifier) -> list[str]:
    """A model's labels. fastText takes a truncated file without an error, so the size of its last matrix is checked."""
    loaded = _loaded(model)
    settings = loaded.f.getArgs()
    labels = list(map(bare_label, loaded.get_labels()))
    shape = struct.pack("<qq", len(labels), settings.dim)
    with open(model.path, "rb") as file:
        file.seek(max(0, os.path.getsize(model.path) - 4 * len(labels) * settings.dim - len(shape)))
        is_whole = file.read(len(shape)) == shape or settings.qout
    if settings.model.name != "supervised" or not is_whole:
        raise ValueError("no whole classifier")
    return labels


def likeliest_labels(model: Classifier, texts: pa.Array) -> list[Guess]:
    return [next(iter(found.items()), UNKNOWN) for found in _predictions(model, texts, 1)]


def probabilities_of(label: str, model: Classifier, texts: pa.Array) -> list[float]:
    return [found.get(label, 0.0) for found in _predictions(model, texts, -1)]


def _predictions(model: Classifier, texts: pa.Array, most: int) -> list[dict[str, float]]:
    """fastText takes one line for each text, and gives probabilities a little above 1."""
    predict = _loaded(model).predict
    lines = pc.replace_substring(texts, "\n", " ").to_pylist()
    found = (zip(*predict(line, k=most), strict=True) for line in lines)
    return [{bare_label(label): min(1.0, float(chance)) for label, chance in own} for own in found]


def _loaded(model: Classifier) -> Any:
    with _loading:
        return _load(model)


@functools.lru_cache(maxsize=4)
def _load(model: Classifier) -> Any:
    import fasttext

    return fasttext.load_model(model.path)
