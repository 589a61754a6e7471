"""A tokenizer's files in a form that every reader takes alike.

The tokenizer.json gets what the configs change, and so says everything about ids. The configs then name no class,
since `transformers` 5 would rebuild the pipeline from the name, and not from the file.
"""

import codecs
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill import storage
from tokenmill.engines.definition import Definition, Json, definition_of
from tokenmill.errors import SettingError
from tokenmill.loading import classes, overrides
from tokenmill.loading.configs import DESCRIBED, Configs
from tokenmill.loading.files import fetch
from tokenmill.spec import sha256_of
from tokenmill.tokenizer_files import (
    CHAT_TEMPLATE,
    COMPANIONS,
    CONFIG,
    DEFINITION,
    JINJA,
    MODEL_CONFIG,
    MORE_TEMPLATES,
    RECIPE,
    TOKEN_MAP,
    Files,
)

_CHOOSING_CODE = ("tokenizer_class", "auto_map", "model_type", "name_or_path", "_name_or_path", "fast_tokenizer_files")
_NOW_IN_THE_PIPELINE = ("add_bos_token", "add_eos_token", "from_slow", "legacy", DESCRIBED)
_ROLES = ("pad", "unk", "bos", "eos", "cls", "sep", "mask")


class CanonicalFiles(NamedTuple):
    files: Files
    found_sha256: str | None
    """The hash of the files as they were found, if their tokenizer.json and first config alone give the same ids."""


def canonical_files(found: Files, family: str, prepend_bos: bool | None, parse_special: bool) -> CanonicalFiles:
    configs = Configs(found)
    original = definition_of(found[DEFINITION].removeprefix(codecs.BOM_UTF8))
    definition = _changed(original, overrides.pipeline_changes(original, configs))
    definition = _changed(definition, overrides.template_changes(definition, configs, family, prepend_bos))
    config = classes.taken_for_granted(family, definition) | _config(definition, configs)
    files = {DEFINITION: definition.content}
    templates = configs.chat_templates
    if len(templates) > 1 or (templates and "default" not in templates):
        config["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
    elif CHAT_TEMPLATE in found:
        files[CHAT_TEMPLATE] = found[CHAT_TEMPLATE].removeprefix(codecs.BOM_UTF8)
    elif templates:
        config["chat_template"] = templates["default"]
    files[CONFIG] = as_json(config)
    if TOKEN_MAP in found:
        files[TOKEN_MAP] = as_json({key: config[key] for key in configs.named | _usual_roles(definition, configs)})
    if MODEL_CONFIG in found:
        files[MODEL_CONFIG] = as_json(_without(configs.model, *_CHOOSING_CODE))
    before, after = (_deciding_ids(version, configs, parse_special) for version in (original, definition))
    if before != after or configs.is_overruled:
        return CanonicalFiles(files, None)
    return CanonicalFiles(files, sha256_of({name: found[name] for name in (DEFINITION, *COMPANIONS) if name in found}))


def with_chat_template(files: Files, choice: str) -> Files:
    """The files with the chosen template as the default, so that the model is later prompted as it was trained."""
    if choice.endswith(JINJA):
        content = storage.read(choice)
        if content is None:
            raise SettingError(f"there is no file {choice}", "chat_template")
    else:
        templates = Configs(files).chat_templates
        if choice not in templates and is_another_model(choice):
            return _with_templates_of(choice, files)
        if choice not in templates:
            names = ", ".join(templates) or "none"
            reason = f"its chat templates are: {names}. Name one, a {JINJA} file, or another model"
            raise SettingError(reason, "chat_template")
        content = templates[choice].encode()
    kept = {name: other for name, other in files.items() if not name.startswith(MORE_TEMPLATES)}
    return kept | {CHAT_TEMPLATE: content.removeprefix(codecs.BOM_UTF8)}


def is_another_model(choice: str) -> bool:
    """Whether a choice of template is a Hub id or a folder, and not a template's name or file."""
    return not choice.endswith(JINJA) and ("/" in choice or os.path.isdir(choice))


def _with_templates_of(model: str, files: Files) -> Files:
    """The files with all templates of another model, in place of their own."""
    try:
        templates = Configs(fetch(model)).chat_templates
    except SettingError as error:
        raise SettingError(str(error), "chat_template") from None
    if not templates:
        raise SettingError(f"{model} has no chat template", "chat_template")
    kept = {name: one for name, one in files.items() if name != CHAT_TEMPLATE and not name.startswith(MORE_TEMPLATES)}
    named = [{"name": name, "template": one} for name, one in templates.items()]
    # Some classes would give type ids too, which `generate` refuses.
    return with_options(kept, chat_template=named, model_input_names=["input_ids", "attention_mask"])


def with_prefix_space(files: Files) -> Files:
    """The files with a space before each text, for a byte-level model, which knows a word with its space."""
    steps = definition_of(files[DEFINITION]).steps("pre_tokenizer")
    if [step["type"] for step in steps] != ["ByteLevel"]:
        return files
    return with_options(files, add_prefix_space=True)


def with_added_tokens(files: Files, tokens: Sequence[str]) -> Files:
    """The files with more special tokens. Their config lists them without ids, so they take the next ones."""
    if DEFINITION not in files or json.loads(files.get(RECIPE, "{}")).get("kind", "bpe") not in ("bpe", "unigram"):
        raise SettingError("tokens can't be added to a vocabulary of words, characters or moves", "add_tokens")
    if not all(token.strip() for token in tokens):
        raise SettingError("a token can't be blank", "add_tokens")
    listed = list(dict.fromkeys([*Configs(files).listed(), *tokens]))
    return with_options(files, additional_special_tokens=listed)


def with_options(files: Files, **options: object) -> Files:
    """The files with more in the tokenizer's config."""
    return {**files, CONFIG: as_json(json.loads(files.get(CONFIG, "{}")) | options)}


def _changed(definition: Definition, changes: Json) -> Definition:
    if not changes:
        return definition
    content = definition.tables.get(
        f"with {json.dumps(changes)}", lambda: json.dumps(definition.whole | changes, ensure_ascii=False).encode()
    )
    return definition_of(content)


def _deciding_ids(definition: Definition, configs: Configs, parse_special: bool) -> tuple[object, ...]:
    """All that configs can change and that ids depend on."""
    # A special token that stays text matters only where it could hide an added token that doesn't.
    finds_added = parse_special or not all(token.special for token in definition.added)
    return (
        definition.steps("normalizer"),
        definition.steps("pre_tokenizer"),
        definition.added if finds_added else None,
        definition.control_pieces,
        definition.tokens,
        definition.template,
        configs.roles(definition),
    )


def _config(definition: Definition, configs: Configs) -> Json:
    given = _without(configs.options, *_CHOOSING_CODE, *_NOW_IN_THE_PIPELINE, "chat_template")
    if isinstance(given.get("extra_special_tokens"), list):
        del given["extra_special_tokens"]  # `transformers` 4 takes a list only under its older name.
        given["additional_special_tokens"] = list(dict.fromkeys(configs.listed()))
    pre_tokenizer = definition.json.get("pre_tokenizer") or {}
    if pre_tokenizer.get("type") == "ByteLevel":
        given["add_prefix_space"] = bool(pre_tokenizer.get("add_prefix_space"))
    named = configs.named | _usual_roles(definition, configs)
    return given | named | {"tokenizer_class": "PreTrainedTokenizerFast"}


def _usual_roles(definition: Definition, configs: Configs) -> dict[str, str]:
    """Tokens for the roles that no config mentions. They must be special, as `transformers` would make them so."""
    special = {token.id: token.content for token in definition.added if token.special}
    ids = {role: configs.role(role, definition) for role in _ROLES if f"{role}_token" not in configs.options}
    return {f"{role}_token": special[id_] for role, id_ in ids.items() if id_ in special}


def _without(options: Json, *keys: str) -> Json:
    return {key: value for key, value in options.items() if key not in keys}


def as_json(options: Json) -> bytes:
    return (json.dumps(options, indent=2, sort_keys=True) + "\n").encode()
