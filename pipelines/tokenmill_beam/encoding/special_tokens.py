"""The special tokens that a job's `layout` asks for, looked up in its tokenizer."""

from tokenmill.errors import suggest
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError


def template_of(layout: LayoutSettings, tokenizer: Tokenizer) -> Template:
    if layout.prepend_bos is None:
        return tokenizer.template
    if layout.prepend_bos and tokenizer.bos_id is None:
        raise JobError("layout.prepend_bos", "the tokenizer's files name no begin token")
    return tokenizer.template.with_first(tokenizer.bos_id, layout.prepend_bos)


def eos_id_of(layout: LayoutSettings, tokenizer: Tokenizer) -> int | None:
    return tokenizer.eos_id if layout.eos_token is None else _id_of("eos_token", layout.eos_token, tokenizer)


def pad_id_of(layout: LayoutSettings, tokenizer: Tokenizer) -> int | None:
    """The id to pad with. A tokenizer that names no pad token pads with the end token."""
    if layout.pad_token is not None:
        return _id_of("pad_token", layout.pad_token, tokenizer)
    has_none = tokenizer.pad_id is None and "pad_token" not in tokenizer.missing_roles
    return eos_id_of(layout, tokenizer) if has_none else tokenizer.pad_id


def _id_of(key: str, token: str, tokenizer: Tokenizer) -> int:
    id_ = tokenizer.token_to_id(token)
    if id_ is None:
        hint = suggest(token, (added.content for added in tokenizer.added_tokens))
        raise JobError(f"layout.{key}", f"the tokenizer has no token {token!r}.{hint}")
    return id_
