"""A tokenizer.json with its config files: which engine runs it, and which tokens have a role."""

import json
from typing import Any

from tokenmill.engines import Unsupported
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition
from tokenmill.engines.reference import Reference
from tokenmill.engines.unigram.engine import Unigram
from tokenmill.engines.wordpiece import WordPiece
from tokenmill.tokenizer import Roles, Tokenizer, TokenizerSpec
from tokenmill.tokenizer_files import CONFIGS, DEFINITION, Files

_COMPILED: list[tuple[str, type[CompiledEngine]]] = [
    ("BPE", ByteLevelBpe),
    ("WordPiece", WordPiece),
    ("Unigram", Unigram),
]
"""Each engine, after the type of model that it is for. The first that takes a tokenizer runs it."""

_USUAL_NAMES = {"pad": ("[PAD]", "<pad>"), "unk": ("[UNK]", "<unk>")}


def build(spec: TokenizerSpec) -> Tokenizer:
    definition = Definition(spec.files[DEFINITION])
    parse_special = spec.special_text == "parse"
    roles = _roles(definition, spec.files)
    compiled = _compiled(definition, parse_special) if spec.engine == "auto" else None
    engine = compiled or Reference(definition, parse_special)
    return Tokenizer(
        spec, engine, definition.tokens, definition.added, definition.template, roles, build, second_opinion=compiled
    )


def _compiled(definition: Definition, parse_special: bool) -> CompiledEngine | None:
    # Version 2.0, which `tokenizers` 1.x writes, gives some components another meaning.
    if definition.json.get("version", "1.0") != "1.0":
        return None
    if any(token.single_word for token in definition.added):
        return None
    for kind, engine in _COMPILED:
        if kind == definition.kind:
            try:
                return engine(definition, parse_special)
            except Unsupported:
                continue
    return None


def _roles(definition: Definition, files: Files) -> Roles:
    """Each role goes to the first token that the configs, the tokenizer.json or custom give it, in that order."""
    tokenizer_config, token_map, model_config = (json.loads(files.get(name, "{}")) for name in CONFIGS)
    special = {token.content: token.id for token in definition.added if token.special}

    def id_of(token: Any) -> int | None:
        return definition.ids.get(token["content"] if isinstance(token, dict) else token)

    def find(role: str, *from_definition: int | None) -> int | None:
        numbered = model_config.get(f"{role}_token_id")
        if numbered and isinstance(numbered, list):
            numbered = numbered[0]
        candidates = (
            id_of(tokenizer_config.get(f"{role}_token")),
            id_of(token_map.get(f"{role}_token")),
            numbered,
            *from_definition,
            *map(special.get, _USUAL_NAMES.get(role, ())),
        )
        for id_ in candidates:
            if type(id_) is int and 0 <= id_ < len(definition.tokens):
                return id_
        return None

    padding = definition.json.get("padding") or {}
    return Roles(
        pad=find("pad", id_of(padding.get("pad_token"))),
        unk=find("unk", definition.unknown_id),
        bos=find("bos", *definition.template.prefix[:1]),
        eos=find("eos", *definition.template.suffix[-1:]),
    )
