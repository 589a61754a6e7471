"""The changes that the config files make to a tokenizer.json, as `transformers` 4 makes them."""

import copy
from collections.abc import Container

from tokenmill.engines.added import AddedToken
from tokenmill.engines.definition import MAX_ID, Definition, Json, flatten
from tokenmill.errors import SettingError
from tokenmill.loading.configs import Configs
from tokenmill.loading.languages import with_source_language
from tokenmill.loading.reserved import WIDEST_GAP, reserved_tokens
from tokenmill.shapes.template import FIRST, Slot, Template

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MARKING_CLASSES = ("Llama", "CodeLlama", "T5")
"""The classes for which `add_prefix_space` is about SentencePiece's first marker."""
_FIXED_TEMPLATES = ("BertProcessing", "RobertaProcessing")
_ROLES_IN_TURN = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
"""The order in which `transformers` numbers those that are new."""


def pipeline_changes(definition: Definition, configs: Configs) -> Json:
    """The new value of each top-level key that changes, but for the template."""
    edited = copy.deepcopy(definition.json)
    _set_bert_options(edited, configs.options)
    _set_byte_level_options(edited, configs.options)
    if configs.class_name.startswith(_MARKING_CLASSES):
        _set_first_marker(edited, configs.options)
    if (added := _added_tokens(definition, configs)) != definition.added:
        edited["added_tokens"] = [token._asdict() for token in added]
    return {key: value for key, value in edited.items() if value != definition.json.get(key)}


def template_changes(definition: Definition, configs: Configs, family: str, prepend_bos: bool | None) -> Json:
    """The new post-processor, if the template changes. `prepend_bos` overrules the configs."""
    steps = definition.steps("post_processor")
    options = {} if any(step["type"] in _FIXED_TEMPLATES for step in steps) else configs.options
    begins = options.get("add_bos_token") if prepend_bos is None else prepend_bos
    template = with_source_language(definition, configs, family)
    if isinstance(begins, bool):
        template = template.with_first(_needed("bos", begins, definition, configs), begins)
    if isinstance(ends := options.get("add_eos_token"), bool):
        template = template.with_last(_needed("eos", ends, definition, configs), ends)
    if template == definition.template:
        return {}
    processors = [*(step for step in steps if step["type"] == "ByteLevel"), _as_processor(template, definition)]
    return {"post_processor": {"type": "Sequence", "processors": processors}}


def _needed(role: str, is_wanted: bool, definition: Definition, configs: Configs) -> int | None:
    id_ = configs.role(role, definition)
    if id_ is None and is_wanted:
        named = configs.named.get(f"{role}_token")
        reason = f"its {role}_token {named!r} is not in its vocabulary" if named else f"it names no {role}_token"
        raise SettingError(f"each text is to get the {role}_token, but {reason}")
    return id_


def _as_processor(template: Template, definition: Definition) -> Json:
    def item(slot: Slot) -> Json:
        if slot.is_text:
            return {"Sequence": {"id": "A" if slot.id == FIRST else "B", "type_id": slot.type_id}}
        return {"SpecialToken": {"id": definition.tokens[slot.id], "type_id": slot.type_id}}

    used = {definition.tokens[slot.id]: slot.id for slot in template.single + template.pair if not slot.is_text}
    return {
        "type": "TemplateProcessing",
        "single": list(map(item, template.single)),
        "pair": list(map(item, template.pair)),
        "special_tokens": {token: {"id": token, "ids": [id_], "tokens": [token]} for token, id_ in used.items()},
    }


def _set_bert_options(edited: Json, options: Json) -> None:
    normalizer = edited.get("normalizer") or {}
    if normalizer.get("type") != "BertNormalizer":
        return
    for option, key in _BERT_OPTIONS.items():
        if isinstance(options.get(option), bool):
            normalizer[key] = options[option]
    follows_case = "strip_accents" in options and options["strip_accents"] is None
    if follows_case and normalizer.get("strip_accents") not in (None, normalizer.get("lowercase")):
        normalizer["strip_accents"] = None


def _set_byte_level_options(edited: Json, options: Json) -> None:
    """Apply `add_prefix_space` to a lone `ByteLevel`. Among other steps it would put a space before every piece."""
    pre_tokenizer = edited.get("pre_tokenizer") or {}
    wanted = options.get("add_prefix_space")
    if pre_tokenizer.get("type") != "ByteLevel" or not isinstance(wanted, bool):
        return
    if wanted != bool(pre_tokenizer.get("add_prefix_space")):
        for step in (pre_tokenizer, *flatten(edited.get("post_processor"))):
            if "add_prefix_space" in step:
                step["add_prefix_space"] = wanted


def _set_first_marker(edited: Json, options: Json) -> None:
    wanted = options.get("add_prefix_space")
    if not isinstance(wanted, bool):
        return
    for step in flatten(edited.get("pre_tokenizer")) + flatten(edited.get("decoder")):
        is_marking = step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
        if step["type"] == "Metaspace" and is_marking != wanted:
            step.pop("add_prefix_space", None)
            scheme = "always" if options.get("legacy", True) else "first"
            step["prepend_scheme"] = scheme if wanted else "never"
    if not wanted:
        _remove(edited, "normalizer", "Prepend")
        _remove(edited, "decoder", "Strip")


def _remove(edited: Json, stage: str, kind: str) -> None:
    steps = flatten(edited.get(stage))
    if any(step["type"] == kind for step in steps):
        edited[stage] = {"type": "Sequence", f"{stage}s": [step for step in steps if step["type"] != kind]}


def _added_tokens(definition: Definition, configs: Configs) -> list[AddedToken]:
    own = {token.content: token for token in definition.added}
    added = own | _numbered(configs.described(known=own), definition, len(definition.tokens))
    size = max([len(definition.tokens), *(token.id + 1 for token in added.values())])
    added |= _numbered(_only_named(definition, configs, added, size), definition, size)
    return sorted(added.values())


def _numbered(tokens: list[AddedToken], definition: Definition, size: int) -> dict[str, AddedToken]:
    """Give tokens their ids. Known ones keep theirs, and new ones follow the first `size`, with gaps reserved."""
    added: dict[str, AddedToken] = {}
    for token in tokens:
        known = added[token.content].id if token.content in added else definition.id_of(token.content)
        if known is None:
            if not token.id < min(size + WIDEST_GAP, MAX_ID):
                raise SettingError(f"its config gives {token.content!r} the id {token.id:,}, far beyond the others")
            added |= {name: AddedToken(id_, name) for id_, name in reserved_tokens(range(size, token.id)).items()}
            known = max(size, token.id)
            size = known + 1
        added[token.content] = token._replace(id=known)
    return added


def _only_named(definition: Definition, configs: Configs, taken: Container[str], size: int) -> list[AddedToken]:
    """The special tokens that no file gives an id.

    A role's token is never made up, as the model could have no embedding for it. But `transformers` makes it up,
    so its id is passed over.
    """
    listed = list(configs.listed())
    in_turn = [*map(configs.named.get, _ROLES_IN_TURN), *listed]
    named = [name for name in dict.fromkeys((*in_turn, *configs.named.values())) if name and name not in taken]
    ids = {name: id_ for name in named if (id_ := definition.id_of(name)) is not None}
    new = [name for name in named if name not in ids]
    ids |= {name: id_ for id_, name in enumerate(new, size) if name in listed}
    return [AddedToken(id_, name) for name, id_ in ids.items()]
