"""FineWeb's own rules, against a text of lists and fragments."""

from tokenmill.kernels.jit import subroutine
from tokenmill.kernels.machine import get
from tokenmill_beam.web.rules.characters import ENDS_LINE, NEWLINE, SPACE, count_of, has, skip
from tokenmill_beam.web.rules.english import English
from tokenmill_beam.web.rules.page import PASSES, Limits, Page, share, size_of, word_count
from tokenmill_beam.web.rules.repeats import EMPTY_HASH, emptied, first_with, hashed

RULES = {"empty": 1, "line_punct_ratio": 0.12, "short_line_ratio": 0.67, "char_dup_ratio": 0.01, "list_ratio": 0.3}
FOR_LINES = {"short_line_length": 30}
_EMPTY, _END_MARKS, _SHORT_LINES, _REPEATS, _LISTS, _SHORT_LINE = range(6)


@subroutine
def fineweb_quality(english: English, page: Page, limits: Limits) -> int:
    points, size = page.points, size_of(page)
    breaks = count_of(NEWLINE, points, 0, size)
    bits = emptied(page.seen, breaks + 1)
    lines = with_end_mark = short = repeated_chars = 0
    start = 0
    while start < size:
        end, hash_ = start, EMPTY_HASH
        while end < size and get(points, end) != NEWLINE:
            hash_ = hashed(hash_, get(points, end))
            end += 1
        if skip(english.traits, SPACE, points, start, end) < end:
            with_end_mark += has(english.traits, ENDS_LINE, points, end - 1)
            short += end - start <= limits[_SHORT_LINE]
            repeated_chars += (end - start) * (first_with(page.seen, bits, hash_, lines) != lines)
            lines += 1
        start = end + 1
    if lines < limits[_EMPTY]:
        return _EMPTY
    if share(with_end_mark, lines) < limits[_END_MARKS]:
        return _END_MARKS
    if share(short, lines) > limits[_SHORT_LINES]:
        return _SHORT_LINES
    if share(repeated_chars, size - breaks) > limits[_REPEATS]:
        return _REPEATS
    return _LISTS if share(breaks, word_count(english, page)) > limits[_LISTS] else PASSES
