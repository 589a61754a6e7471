"""From a name or a path to a Tokenizer."""

import contextlib
import importlib
import json
import os
import threading
from collections.abc import Iterator
from typing import Literal

from tokenmill.errors import SettingError
from tokenmill.loading import files, older_files
from tokenmill.tokenizer import SpecialText, Tokenizer, TokenizerSpec

# Each kind's module has a `build(source)`, and is imported only if it is needed.
_MODULES: dict[str | None, str] = {
    "pretrained": "loading.pretrained",
    "bpe": "loading.pretrained",
    "chess": "chess.engine",
}
_MODULES |= dict.fromkeys(("words", "chars", "regex", None), "learning.counted")
_MOST_KEPT = 4
_built: dict[str, Tokenizer] = {}
_building = threading.Lock()


def load_tokenizer(
    path: str | os.PathLike[str],
    *,
    revision: str | None = None,
    special_text: SpecialText = "literal",
    add_special_tokens: bool = True,
    engine: Literal["auto", "reference"] = "auto",
) -> Tokenizer:
    """Load a tokenizer from a Hub id, a folder, a tokenizer.json, a vocab.json with its merges.txt, or a vocab.txt.

    Args:
        revision: A branch, tag or commit, for a Hub id.
        special_text: With "literal", text such as `<|endoftext|>` stays text. With "parse" it becomes that token.
        add_special_tokens: Whether to apply the tokenizer's own template.
        engine: "reference" runs `tokenizers` even where a compiled engine would give the same ids.
    """
    path = os.path.expanduser(path)
    found = files.fetch(path, revision)
    with explaining(path):
        if not found.keys() & {files.DEFINITION, files.RECIPE}:
            found = older_files.modernize(found)
        return shared(TokenizerSpec(found, special_text, add_special_tokens, engine))


@contextlib.contextmanager
def explaining(path: object) -> Iterator[None]:
    """A file of the wrong shape can fail in many ways, and all mean the same to its user."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = error if isinstance(error, SettingError) else f"it is malformed ({type(error).__name__}: {error})"
        raise SettingError(f"can't use the tokenizer at {path}: {reason}") from error


def build(source: TokenizerSpec) -> Tokenizer:
    kind = json.loads(source.files[files.RECIPE])["kind"] if files.RECIPE in source.files else "pretrained"
    tokenizer: Tokenizer = importlib.import_module(f"tokenmill.{_MODULES[kind]}").build(source)
    return tokenizer


def shared(source: TokenizerSpec) -> Tokenizer:
    """Build a tokenizer once in a process, however many threads and bundles ask for it."""
    with _building:
        if source.key not in _built:
            if len(_built) >= _MOST_KEPT:
                del _built[next(iter(_built))]
            _built[source.key] = build(source)
        return _built[source.key]


def already_built(key: str) -> Tokenizer | None:
    return _built.get(key)
