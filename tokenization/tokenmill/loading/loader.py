"""From a name or a path to a Tokenizer."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tokenmill.errors import SettingError
from tokenmill.loading import files, makers
from tokenmill.loading.canonical import (
    canonical_files,
    with_added_tokens,
    with_chat_template,
    with_options,
    with_prefix_space,
)
from tokenmill.loading.classes import family_of
from tokenmill.loading.configs import Configs
from tokenmill.loading.objects import files_of
from tokenmill.loading.roles import with_roles
from tokenmill.spec import SpecialText, TokenizerSpec
from tokenmill.tokenizer import Build, Tokenizer, already_built, build_once
from tokenmill.tokenizer_files import RECIPE, explaining


def load_tokenizer(
    path: str | os.PathLike[str] | Any,
    *,
    revision: str | None = None,
    special_text: SpecialText = "literal",
    add_special_tokens: bool = True,
    prepend_bos: bool | None = None,
    engine: Literal["auto", "reference"] = "auto",
    pattern: str | None = None,
    special_tokens: Sequence[str] | Mapping[str, int] = (),
    add_tokens: Sequence[str] = (),
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    for_words: bool = False,
) -> Tokenizer:
    """Load a tokenizer from a Hub id, a folder or a file, or take one of `transformers` or `tokenizers`.

    Args:
        revision: A branch, tag or commit, for a Hub id.
        special_text: With "literal", text such as `<|endoftext|>` stays text. With "parse" it becomes that token.
        add_special_tokens: Whether to apply the tokenizer's own template.
        prepend_bos: Whether that template begins with the begin token. By default the files say.
        engine: "reference" runs `tokenizers` even where a compiled engine would give the same ids.
        pattern: For a tiktoken rank file, its model's split pattern.
        special_tokens: For a tiktoken rank file, each token's id. A list takes the ids that the ranks leave free.
        add_tokens: New special tokens, which take the next ids.
        src_lang, tgt_lang: For NLLB and mBART, the codes of texts and of targets. By default the files say.
        chat_template: In place of its chat templates: one of them by name, a `.jinja` file, or another model's.
        for_words: Whether it is to get texts word by word. A byte-level one then puts a space before each.
    """
    if isinstance(path, str | os.PathLike):
        name = os.path.expanduser(path)
        found = files.fetch(name, revision)
    else:
        name = f"the {type(path).__name__} that was given"
        found = files_of(path)
    with explaining(name):
        family = family_of(Configs(found))  # Before converting, which may name a class of its own.
        found = makers.convert(found, pattern, special_tokens)
        if chat_template is not None:
            found = with_chat_template(found, os.path.expanduser(chat_template))
        if for_words and RECIPE not in found:
            found = with_prefix_space(found)
        if add_tokens:
            found = with_added_tokens(found, [add_tokens] if isinstance(add_tokens, str) else add_tokens)
        languages = {key: code for key, code in (("src_lang", src_lang), ("tgt_lang", tgt_lang)) if code}
        if languages:
            found = with_options(found, **languages)
        found_sha256 = None
        if add_tokens or RECIPE not in found:
            found, found_sha256 = canonical_files(found, family, prepend_bos, special_text == "parse")
        tokenizer = shared(with_roles(TokenizerSpec(found, special_text, add_special_tokens, engine, found_sha256), {}))
        if languages and tokenizer.languages is None:
            raise SettingError("its template has no language code, as those of NLLB and mBART do", min(languages))
        return tokenizer


def shared(spec: TokenizerSpec) -> Tokenizer:
    """The tokenizer of any kind that a spec describes. All who ask in one process get the same one."""
    return already_built(spec.key) or build_once(_builder(spec), spec)


def _builder(spec: TokenizerSpec) -> Build:
    """The function that builds a spec's kind. Only its module is imported, as each takes a while."""
    kind = json.loads(spec.files[RECIPE])["kind"] if RECIPE in spec.files else "pretrained"
    match kind:
        case "pretrained" | "bpe" | "unigram":
            from tokenmill.loading.pretrained import build
        case "words" | "chars" | "regex" | None:
            from tokenmill.learning.counted import build
        case "chess":
            from tokenmill.chess.engine import build
        case _:
            raise SettingError(f"its {RECIPE} has the kind {kind!r}, which this version doesn't know")
    return build
