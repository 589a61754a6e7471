"""The normalizers that come before a SentencePiece model. Each rewrites a batch, and can trace one text."""

import re
from collections.abc import Collection
from typing import NamedTuple, Protocol

import numpy as np

from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.alignment import Traced, each_alone
from tokenmill.engines.nfc import nfc_spans, nfc_trigger, trace_nfc
from tokenmill.engines.plain_texts import ANY_TEXT, NO_TEXT
from tokenmill.engines.sentencepiece.precompiled import NO_ROOM, Precompiled, normalize
from tokenmill.engines.unicode import Members
from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import SLACK, TEXT, Spans
from tokenmill.kernels.utf8 import previous_char, read_char, skip_run

MARKER = "▁"
"""The character that stands for a space in a vocabulary. Kernels see a space for both."""
MARKING = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
_SPACE = ord(" ")


class Rewrite(Protocol):
    @property
    def trigger(self) -> str:
        """A pattern that matches in any text that it might change, other than by a space before it."""

    def apply(self, spans: Spans) -> Spans: ...

    def trace(self, text: str) -> Traced: ...


class NfcRewrite:
    apply = staticmethod(nfc_spans)
    trace = staticmethod(trace_nfc)

    @property
    def trigger(self) -> str:
        return nfc_trigger()


class MapRewrite(NamedTuple):
    rules: Precompiled
    trigger: str = ANY_TEXT

    def apply(self, spans: Spans) -> Spans:
        room = spans.size + spans.size // 8 + self.rules.longest
        offsets = np.zeros(len(spans.starts) + 1, np.int64)
        while True:
            data = allocate(room + SLACK, np.uint8)
            if _map_all(self.rules, spans, data, room, offsets):
                return _in_new_data(spans, data, offsets)
            room *= 2

    def trace(self, text: str) -> Traced:
        return self.rules.trace(text)


class SqueezeRewrite:
    """A rewrite of each run of spaces as one, which comes from the last of them."""

    trigger = "  "

    def apply(self, spans: Spans) -> Spans:
        data = allocate(spans.size + SLACK, np.uint8)
        offsets = np.zeros(len(spans.starts) + 1, np.int64)
        _squeeze_all(spans, data, offsets)
        return _in_new_data(spans, data, offsets)

    def trace(self, text: str) -> Traced:
        kept = list(re.finditer("[^ ]| (?! )", text))
        return Traced("".join(found[0] for found in kept), [found.span() for found in kept])


class TrimRewrite(NamedTuple):
    chars: Members
    left: bool
    right: bool
    trigger: str = r"\A\s|\s\Z"

    def apply(self, spans: Spans) -> Spans:
        trimmed = spans._replace(starts=spans.starts.copy(), ends=spans.ends.copy())
        _trim_all(self.chars.view(np.uint8), self.left, self.right, trimmed)
        return trimmed

    def trace(self, text: str) -> Traced:
        trimmed = self.apply(Spans.of_text(text))
        kept = trimmed.text(0)
        start = len(trimmed.data[: trimmed.starts[0]].tobytes().decode())
        return Traced(kept, each_alone(range(start, start + len(kept))))


class PrependRewrite(NamedTuple):
    """A rewrite that puts a space before each text that is not empty. It comes from the text's first character."""

    exceptions: Collection[str] = ()

    @property
    def trigger(self) -> str:
        return "|".join(map(re.escape, self.exceptions)) or NO_TEXT

    def apply(self, spans: Spans) -> Spans:
        lengths = spans.ends - spans.starts
        wanted = lengths > 0
        for index in np.flatnonzero(np.isin(lengths, [len(text.encode()) for text in self.exceptions])).tolist():
            wanted[index] = spans.text(index) not in self.exceptions
        return spans.prefixed(_SPACE, wanted)

    def trace(self, text: str) -> Traced:
        origins = each_alone(range(len(text)))
        if not text or text in self.exceptions:
            return Traced(text, origins)
        return Traced(" " + text, [origins[0], *origins])


class UnmarkRewrite:
    """A rewrite of each marker in the text as a space, so that the two are one as they are to the reference."""

    trigger = MARKER

    def __init__(self) -> None:
        self._finder = Matcher([AddedToken(0, MARKER)], parse_special=True)

    def apply(self, spans: Spans) -> Spans:
        if not len(spans.starts):
            return spans
        # One search through all the data is much quicker than one in each span, and seldom finds anything.
        everything = Spans.whole(spans.data, np.array([spans.starts.min(), spans.ends.max()]))
        pieces = self._finder.cut(everything)
        places = pieces.starts[pieces.ids != TEXT]
        if not len(places):
            return spans
        found = np.flatnonzero(np.searchsorted(places, spans.starts) < np.searchsorted(places, spans.ends))
        found = found[spans.ids[found] == TEXT]
        return spans.rewritten_in_pieces(found, lambda text: text.replace(MARKER, " "), growth=1)

    def trace(self, text: str) -> Traced:
        return Traced(text.replace(MARKER, " "), each_alone(range(len(text))))


def _in_new_data(spans: Spans, data: Bytes, offsets: Int64s) -> Spans:
    return spans._replace(data=data, starts=offsets[:-1], ends=offsets[1:])


@kernel
def _map_all(rules: Precompiled, spans: Spans, out: Bytes, room: int, offsets: Int64s) -> bool:
    """Normalize every span, and return whether there was room."""
    for span in range(len(spans.starts)):
        end = normalize(rules, spans.data, spans.starts[span], spans.ends[span], out, offsets[span], room)
        if end == NO_ROOM:
            return False
        offsets[span + 1] = end
    return True


@kernel
def _squeeze_all(spans: Spans, out: Bytes, offsets: Int64s) -> None:
    at = 0
    for span in range(len(spans.starts)):
        previous = 0
        for index in range(spans.starts[span], spans.ends[span]):
            byte = get(spans.data, index)
            put(out, at, byte)
            # Without a branch, as the processor can't predict spaces. The difference is 0 for two of them.
            at += min((byte ^ _SPACE) | (previous ^ _SPACE), 1)
            previous = byte
        offsets[span + 1] = at


@kernel
def _trim_all(chars: Bytes, left: bool, right: bool, spans: Spans) -> None:
    for span in range(len(spans.starts)):
        if left:
            spans.starts[span] = skip_run(chars, 1, spans.data, spans.starts[span], spans.ends[span])
        while right and spans.ends[span] > spans.starts[span]:
            last = previous_char(spans.data, spans.starts[span], spans.ends[span])
            if not get(chars, read_char(spans.data, last)[0]):
                break
            spans.ends[span] = last
