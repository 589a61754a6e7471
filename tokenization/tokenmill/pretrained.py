"""A tokenizer.json with its config files: which engine runs it, and which tokens have a role."""

import contextlib
import functools
import json
import threading
from collections.abc import Callable
from typing import Any

from tokenmill.definition import Definition
from tokenmill.engines import Engine, Unsupported
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.unigram.engine import Unigram
from tokenmill.engines.wordpiece import WordPiece
from tokenmill.files import CONFIGS, DEFINITION, Files
from tokenmill.tokenizer import Roles, Source, Tokenizer

_COMPILED: dict[str, Callable[[Definition, bool], Engine]] = {
    "BPE": ByteLevelBpe,
    "WordPiece": WordPiece,
    "Unigram": Unigram,
}
_USUAL_NAMES = {"pad": ("[PAD]", "<pad>"), "unk": ("[UNK]", "<unk>")}


def build(source: Source) -> Tokenizer:
    definition = Definition(source.files[DEFINITION])
    parse_special, building = source.special_text == "parse", threading.Lock()

    @functools.cache
    def library() -> Engine:
        from tokenmill.engines.reference import Reference

        return Reference(definition, parse_special)

    def reference() -> Engine:
        with building:
            return library()

    compiled = _compiled(definition, parse_special) if source.engine == "auto" else None
    parts = definition.tokens, definition.added, definition.template, _roles(definition, source.files)
    return Tokenizer(source, compiled, *parts, reference) if compiled else Tokenizer(source, reference(), *parts)


def _compiled(definition: Definition, parse_special: bool) -> Engine | None:
    # Version 2.0, which `tokenizers` 1.x writes, gives some components another meaning.
    usual = definition.json.get("version", "1.0") == "1.0" and not any(token.single_word for token in definition.added)
    if usual and definition.kind in _COMPILED:
        with contextlib.suppress(Unsupported):
            return _COMPILED[definition.kind](definition, parse_special)
    return None


def _roles(definition: Definition, files: Files) -> Roles:
    tokenizer_config, token_map, model_config = (json.loads(files.get(name, "{}")) for name in CONFIGS)
    special = {token.content: token.id for token in definition.added if token.special}
    prefix, suffix = definition.template.prefix, definition.template.suffix

    def named(token: Any) -> int | None:
        return definition.ids.get(token["content"] if isinstance(token, dict) else token)

    def find(role: str, *otherwise: int | None) -> int | None:
        numbered = model_config.get(f"{role}_token_id")
        candidates = (
            named(tokenizer_config.get(f"{role}_token")),
            named(token_map.get(f"{role}_token")),
            numbered[0] if numbered and isinstance(numbered, list) else numbered,
            *otherwise,
            *map(special.get, _USUAL_NAMES.get(role, ())),
        )
        return next((id_ for id_ in candidates if type(id_) is int and 0 <= id_ < len(definition.tokens)), None)

    return Roles(
        pad=find("pad", named((definition.json.get("padding") or {}).get("pad_token"))),
        unk=find("unk", definition.model.get("unk_id"), named(definition.model.get("unk_token"))),
        bos=find("bos", *prefix[:1]),
        eos=find("eos", *suffix[-1:]),
    )
