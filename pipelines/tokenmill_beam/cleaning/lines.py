"""The lines of texts, as ranges of their bytes, and finding equal ones. Equal means the same bytes."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, copy_ranges, offsets_of
from tokenmill.kernels.hashing import same_bytes
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, before_end, equal_to, lowest_bit, prefetch
from tokenmill.kernels.spans import SLACK, Spans, string_array
from tokenmill.kernels.utf8 import previous_char, read_char
from tokenmill.shapes.encoded import Flags

ABSENT = -1
_NEWLINE = ord("\n")
_RETURN = ord("\r")
_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(point).isspace() for point in range(_LAST_SPACE + 2)], np.uint8)
_PLACE = (1 << 32) - 1
"""The bits of a slot that hold a span's place, plus one. The others are those of its hash."""
_AHEAD = 8


class Lines(NamedTuple):
    whole: Spans
    trimmed: Spans
    """Without the white space around them."""
    records: Int64s
    """The place of each one's text."""

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        spans = Spans.of(texts)
        ranges = np.empty((5, int(np.count_nonzero(spans.data == _NEWLINE)) + len(texts)), np.int64)
        count = _cut(spans, ranges[0], ranges[1], ranges[2])
        starts, ends, records, trimmed_starts, trimmed_ends = (row[:count] for row in ranges)
        whole = spans._replace(starts=starts, ends=ends)
        trimmed = spans._replace(starts=trimmed_starts, ends=trimmed_ends)
        _trim(whole, _IS_SPACE, trimmed.starts, trimmed.ends)
        return cls(whole, trimmed, records)

    def joined(self, stays: Flags, text_count: int) -> pa.Array:
        """The texts with only some of their lines."""
        records = self.records[stays]
        starts = self.whole.starts[stays]
        has_newline = np.diff(records, append=text_count) == 0
        ends = self.whole.ends[stays]
        # A line that has become the last loses the whole of its line break.
        had_newline = (np.diff(self.records, append=text_count) == 0)[stays]
        loses_return = had_newline & ~has_newline & (ends > starts) & (self.whole.data[ends - 1] == _RETURN)
        data, offsets = _gathered(self.whole.data, starts, ends - starts + has_newline - loses_return)
        return string_array(data, offsets[np.searchsorted(records, np.arange(text_count + 1))])


def texts_of(spans: Spans, places: Int64s) -> pa.Array:
    starts = spans.starts[places]
    return string_array(*_gathered(spans.data, starts, spans.ends[places] - starts))


class Index:
    """Some spans, among which an equal one can be found."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self.hashes = spans.hashes()
        self._slots = np.zeros(1 << (2 * len(self.hashes)).bit_length(), np.int64)
        self.firsts = np.empty(len(self.hashes), np.int64)
        """For each span, the place of the first that is equal to it."""
        _find(self._slots, spans, spans, self.hashes.view(np.int64), True, self.firsts)

    def places_of(self, others: Spans) -> Int64s:
        """For each of some other spans, the place of the first that is equal to it, or ABSENT."""
        places = np.empty(len(others.starts), np.int64)
        _find(self._slots, self._spans, others, others.hashes().view(np.int64), False, places)
        return places


def _gathered(data: Bytes, starts: Int64s, sizes: Int64s) -> tuple[Bytes, Int64s]:
    offsets = offsets_of(sizes)
    gathered = allocate(offsets[-1] + SLACK, np.uint8)
    copy_ranges(gathered, offsets[:-1], data, starts, sizes)
    return gathered, offsets


@kernel
def _cut(texts: Spans, starts: Int64s, ends: Int64s, records: Int64s) -> int:
    count = 0
    for record in range(len(texts.starts)):
        start, end = texts.starts[record], texts.ends[record]
        for at in range(texts.starts[record], end, WINDOW):
            newlines = equal_to(texts.data, at, _NEWLINE) & before_end(at, end)
            while newlines:
                starts[count], ends[count], records[count] = start, at + lowest_bit(newlines), record
                start = ends[count] + 1
                count += 1
                newlines &= newlines - 1
        starts[count], ends[count], records[count] = start, end, record
        count += 1
    return count


@kernel
def _trim(lines: Spans, is_space: Bytes, starts: Int64s, ends: Int64s) -> None:
    for line in range(len(starts)):
        start, end = lines.starts[line], lines.ends[line]
        while start < end:
            point, size = read_char(lines.data, start)
            if not is_space[min(point, _LAST_SPACE + 1)]:
                break
            start += size
        while start < end:
            last = previous_char(lines.data, start, end)
            if not is_space[min(read_char(lines.data, last)[0], _LAST_SPACE + 1)]:
                break
            end = last
        starts[line], ends[line] = start, end


@kernel
def _find(slots: Int64s, held: Spans, spans: Spans, hashes: Int64s, adds: bool, places: Int64s) -> None:
    """Look each span up among those that the slots hold. With `adds`, they are those, and a new one takes a slot."""
    mask = len(slots) - 1
    for span in range(len(places)):
        prefetch(slots, hashes[min(span + _AHEAD, len(places) - 1)] & mask)
        tag = hashes[span] & ~_PLACE
        slot = hashes[span] & mask
        while slots[slot] and not (
            slots[slot] & ~_PLACE == tag and _same(held, (slots[slot] & _PLACE) - 1, spans, span)
        ):
            slot = (slot + 1) & mask
        if adds and not slots[slot]:
            slots[slot] = tag | (span + 1)
        places[span] = (slots[slot] & _PLACE) - 1


@inlined
def _same(left: Spans, one: int, right: Spans, other: int) -> bool:
    size = left.ends[one] - left.starts[one]
    is_as_long = size == right.ends[other] - right.starts[other]
    return bool(is_as_long and same_bytes(left.data, left.starts[one], right.data, right.starts[other], size))
