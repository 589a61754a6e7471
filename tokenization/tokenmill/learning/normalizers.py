"""The steps that `tokenizer.normalize` can name."""

import functools
import unicodedata
from collections.abc import Callable

import regex

from tokenmill.errors import SettingError, suggest

Normalizer = Callable[[str], str]


def strip_accents(text: str) -> str:
    """Remove the nonspacing marks. What else was composed, such as Hangul, is composed again."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", regex.sub(r"\p{Mn}+", "", unicodedata.normalize("NFD", text)))


def collapse_whitespace(text: str) -> str:
    """Make each run of white space one space."""
    collapsed: str = regex.sub(r"\s+", " ", text)
    return collapsed


NORMALIZERS: dict[str, Normalizer] = {
    "casefold": str.casefold,
    "lowercase": str.lower,
    "strip_accents": strip_accents,
    "collapse_whitespace": collapse_whitespace,
    "nfc": functools.partial(unicodedata.normalize, "NFC"),
    "nfkc": functools.partial(unicodedata.normalize, "NFKC"),
}


def normalizer(step: str | Normalizer) -> Normalizer:
    if not isinstance(step, str):
        return step
    if step not in NORMALIZERS:
        raise SettingError(f"{step!r} is none of {', '.join(NORMALIZERS)}.{suggest(step, NORMALIZERS)}")
    return NORMALIZERS[step]
