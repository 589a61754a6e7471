"""A text in a job whose other sources have conversations. It is encoded as in pretraining, and trained on whole."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import pyarrow.compute as pc

from tokenmill.chat.markup import ALIAS, Markup
from tokenmill.kernels.spans import strings
from tokenmill_beam.shapes.answers.conversations import AS_READ, Conversations, names_said, rendered
from tokenmill_beam.shapes.answers.shape import wrapping_of
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import PendingRecords, Setup, mapped
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters


class WholeTexts(Conversations):
    fields: ClassVar[Mapping[str, Kind]] = {"text": Kind.TEXT}
    chosen_by = ("text",)

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return {"text": Role(keys.text)}

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Self:
        if setup.tokenizer:
            wrapping_of(setup.layout, setup.tokenizer)
        return super().of(source, labels, setup)

    def compose(self, records: PendingRecords) -> Columns:
        texts = records.columns["text"].fill_null("")
        mark(records.bad, pc.match_substring(texts, ALIAS), "it holds the noncharacters U+FDD0 U+FDEF")
        markup = Markup(self.chat.special_tokens if self.chat else (), ())
        each = texts.to_pylist()
        records.counters.special_text += sum(map(markup.is_in, each))
        if self.chat and self.chat.parses_special_text:
            each = [markup.aliased(text, breaker="") for text in each]
        nothing = strings([""] * len(texts))
        said = {name: nothing if name in ("instructions", "form") else texts for name in names_said(records)}
        said |= {AS_READ: nothing} if records.may_be_rewritten else {}
        return rendered([[b"", text.encode()] for text in each], are_texts=True) | said

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str], bad: dict[int, str]) -> Columns:
        return self.compose(
            PendingRecords({"text": mapped(columns["dialogue"], rewrite)}, {}, bad, Counters(), True, True)
        )
