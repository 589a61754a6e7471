"""The changes that the config files make to a tokenizer.json, as `transformers` 4 makes them."""

import copy
from collections.abc import Iterator

from tokenmill.engines.added import AddedToken
from tokenmill.engines.definition import FLAGS, MAX_ID, Definition, Json, flatten
from tokenmill.errors import SettingError
from tokenmill.loading.configs import DESCRIBED, Configs, content_of
from tokenmill.shapes.template import FIRST, Slot, Template

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MARKING_CLASSES = ("Llama", "CodeLlama", "T5")
"""For these, `add_prefix_space` is about SentencePiece's first marker."""
_FIXED_TEMPLATES = ("BertProcessing", "RobertaProcessing")
_WIDEST_GAP = 1 << 16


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


def template_changes(definition: Definition, configs: Configs, prepend_bos: bool | None) -> Json:
    """`prepend_bos` overrules the configs."""
    steps = definition.steps("post_processor")
    options = {} if any(step["type"] in _FIXED_TEMPLATES for step in steps) else configs.options
    begins = options.get("add_bos_token") if prepend_bos is None else prepend_bos
    template = definition.template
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
    if normalizer.get("type") == "BertNormalizer":
        for option, key in _BERT_OPTIONS.items():
            if isinstance(options.get(option), bool):
                normalizer[key] = options[option]


def _set_byte_level_options(edited: Json, options: Json) -> None:
    """A `ByteLevel` among other steps is left alone, as it would put a space before every piece."""
    pre_tokenizer = edited.get("pre_tokenizer") or {}
    wanted = options.get("add_prefix_space")
    if pre_tokenizer.get("type") == "ByteLevel" and wanted is (not pre_tokenizer.get("add_prefix_space")):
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
    """The library numbers new tokens in turn, so ids that a config skips are filled with reserved tokens."""
    added = {token.content: token for token in definition.added}
    size = len(definition.tokens)
    for token in _described(definition, configs):
        known = added[token.content].id if token.content in added else definition.id_of(token.content)
        if known is None:
            if not token.id < min(size + _WIDEST_GAP, MAX_ID):
                raise SettingError(f"its config gives {token.content!r} the id {token.id:,}, far beyond the others")
            for id_ in range(size, token.id):
                added[f"<|reserved_token_{id_}|>"] = AddedToken(id_, f"<|reserved_token_{id_}|>")
            known = max(size, token.id)
            size = known + 1
        added[token.content] = token._replace(id=known)
    return sorted(added.values())


def _described(definition: Definition, configs: Configs) -> Iterator[AddedToken]:
    """The tokens that the configs add or describe anew, in the order of their ids. One that has none has 0."""
    special = [*configs.named.values(), *configs.listed()]
    own = {token.content for token in definition.added}
    if DESCRIBED in configs.options:
        tokens = [_from_entry(int(id_), entry) for id_, entry in configs.options[DESCRIBED].items()]
    else:
        new = ((content, id_) for content, id_ in configs.added_file.items() if content not in own)
        tokens = [
            AddedToken(id_, content, content in special, normalized=content not in special) for content, id_ in new
        ]
    yield from sorted(token for token in tokens if token.content)
    own.update(token.content for token in tokens)
    # A role's token is never made up, as the model could have no embedding for it.
    with_roles = (token for token in configs.named.values() if token not in own and definition.id_of(token) is not None)
    yield from (AddedToken(0, token) for token in (*with_roles, *configs.listed()) if token and token not in own)


def _from_entry(id_: int, entry: Json) -> AddedToken:
    flags = {"normalized": not entry.get("special")} | entry
    return AddedToken(id_, content_of(entry), **{flag: bool(flags.get(flag)) for flag in FLAGS})
