"""A job's layout, made from its settings and its tokenizer."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.errors import SettingError, suggest
from tokenmill.kernels.spans import strings
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.protocol import Layout, LayoutSpec, build_layout
from tokenmill.shapes.completions import Wrapping
from tokenmill.shapes.prompts import Prompt
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.records.batch import DOCUMENT_INDEX, OURS, SOURCE
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError

_LOOKED_UP = {"eos_token", "pad_token", "prepend_bos", "train_on", "template"}


@dataclass(frozen=True)
class Arrangement:
    """A job's layout, with its tokens looked up and its lengths checked."""

    spec: LayoutSpec
    layout: Layout
    shape: Shape
    parses_special_text: bool

    @property
    def has_answers(self) -> bool:
        return self.shape.name == "answers"

    def check_kept(self, names: Sequence[str], has_label: bool = False, has_sources: bool = False) -> None:
        if names and not self.layout.keeps_columns:
            raise JobError("input.keep", "packed rows and Megatron's files have no place for a document's columns")
        ours = {*self.layout.columns, *(["label"] if has_label else [])}
        if has_sources and SOURCE.removeprefix(OURS) in names:
            raise JobError("input.keep", "'source' can't be kept, as that column has the name of each row's source")
        if LAYOUTS[self.spec.kind].reads_pairs:
            ours.add(DOCUMENT_INDEX.removeprefix(OURS))
        if taken := [name for name in names if name in ours]:
            raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")


def arrange(settings: LayoutSettings, tokenizer: Tokenizer, output_format: str, shape: Shape) -> Arrangement:
    eos_id = _token_id("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    pad_id = _token_id("pad_token", settings.pad_token, tokenizer, tokenizer.pad_id)
    if pad_id is None and "pad_token" not in tokenizer.missing_roles:
        pad_id = eos_id
    template = Template() if shape.name == "answers" else _template(tokenizer, settings.prepend_bos)
    keys = settings.resolved(output_format).model_dump(exclude=_LOOKED_UP, exclude_none=True)
    if shape.name == "answers":
        keys["append_eos"] = False  # They bring their own.
    if settings.reads_pairs:
        keys.setdefault("overflow", "fail" if shape.has_label else "split")
    spec = LayoutSpec(
        template=template,
        target_template=_target_template(template, tokenizer) if shape.name == "target" else None,
        encloses_pieces=tokenizer.family != "causal",
        pad_id=pad_id,
        eos_id=tokenizer.token_to_id(shape.stop) if shape.stop else eos_id,
        shape=shape.name,
        is_mixed=shape.is_mixed,
        has_types=tokenizer.takes_type_ids,
        prompt=prompt_of(settings.template, tokenizer) if settings.template else None,
        will_be_joined=SHARD_FORMATS[output_format].is_stream_of_ids,
        **keys,
    )
    try:
        return Arrangement(spec, build_layout(spec), shape, tokenizer.spec.special_text == "parse")
    except SettingError as error:
        named = tokenizer.missing_roles.get(error.setting or "")
        if error.setting == "pad_token" and not named:
            named = tokenizer.missing_roles.get("eos_token")  # It would have padded.
        reason = f"is needed, as the tokenizer's files name {named!r}, which is not in its vocabulary"
        raise JobError(f"layout.{error.setting}", reason if named else str(error)) from None


@functools.lru_cache(maxsize=2)
def prompt_of(template: str, tokenizer: Tokenizer) -> Prompt:
    def encode_markup(markup: str) -> list[int]:
        return list(tokenizer.chat.encoder.ids_of(strings([tokenizer.chat.with_aliases(markup)])).values.tolist())

    try:
        return Prompt.of(template, encode_markup)
    except SettingError as error:
        raise JobError("layout.template", str(error)) from None


def wrapping_of(settings: LayoutSettings, tokenizer: Tokenizer) -> Wrapping:
    """For a prompt and its completion as texts. They are wrapped before the layout, so that truncation cuts the end."""
    eos_id = _token_id("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    if eos_id is None:
        raise JobError("layout.eos_token", "is needed to end completions, as the tokenizer's files name no end token")
    return Wrapping.of(_template(tokenizer, settings.prepend_bos), eos_id)


def _template(tokenizer: Tokenizer, prepend_bos: bool | None) -> Template:
    if prepend_bos and tokenizer.bos_id is None:
        raise JobError("layout.prepend_bos", "the tokenizer's files name no begin token")
    return tokenizer.template if prepend_bos is None else tokenizer.template.with_first(tokenizer.bos_id, prepend_bos)


def _target_template(template: Template, tokenizer: Tokenizer) -> Template:
    if tokenizer.languages is None:
        return template
    source, target = tokenizer.languages
    if target is None:
        raise JobError("tokenizer.tgt_lang", "is needed, as this tokenizer gives each target the code of its language")
    return template.with_id(source, target)


def _token_id(key: str, token: str | None, tokenizer: Tokenizer, default: int | None) -> int | None:
    if token is None:
        return default
    id_ = tokenizer.token_to_id(token)
    if id_ is None:
        hint = suggest(token, (added.content for added in tokenizer.added_tokens))
        raise JobError(f"layout.{key}", f"the tokenizer has no token {token!r}.{hint}")
    return id_
