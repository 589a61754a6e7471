"""From a name or a path to a Tokenizer."""

import json
import os
from typing import Literal

from tokenmill.errors import SettingError
from tokenmill.loading import files, older_files
from tokenmill.tokenizer import Build, SpecialText, Tokenizer, TokenizerSpec, already_built, build_once
from tokenmill.tokenizer_files import DEFINITION, RECIPE, explaining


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
        if not found.keys() & {DEFINITION, RECIPE}:
            found = older_files.modernize(found)
        return shared(TokenizerSpec(found, special_text, add_special_tokens, engine))


def shared(spec: TokenizerSpec) -> Tokenizer:
    """The tokenizer of any kind that a spec describes. All who ask in one process get the same one."""
    return already_built(spec.key) or build_once(_builder(spec), spec)


def _builder(spec: TokenizerSpec) -> Build:
    """Only the module for the spec's kind is imported, as each takes a while."""
    kind = json.loads(spec.files[RECIPE])["kind"] if RECIPE in spec.files else "pretrained"
    match kind:
        case "pretrained" | "bpe":
            from tokenmill.loading.pretrained import build
        case "words" | "chars" | "regex" | None:
            from tokenmill.learning.counted import build
        case "chess":
            from tokenmill.chess.engine import build
        case _:
            raise SettingError(f"its {RECIPE} has the kind {kind!r}, which this version doesn't know")
    return build
