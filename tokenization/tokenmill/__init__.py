"""Text to ids to rows: engines, vocabularies, windows, padding and packing. Nothing here needs Beam."""

from typing import TYPE_CHECKING

from tokenmill.errors import DataError, SettingError, TokenmillError
from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill.loading import load_tokenizer
    from tokenmill.tokenizer import Tokenizer

__all__ = ["DataError", "SettingError", "Tokenizer", "TokenmillError", "load_tokenizer"]
__getattr__ = on_first_use(__name__, {"load_tokenizer": "loading", "Tokenizer": "tokenizer"})
