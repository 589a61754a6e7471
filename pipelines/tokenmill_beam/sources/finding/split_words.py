"""The words by which a file, a folder or a split says what it is for."""

import functools
import re

from tokenmill_beam.settings.paths import TRAIN

VALIDATION = "validation"
TEST = "test"
EVALUATION_WORDS = ("eval", "evaluation")

_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev", "heldout", "holdout", "testa"), VALIDATION),
    **dict.fromkeys(("test", "testing", "devtest", "testb", *EVALUATION_WORDS), TEST),
}
_WORD = re.compile(r"(?i:h[eo]ld[-_ ]?out)(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ONE_DIGIT = str.maketrans("123456789", "0" * 9)
_COMPOUND = re.compile(rf"(?:news)?({'|'.join(_SPLITS)})(?:sets?|data|split)?")


def words_in(name: str) -> list[str]:
    """The words of a name in lower case, also out of camelCase."""
    return [re.sub("[-_ ]", "", word).lower() for word in _WORD.findall(name)]


def split_words_in(name: str) -> list[str]:
    """The words that name a split. Each is a word of its own, or the core of one such as `testset` or `newstest`."""
    return [found[1] for found in map(_COMPOUND.fullmatch, words_in(name)) if found]


def splits_named_in(name: str) -> set[str]:
    return set(_splits_named_in(name.translate(_ONE_DIGIT)))


@functools.lru_cache(maxsize=1024)
def _splits_named_in(name: str) -> frozenset[str]:
    """The splits in a name. They are cached, as most files of a corpus have one name but for its digits."""
    return frozenset(_SPLITS[word] for word in split_words_in(name))
