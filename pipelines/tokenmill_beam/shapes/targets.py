"""A text and the target that an encoder-decoder model is to write for it."""

from collections.abc import Mapping
from typing import Any

from tokenmill.layouts import targets
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.cards.supervised import supervised_section
from tokenmill_beam.shapes.shape import Notes, Shape
from tokenmill_beam.sources.formats import Kind


class TargetKeys(Section):
    target: TextField | None = None
    """The field with the text that an encoder-decoder model is to write."""


class Targets(Shape):
    sections = (TargetKeys,)
    fields = {"text": Kind.TEXT, "target": Kind.TEXT}
    chosen_by = ("target",)
    other_keys = ("layout.target_length",)
    may_share_a_field = True
    has_own_rows = True
    can_be_split = False
    texts = ("text", "target")
    input_ids = ("ids",)
    labels_are_ids = False

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        template = spec.template
        if tokenizer.languages:
            source, target = tokenizer.languages
            if target is None:
                reason = "is needed, as this tokenizer gives each target the code of its language"
                raise JobError("tokenizer.tgt_lang", reason)
            template = template.with_id(source, target)
        return targets.build(spec, template, settings.target_length or spec.length)

    def notes(self, row: Mapping[str, Any], tokenizer: Tokenizer) -> Notes:
        labels = row["labels"]
        return Notes({"target": tokenizer.decode(labels[labels != IGNORED], skip_special_tokens=False)})

    def card(self, subject: Subject) -> list[str | None]:
        return [supervised_section(subject, "`AutoModelForSeq2SeqLM`")]
