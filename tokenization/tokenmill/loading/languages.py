"""The language codes in the templates of NLLB and mBART, which `transformers` sets from the configs."""

import re

from tokenmill.engines.definition import Definition
from tokenmill.errors import SettingError, suggest
from tokenmill.loading.configs import Configs
from tokenmill.shapes.template import FIRST, SECOND, Slot, Template

_CODE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")
_USUAL_SOURCES = {"nllb": "eng_Latn", "mbart": "en_XX", "mbart50": "en_XX"}


def with_source_language(definition: Definition, configs: Configs, family: str) -> Template:
    """The template with the code of `src_lang`. A tokenizer.json may hold any code there, or none."""
    template = definition.template
    stored = _code_in(definition)
    source = _id_of("src_lang", configs.options.get("src_lang") or _USUAL_SOURCES.get(family), definition)
    if source is None:
        return template
    if family not in _USUAL_SOURCES:
        return template if stored is None else template.with_id(stored, source)
    end = configs.role("eos", definition)
    if end is None:
        raise SettingError("it names no eos_token, which its template needs")
    comes_last = family == "mbart" or (family == "nllb" and configs.options.get("legacy_behaviour"))
    before, after = ((), (Slot(end), Slot(source))) if comes_last else ((Slot(source),), (Slot(end),))
    return Template((*before, Slot(FIRST), *after), (*before, Slot(FIRST), Slot(SECOND), *after))


def languages_of(definition: Definition, configs: Configs) -> tuple[int, int | None] | None:
    """The ids of the source's code and the target's, if the template has a code."""
    source = _code_in(definition)
    return None if source is None else (source, _id_of("tgt_lang", configs.options.get("tgt_lang"), definition))


def _code_in(definition: Definition) -> int | None:
    ids = (slot.id for slot in definition.template.single if not slot.is_text)
    return next((id_ for id_ in ids if _CODE.fullmatch(definition.tokens[id_] or "")), None)


def _id_of(key: str, code: object, definition: Definition) -> int | None:
    """The id of a language code, or None for no code and for a tokenizer that has no codes at all."""
    codes = [token.content for token in definition.added if _CODE.fullmatch(token.content)] if code else []
    id_ = definition.id_of(code) if code else None
    if id_ is None and codes:
        raise SettingError(f"it has no language {code!r}.{suggest(str(code), codes)}", key)
    return id_
