"""Which engine runs a tokenizer.json."""

import importlib
from functools import partial

from tokenmill.chat.settings import Chat
from tokenmill.engines import Engine, Unsupported
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition, definition_of
from tokenmill.engines.reference import Reference
from tokenmill.loading.configs import Configs
from tokenmill.loading.languages import languages_of
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import DEFINITION

_COMPILED = [
    ("byte-level BPE", "bpe.engine", "ByteLevelBpe"),
    ("BPE", "sentencepiece.bpe", "SentencePieceBpe"),
    ("WordPiece", "wordpiece.engine", "WordPiece"),
    ("Unigram", "sentencepiece.unigram_by_word", "Unigram"),
    ("Unigram", "sentencepiece.unigram", "MarkedUnigram"),
]
"""The kind of model, and an engine's module and class. The first that takes a tokenizer runs it."""


def build(spec: TokenizerSpec) -> Tokenizer:
    definition = definition_of(spec.files[DEFINITION])
    configs = Configs(spec.files)
    engine = _engine(definition, spec.special_text == "parse", spec.engine)
    literal_engine = partial(_engine, parse_special=False, choice=spec.engine)
    return Tokenizer(
        spec,
        engine,
        definition.tokens,
        definition.added,
        definition.template,
        configs.roles(definition),
        build,
        second_opinion=engine if isinstance(engine, CompiledEngine) else None,
        chat=Chat(configs.chat_templates, configs.named, definition, literal_engine),
        facts=configs.facts._replace(languages=languages_of(definition, configs)),
    )


def _engine(definition: Definition, parse_special: bool, choice: str) -> Engine:
    try:
        return _compiled(definition, parse_special) if choice == "auto" else Reference(definition, parse_special)
    except Unsupported as obstacle:
        return Reference(definition, parse_special, str(obstacle))
    finally:
        definition.forget_whole()


def _compiled(definition: Definition, parse_special: bool) -> CompiledEngine:
    # Version 2.0, which `tokenizers` 1.x writes, gives some components another meaning.
    if definition.json.get("version", "1.0") != "1.0":
        raise Unsupported("the version of its tokenizer.json")
    if any(token.single_word for token in definition.added):
        raise Unsupported("an added token that only matches as a whole word")
    own_kind = f"byte-level {definition.kind}" if definition.is_byte_level else definition.kind
    obstacle = Unsupported("its kind of model")
    for kind, module, name in _COMPILED:
        if kind == own_kind:
            engine: type[CompiledEngine] = getattr(importlib.import_module(f"tokenmill.engines.{module}"), name)
            try:
                return engine(definition, parse_special)
            except Unsupported as error:
                obstacle = error
    raise obstacle
