"""Text to ids to rows: engines, vocabularies, windows, padding and packing. Nothing here needs Beam."""

from typing import TYPE_CHECKING

from tokenmill.errors import DataError, SettingError, TokenmillError
from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill.chess.engine import chess_tokenizer
    from tokenmill.collator import Collator
    from tokenmill.learning.counted import CountedTokenizer
    from tokenmill.learning.vocabulary import Vocabulary
    from tokenmill.loading.loader import load_tokenizer
    from tokenmill.reranking import Windower, best_scores
    from tokenmill.tokenizer import Tokenizer

__all__ = [
    "Collator",
    "CountedTokenizer",
    "DataError",
    "SettingError",
    "Tokenizer",
    "TokenmillError",
    "Vocabulary",
    "Windower",
    "best_scores",
    "chess_tokenizer",
    "load_tokenizer",
]
__getattr__ = on_first_use(
    __name__,
    {
        "Collator": "collator",
        "CountedTokenizer": "learning.counted",
        "Tokenizer": "tokenizer",
        "Vocabulary": "learning.vocabulary",
        "Windower": "reranking",
        "best_scores": "reranking",
        "chess_tokenizer": "chess.engine",
        "load_tokenizer": "loading.loader",
    },
)
