"""What the configs beside a SentencePiece model change about it."""

from typing import NamedTuple

from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.errors import SettingError
from tokenmill.loading.configs import DESCRIBED, Configs

_LLAMA_CLASSES = ("Llama", "CodeLlama")
_BEGINNING_CLASSES = (*_LLAMA_CLASSES, "Gemma", "Mistral")
_PLAIN_CLASSES = ("PreTrained", "TokenizersBackend", "SentencePieceBackend")


class Changes(NamedTuple):
    may_mark: bool
    """Whether a marker may go before a text at all."""
    marks_once: bool
    """Whether the text gets one marker, and not each part between added tokens."""
    cut_first: tuple[str, ...]
    """The tokens that are cut out of a text before the model sees it, even if they are its own symbols."""


def changes_of(configs: Configs) -> Changes:
    """What the configs change. Unknown classes are refused, as they shift the model's ids or change the text first."""
    name = configs.class_name
    if name and not name.startswith(_PLAIN_CLASSES + _BEGINNING_CLASSES):
        raise SettingError(f"a {name} has rules that only its tokenizer.json states")
    is_llama = name.startswith(_LLAMA_CLASSES)
    may_mark = not (is_llama and configs.options.get("add_prefix_space") is False)
    marks_once = is_llama and may_mark and configs.options.get("legacy") is False
    cut = [
        token for token in configs.described() if name.startswith(_BEGINNING_CLASSES) or token.lstrip or token.rstrip
    ]
    # A symbol with markers stands for spaces, and only the model finds it among them.
    return Changes(may_mark, marks_once, tuple(token.content for token in cut if MARKER not in token.content))


def config_for(definition: Definition, configs: Configs) -> Json:
    """The config for a changed definition. Only its symbols may be normalized, as others would get a marker."""
    symbols = {token.content for token in definition.added if token.normalized}
    described = {token.id: token._asdict() | {"normalized": token.content in symbols} for token in configs.described()}
    defaults = {"add_bos_token": True} if configs.class_name.startswith(_BEGINNING_CLASSES) else {}
    options = {key: value for key, value in configs.options.items() if key != "add_prefix_space"}
    return defaults | options | {DESCRIBED: described}
