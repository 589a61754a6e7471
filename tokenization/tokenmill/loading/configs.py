"""What the files beside a tokenizer.json say, read in the order of `transformers`."""

import json
from collections.abc import Container, Iterator
from pathlib import PurePosixPath
from typing import Any

from tokenmill.chat.settings import DEFAULT
from tokenmill.engines.added import AddedToken
from tokenmill.engines.definition import FLAGS, Definition, Json
from tokenmill.spec import ModelFacts, Roles
from tokenmill.tokenizer_files import CHAT_TEMPLATE, CONFIG, JINJA, MODEL_CONFIG, PROCESSOR_TEMPLATE, TOKEN_MAP, Files

DESCRIBED = "added_tokens_decoder"
_POSITION_KEYS = ("max_position_embeddings", "n_positions")
_NO_LIMIT = 10**9
"""A length that stands for no limit. `transformers` writes a huge number where it knows of none."""
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_NULL_IS_UNSAID = (DESCRIBED, *_LISTS, "model_input_names", "padding_side", "tokenizer_class")
_ROW_ROLES = ("pad", "unk", "bos", "eos")
_USUAL_NAMES = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
    "mask": ("[MASK]", "<mask>"),
}


def content_of(token: Any) -> Any:
    """The text of a token, which a config gives as that or as an object."""
    return token["content"] if isinstance(token, dict) else token


def undescribed(id_: int, content: str, is_special: bool) -> AddedToken:
    """An added token with the flags that `transformers` gives it where no config does."""
    return AddedToken(id_, content, special=is_special, normalized=not is_special)


class Configs:
    """The config files of one tokenizer.

    Attributes:
        options: The tokenizer's config, with the special tokens of all files.
        chat_templates: By name.
    """

    def __init__(self, files: Files) -> None:
        config = dict(json.loads(files.get(CONFIG, "{}")))
        self._config = {key: value for key, value in config.items() if value is not None or key not in _NULL_IS_UNSAID}
        self.model: Json = dict(json.loads(files.get(MODEL_CONFIG, "{}")))
        self.added_file: dict[str, int] = dict(json.loads(files.get("added_tokens.json", "{}")))
        token_map = {key: value for key, value in json.loads(files.get(TOKEN_MAP, "{}")).items() if value}
        # The map overrules a config from before the time when that described every added token.
        if DESCRIBED in self._config:
            token_map = {key: value for key, value in token_map.items() if not self._config.get(key)}
        self.options = self._config | token_map
        for key in _LISTS:
            if isinstance(self._config.get(key), list) and isinstance(token_map.get(key), list):
                self.options[key] = list(dict.fromkeys(map(content_of, self._config[key] + token_map[key])))
        self.chat_templates = _chat_templates(files, self._config)

    @property
    def class_name(self) -> str:
        return str(self.options.get("tokenizer_class") or "")

    @property
    def named(self) -> dict[str, str]:
        """The token of each role that has one, under a key such as `eos_token`."""
        given = {key: content_of(value) for key, value in self.options.items() if key.endswith("_token")}
        return {key: token for key, token in given.items() if token and isinstance(token, str)}

    @property
    def is_overruled(self) -> bool:
        """Whether the map gives a role that rows can hold to another token than the config does."""
        in_rows = {key: token for key, token in self.named.items() if key.removesuffix("_token") in _ROW_ROLES}
        return any(content_of(self._config.get(key)) not in (None, token) for key, token in in_rows.items())

    @property
    def facts(self) -> ModelFacts:
        limits = [self.options.get("model_max_length"), *map(self.model.get, _POSITION_KEYS)]
        length = min((limit for limit in limits if type(limit) is int and 0 < limit < _NO_LIMIT), default=None)
        return ModelFacts("token_type_ids" in self.options.get("model_input_names", ()), length)

    def listed(self) -> Iterator[str]:
        """The special tokens without a usual role."""
        for key in _LISTS:
            tokens = self.options.get(key) or ()
            yield from map(content_of, tokens.values() if isinstance(tokens, dict) else tokens)

    def described(self, known: Container[str] = ()) -> list[AddedToken]:
        """The tokens that are given an id, in that order. The older file says nothing new of `known` ones."""
        if DESCRIBED in self.options:
            tokens = [_from_entry(int(id_), entry) for id_, entry in self.options[DESCRIBED].items()]
        else:
            special = {*self.named.values(), *self.listed()}
            new = {content: id_ for content, id_ in self.added_file.items() if content not in known}
            tokens = [undescribed(id_, content, content in special) for content, id_ in new.items()]
        return sorted(token for token in tokens if token.content)

    def roles(self, definition: Definition) -> Roles:
        missing = {key: token for key, token in self.named.items() if definition.id_of(token) is None}
        pad, unk, bos, eos = (self.role(role, definition) for role in _ROW_ROLES)
        return Roles(pad, unk, bos, eos, missing)

    def role(self, role: str, definition: Definition) -> int | None:
        """A role's id: as a file names it, or else by the model's number for it, or by the pipeline's use of it."""
        if token := self.named.get(f"{role}_token"):
            return definition.id_of(token)
        numbered = self.model.get(f"{role}_token_id")
        if numbered and isinstance(numbered, list):
            numbered = numbered[0]
        usual = (
            token.id for token in definition.added if token.special and token.content in _USUAL_NAMES.get(role, ())
        )
        candidates = (numbered, *_used_as(role, definition), *usual)
        return next((id_ for id_ in candidates if type(id_) is int and 0 <= id_ < len(definition.tokens)), None)


def _from_entry(id_: int, entry: Json) -> AddedToken:
    flags = undescribed(id_, entry["content"], bool(entry.get("special")))._asdict() | entry
    return AddedToken(id_, entry["content"], **{flag: bool(flags[flag]) for flag in FLAGS})


def _chat_templates(files: Files, config: Json) -> dict[str, str]:
    """The chat templates by name. Files overrule the config."""
    paths = [name for name in (CHAT_TEMPLATE, *sorted(files)) if name in files and name.endswith(JINJA)]
    names = {DEFAULT if path == CHAT_TEMPLATE else PurePosixPath(path).stem: path for path in paths}
    given = config.get("chat_template") or json.loads(files.get(PROCESSOR_TEMPLATE, "{}")).get("chat_template")
    if names or not given:
        return {name: files[path].decode("utf-8-sig") for name, path in names.items()}
    if isinstance(given, str):
        return {DEFAULT: given}
    return dict(given) if isinstance(given, dict) else {entry["name"]: entry["template"] for entry in given}


def _used_as(role: str, definition: Definition) -> tuple[int | None, ...]:
    template = definition.template
    encloses = bool(template.prefix and template.suffix)
    match role:
        case "pad":
            return (definition.id_of((definition.json.get("padding") or {}).get("pad_token")),)
        case "unk":
            return (definition.unknown_id,)
        case "bos":
            return template.prefix[:1]
        case "eos":
            return template.suffix[-1:]
        case "cls" if encloses:
            return template.prefix[:1]
        case "sep" if encloses:
            return template.suffix[-1:]
    return ()
