"""A tokenizer.json with its config files: which engine runs it, and which tokens have a role."""

import contextlib
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tokenmill.engines import Engine, Unsupported
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.definition import Definition
from tokenmill.engines.unigram.engine import Unigram
from tokenmill.engines.wordpiece import WordPiece
from tokenmill.kernels.spans import strings
from tokenmill.loading.files import CONFIGS, DEFINITION, Files
from tokenmill.tokenizer import Roles, Tokenizer, TokenizerSpec

_COMPILED: dict[str, Callable[[Definition, bool], Engine]] = {
    "BPE": ByteLevelBpe,
    "WordPiece": WordPiece,
    "Unigram": Unigram,
}
_USUAL_NAMES = {"pad": ("[PAD]", "<pad>"), "unk": ("[UNK]", "<unk>")}


def build(source: TokenizerSpec) -> Tokenizer:
    definition = Definition(source.files[DEFINITION])
    parse_special = source.special_text == "parse"
    parts = definition.tokens, definition.added, definition.template, _roles(definition, source.files)
    if source.engine == "auto" and (compiled := _compiled(definition, parse_special)):
        return Tokenizer(source, compiled, *parts, _SecondOpinion(definition, parse_special, compiled))
    return Tokenizer(source, _library(definition, parse_special), *parts)


def _library(definition: Definition, parse_special: bool) -> Engine:
    from tokenmill.engines.reference import Reference

    return Reference(definition, parse_special)


class _SecondOpinion:
    """The library's ids for a few texts. It is loaded when it is first asked."""

    def __init__(self, definition: Definition, parse_special: bool, compiled: Engine) -> None:
        self._definition, self._parse_special, self._compiled = definition, parse_special, compiled
        self._whole: Engine | None = None
        self._loading = threading.Lock()

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        if isinstance(self._compiled, Unigram):
            narrowed = self._compiled.narrowed(texts)
            rows = _library(narrowed, self._parse_special).encode(strings(texts)).to_arrow().to_pylist()
            return [[self._definition.ids[narrowed.tokens[id_] or ""] for id_ in row] for row in rows]
        with self._loading:
            self._whole = self._whole or _library(self._definition, self._parse_special)
        return list(self._whole.encode(strings(texts)).to_arrow().to_pylist())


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
