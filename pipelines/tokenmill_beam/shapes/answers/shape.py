"""What the shapes share whose records hold an answer to learn: each brings its special tokens, and a loss mask."""

import unicodedata
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import list_array, view
from tokenmill.kernels.spans import strings
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.protocol import Layout, LayoutSpec, build_layout
from tokenmill.shapes.completions import Wrapping
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.special_tokens import eos_id_of, template_of
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings, TrainOn
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.answers.chat_fields import LossKeys
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.cards.language_models import language_model_sections
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.planning.source import Source

_STOPPING = "An answer ends in the id {id}. For generation to stop, put it in `model.generation_config.eos_token_id`.\n"


class Answers(Shape):
    other_keys = ("layout.train_on", "tokenizer.chat_options", "tokenizer.chat_date")
    advice_on_mixing = ". To make messages of texts, set tokenizer.chat_template: default"
    texts = ("text",)
    has_plain_text = False
    is_its_own_key = False
    may_spell_edges = False
    has_loss_mask: ClassVar[bool] = True
    trainer_of_records = trl.SFT

    @classmethod
    def mixes_with(cls, other: type[Shape]) -> bool:
        return issubclass(other, Answers)

    @classmethod
    def layout_for(cls, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
        kind = LAYOUTS[layout.kind]
        if "train_on" not in kind.keys:
            raise JobError("layout.kind", f"{layout.kind} have no place for conversations or completions")
        for key, cutting in (("overflow", "split"), ("packing", "concat")):
            if key in layout.model_fields_set and getattr(layout, key) == cutting:
                reason = f"{cutting} would cut a record across rows, and part answers from prompts"
                raise JobError(f"layout.{key}", reason)
        has_labels = shard_kind.has_mask or not shard_kind.holds_only_ids
        if not has_labels and layout.train_on != "all":
            advice = ". For OLMo-core, set output.mask" if shard_kind.name == "tokens" else ""
            raise JobError("layout.train_on", f"must be all, as the format {shard_kind.name} holds no mask{advice}")
        usual = {"train_on": layout.train_on or "assistant", "overflow": layout.overflow or "fail"}
        packing = {"packing": "best_fit"} if kind.joins_documents else {}
        return layout.model_copy(update={"labels": layout.labels or has_labels, **usual, **packing})

    @classmethod
    def as_cleaning_sees(cls, layout: LayoutSettings) -> LayoutSettings:
        return layout.model_copy(update={"train_on": None, "overflow": None})

    def column_of(self, key: str) -> str:
        return "text" if key in (*self.chosen_by, "system") else key

    def split_keys(self, columns: Columns, as_in_format_2: bool = False) -> pa.Array:
        """Each record's opening, or its whole encoded text in an output that was begun in format version 2."""
        keys = columns["text"] if as_in_format_2 else self.openings(columns)
        if as_in_format_2 or pc.all(pc.string_is_ascii(keys)).as_py():
            return keys
        return strings(unicodedata.normalize("NFC", key or "") for key in keys.to_pylist())

    def encoded(self, columns: Columns) -> Encoded:
        return super().encoded(columns)._replace(trained=view(columns["trained"].flatten(), np.bool_))

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        overflow = "drop" if settings.overflow == "turns" else spec.overflow  # No answer of what is left would fit.
        return build_layout(replace(spec, overflow=overflow, template=Template(), append_eos=False))

    def card(self, subject: Subject) -> list[str | None]:
        eos_id = subject.manifest.tokenizer.eos_id
        stopping = None if eos_id is None else _STOPPING.format(id=eos_id)
        return [stopping, *language_model_sections(subject, has_loss_mask=True)]


def train_on_of(source: Source, layout: LayoutSettings) -> TrainOn:
    own = cast(LossKeys, source.request.settings).train_on
    if own and (layout.is_text or (layout.train_on and not layout.labels and own != "all")):
        raise JobError("input.train_on", "does not apply to rows that have no labels")
    return own or layout.train_on or "assistant"


def wrapping_of(layout: LayoutSettings, tokenizer: Tokenizer) -> Wrapping:
    eos_id = eos_id_of(layout, tokenizer)
    if eos_id is None:
        raise JobError("layout.eos_token", "is needed to end completions, as the tokenizer's files name no end token")
    return Wrapping.of(template_of(layout, tokenizer), eos_id)


def with_flags(documents: Encoded) -> Columns:
    """The columns of ids, and of whether each is trained on."""
    trained = np.ones(len(documents.ids.values), np.bool_) if documents.trained is None else documents.trained
    return {"ids": documents.ids.to_arrow(), "trained": list_array(trained.view(np.int8), documents.ids.offsets)}
