"""What is written around and into a single text as it is encoded: a template, and the markers of fill-in-the-middle.

Special tokens in those become aliases, which the chat encoder takes for the tokens. So a record's own text stays text.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import RecordError, suggest
from tokenmill.kernels.arrays import allocate, arrow, copy_ranges, offsets_of
from tokenmill.kernels.hashing import GOLDEN, hash_bytes, mix
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, before_end, between, count_bits, lowest_bit, shift_down, times
from tokenmill.kernels.spans import SLACK, Spans, string_array, strings
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.settings.fields import FormatString, Piece
from tokenmill_beam.settings.layout import FimSettings, LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import Columns

_TEXT = "text"
_UNCUT = -1
_RATE_BITS = 53


def pieces_of(layout: LayoutSettings) -> tuple[Piece, ...]:
    """The template's pieces. Without one, a text stands alone."""
    try:
        pieces = FormatString(format=layout.template or "{text}").pieces
    except ValueError as error:
        raise JobError("layout.template", str(error)) from None
    if [piece.field for piece in pieces].count(_TEXT) != 1:
        raise JobError("layout.template", "must have {text} once, for the record's text, whichever field that is in")
    return pieces


def template_fields(layout: LayoutSettings) -> dict[str, bool]:
    """The fields that the template takes beside the text, each with whether a record may lack it."""
    pieces = [piece for piece in pieces_of(layout) if piece.field != _TEXT]
    required = {piece.field for piece in pieces if not piece.is_optional}
    return {piece.field: piece.field not in required for piece in pieces if piece.field}


def check_markers(fim: FimSettings, tokenizer: Tokenizer) -> None:
    added = [token.content for token in tokenizer.added_tokens]
    for marker in (marker for marker in fim.tokens if marker not in added):
        advice = f"{suggest(marker, added)} For a new one, list it in tokenizer.add_tokens."
        raise JobError("layout.fim.tokens", f"{marker!r} is none of the tokenizer's added tokens.{advice}")


def needs_aliases(layout: LayoutSettings, tokenizer: Tokenizer) -> bool:
    """Whether the markup has a special token that the tokenizer would leave as text."""
    markup = [*(piece.literal for piece in pieces_of(layout)), *(layout.fim.tokens if layout.fim else ())]
    special = (token.content for token in tokenizer.added_tokens if token.special)
    return tokenizer.spec.special_text != "parse" and any(one in text for one in special for text in markup)


def refuse_aliases(columns: Columns) -> None:
    from tokenmill.chat.markup import ALIAS

    for column in columns.values():
        if (index := pc.match_substring(column, ALIAS).index(True).as_py()) >= 0:
            raise RecordError(index, "it holds the noncharacters U+FDD0 U+FDEF, which mark a template's tokens")


def composed(columns: Columns, layout: LayoutSettings, as_markup: Callable[[str], str]) -> pa.Array:
    """The texts as they are encoded. `columns` has the text and the template's fields."""
    [nothing] = strings([""])
    parts = []
    for literal, name, _ in pieces_of(layout):
        parts.append(strings([as_markup(literal)])[0])
        if name == _TEXT and layout.fim:
            parts += _in_three(columns[name], layout.fim, as_markup)
        elif name:
            parts.append(columns[name].fill_null(nothing))
    return pc.binary_join_element_wise(*parts, nothing)


def _in_three(texts: pa.Array, fim: FimSettings, as_markup: Callable[[str], str]) -> list[pa.Array]:
    """Each marker and its part of the text, in the order prefix, suffix, middle. An uncut text is all prefix."""
    spans = Spans.of(texts)
    cuts = np.empty((2, len(texts)), np.int64)
    _choose_cuts(spans, fim.seed or 0, round(fim.rate * 2**_RATE_BITS), cuts[0], cuts[1])
    is_cut = cuts[0] != _UNCUT
    first, second = np.where(is_cut, cuts, spans.ends)
    parts = []
    for marker, (starts, ends) in zip(
        fim.tokens, ((spans.starts, first), (second, spans.ends), (first, second)), strict=True
    ):
        parts.append(strings(["", as_markup(marker)]).take(arrow(is_cut.astype(np.int8))))
        offsets = offsets_of(ends - starts)
        data = allocate(offsets[-1] + SLACK, np.uint8)
        copy_ranges(data, offsets[:-1], spans.data, starts, ends - starts)
        parts.append(string_array(data, offsets))
    return parts


@kernel
def _choose_cuts(spans: Spans, seed: int, rate: int, firsts: Int64s, seconds: Int64s) -> None:
    """Cut a share of the texts at two places, each of which is before any character or at the end."""
    for span in range(len(firsts)):
        start, end = spans.starts[span], spans.ends[span]
        state = hash_bytes(spans.data, start, end) ^ mix(~seed)
        firsts[span] = seconds[span] = _UNCUT
        if start < end and _draw(state, 1) < rate:
            places = 1
            for at in range(start, end, WINDOW):
                places += count_bits(_character_starts(spans.data, at, end))
            one, other = _draw(state, 2) % places, _draw(state, 3) % places
            firsts[span] = _after_characters(spans.data, start, end, min(one, other))
            seconds[span] = _after_characters(spans.data, firsts[span], end, abs(one - other))


@inlined
def _draw(state: int, number: int) -> int:
    return shift_down(mix(state + times(number, GOLDEN)), 64 - _RATE_BITS)


@inlined
def _character_starts(data: Bytes, at: int, end: int) -> int:
    return ~between(data, at, FIRST_TRAILING, FIRST_LEAD - 1) & before_end(at, end)


@inlined
def _after_characters(data: Bytes, start: int, end: int, count: int) -> int:
    for at in range(start, end, WINDOW):
        starts = _character_starts(data, at, end)
        if count < count_bits(starts):
            for _ in range(count):
                starts &= starts - 1
            return at + lowest_bit(starts)
        count -= count_bits(starts)
    return end
