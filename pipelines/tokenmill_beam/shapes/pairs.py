"""Two texts in the tokenizer's pair template, such as a premise and a hypothesis."""

from tokenmill.kernels.jit import Int64s
from tokenmill.layouts import pairs
from tokenmill.layouts.protocol import Layout, LayoutSpec
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import Kind


class PairKeys(Section):
    text_pair: TextField | None = None
    """The field with a second text, such as a hypothesis, for the tokenizer's pair template."""


class Pairs(Shape):
    sections = (PairKeys,)
    fields = {"text": Kind.TEXT, "text_pair": Kind.TEXT}
    chosen_by = ("text_pair",)
    label_key = "label"
    has_own_rows = True
    can_be_split = False
    texts = ("text", "text_pair")

    def warnings(self, tokenizer: Tokenizer) -> list[str]:
        warning = "The tokenizer puts nothing between the texts of a pair. A format string as input.text can."
        return [] if tokenizer.template.separates_texts else [warning]

    def lengths(self, documents: Encoded) -> Int64s:
        assert documents.second is not None
        return documents.ids.lengths + documents.second.lengths

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        return pairs.build(spec, tokenizer.takes_type_ids)

    def card(self, subject: Subject) -> list[str | None]:
        return super().card(subject) if self.labels else []
