"""A causal reranker's prompt, which has the query and the document among words and markup of its own."""

import re
from collections.abc import Callable
from typing import NamedTuple, Self

from tokenmill.errors import SettingError
from tokenmill.shapes.template import FIRST, SECOND, Slot, Template

_PARTS = re.compile(r"(.*)\{query\}(.*)\{document\}(.*)", re.DOTALL)


class Prompt(NamedTuple):
    """A prompt whose row is three pieces, encoded apart: the head up to the document, its window, and the suffix."""

    before_query: str
    after_query: str
    before_document: str
    """A space that the prompt has there, which belongs to the document's first word."""
    template: Template
    """The row's template, whose first text is the head."""
    head_end: tuple[int, ...]
    """The ids of `after_query`, which stay when the query is cut."""
    head_size: int
    """The ids of a head without a query."""

    @classmethod
    def of(cls, text: str, encode_markup: Callable[[str], list[int]]) -> Self:
        parts = _PARTS.fullmatch(text)
        if parts is None or text.count("{query}") > 1 or text.count("{document}") > 1:
            raise SettingError("must hold {query} and then {document}, once each", "template")
        before_query, between, suffix = parts.groups()
        # Some tokenizers put a space before every text themselves.
        spaced = encode_markup(" a")
        is_space_needed = between.endswith(" ") and spaced[-1:] != encode_markup("a")
        after_query = between.removesuffix(" ")
        head_end = tuple(encode_markup(after_query))
        template = Template((Slot(FIRST),), (Slot(FIRST), Slot(SECOND), *map(Slot, encode_markup(suffix))))
        head_size = len(encode_markup(before_query)) + len(head_end)
        return cls(before_query, after_query, " " if is_space_needed else "", template, head_end, head_size)
