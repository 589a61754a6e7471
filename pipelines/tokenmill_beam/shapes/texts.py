"""A single text, with or without a label. Its key is `text`, by which formats without fields know it too."""

import pyarrow as pa

from tokenmill.layouts.protocol import Layout, LayoutSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes import composing
from tokenmill_beam.shapes.shape import IN_TEMPLATE, Shape
from tokenmill_beam.sources.formats import Columns, Kind


class Texts(Shape):
    fields = {"text": Kind.TEXT}
    other_keys = ("layout.template", "layout.fim")
    label_key = "label"
    texts = ("text",)

    @classmethod
    def template_fields(cls, layout: LayoutSettings) -> dict[str, bool]:
        return composing.template_fields(layout)

    @classmethod
    def as_cleaning_sees(cls, layout: LayoutSettings) -> LayoutSettings:
        return layout.model_copy(update={"template": None, "fim": None})

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        if not (layout.template or layout.fim):
            return super().encode(columns, encoder, layout)
        fields = {name: columns[IN_TEMPLATE + name].cast(pa.large_string()) for name in self.template_fields(layout)}
        fields["text"] = columns["text"]
        encoder.note_special_text(columns["text"])
        if composing.needs_aliases(layout, encoder.tokenizer):
            chat = encoder.tokenizer.chat
            composing.refuse_aliases(fields)
            texts = composing.composed(fields, layout, chat.with_aliases)
            ids = chat.encoder.ids_of(texts)
            encoder.check(texts, ids, chat.encoder)
        else:
            texts = composing.composed(fields, layout, str)
            ids = encoder.ids_of(texts)
            encoder.check(texts, ids, encoder.tokenizer)
        return {"ids": ids.to_arrow()}

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        if settings.fim:
            composing.check_markers(settings.fim, tokenizer)
        if composing.needs_aliases(settings, tokenizer) and not tokenizer.has_markup:
            key = "layout.fim" if settings.fim else "layout.template"
            raise JobError(
                key, "has special tokens, which this kind of vocabulary needs tokenizer.special_text: parse for"
            )
        return super().layout(spec, settings, tokenizer)
