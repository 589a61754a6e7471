"""Text to ids to rows: engines, vocabularies, windows, padding and packing. Nothing here needs Beam."""

import importlib
from typing import TYPE_CHECKING, Any

from tokenmill.errors import DataError, SettingError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.loading import load_tokenizer
    from tokenmill.tokenizer import Tokenizer

__all__ = ["DataError", "SettingError", "Tokenizer", "TokenmillError", "load_tokenizer"]

_HOMES = {"load_tokenizer": "loading", "Tokenizer": "tokenizer"}


def __getattr__(name: str) -> Any:
    # Importing on first use spares `tokenmill --help` the wait for Numba.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
