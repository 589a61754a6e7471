"""NFC as the reference computes it, with its older Unicode tables.

Unicode never changes how a known character normalizes, so Python's result is the reference's as long as it is
only shown characters that the reference knows. A kernel first finds the few spans that may change at all.
"""

import functools
import unicodedata

import numpy as np

from tokenmill.engines.alignment import Range, Traced, each_alone
from tokenmill.engines.unicode import Members, code_points, members, ranges
from tokenmill.kernels.jit import Bytes, kernel
from tokenmill.kernels.machine import between, get, lowest_bit
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.kernels.utf8 import CODE_POINTS, read_char

_UNSTABLE = ("nfc_unstable", "nfc_reorders_only")
_MAY_CHANGE = 255
"""What stands in place of a combining class, for a character that may compose or be replaced."""
_FIRST_MARK_LEAD = 0xCC
"""The first byte of U+0300, below which no character is unstable."""


def nfc(text: str) -> str:
    parts: list[str] = []
    done = 0
    for start, end in _unstable_runs(text):
        parts += (text[done:start], unicodedata.normalize("NFC", text[start:end]))
        done = end
    return "".join(parts) + text[done:]


def trace_nfc(text: str) -> Traced:
    """Normalize to NFC, with origins. As in the reference, a composed character comes from its base alone."""
    origins: list[Range] = []
    done = 0
    for start, end in _unstable_runs(text):
        run = text[start:end]
        origins += each_alone(range(done, start + 1))
        # Composing takes from the front of a run, so the characters after the first line up with its end.
        uncomposed: list[Range] = []
        for place, char in enumerate(run, start):
            uncomposed += [(place, place + 1)] * len(unicodedata.normalize("NFC", char))
        others = len(unicodedata.normalize("NFC", run)) - 1
        missing = max(others - len(uncomposed), 0)  # A mark can also take a composed character apart.
        origins += uncomposed[:1] * missing
        origins += uncomposed[len(uncomposed) + missing - others :]
        done = end
    origins += each_alone(range(done, len(text)))
    return Traced(nfc(text), origins)


def nfc_spans(spans: Spans) -> Spans:
    suspect = np.zeros(len(spans.starts), np.uint8)
    _quick_check(_combining_classes(), spans, suspect)
    # Nothing composes with what comes before a character of ASCII, and no NFC is over three times as long.
    return spans.rewritten_in_pieces(np.flatnonzero(suspect), nfc, growth=3)


def nfc_trigger() -> str:
    """A pattern for the characters that may change or move. Its first half spares most text the long second."""
    runs = "".join(f"{chr(first)}-{chr(last)}" for name in _UNSTABLE for first, last in ranges(name))
    return f"[^\\0-\u02ff](?<=[{runs}])"


def _unstable_runs(text: str) -> list[tuple[int, int]]:
    """The start and end of each run of characters that may change, with the one before if they can compose with it."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    is_unstable = np.zeros(len(points) + 2, np.bool_)
    is_unstable[1:-1] = _combining_classes()[points]
    edges = np.flatnonzero(is_unstable[1:] != is_unstable[:-1]).tolist()
    is_base = _bases()
    return [
        (start - 1 if start and is_base[points[start - 1]] else start, end)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
    ]


@functools.cache
def _bases() -> Members:
    return members("nfc_base")


@functools.cache
def _combining_classes() -> Bytes:
    table = np.zeros(CODE_POINTS, np.uint8)
    table[members("nfc_unstable")] = _MAY_CHANGE
    for point in code_points("nfc_reorders_only"):
        table[point] = unicodedata.combining(chr(point))
    return table


@kernel
def _quick_check(classes: Bytes, spans: Spans, suspect: Bytes) -> None:
    """Mark each span that holds a character that may change, or marks out of order."""
    for span in range(len(suspect)):
        if spans.ids[span] != TEXT:
            continue
        at = spans.starts[span]
        previous = 0
        while at < spans.ends[span]:
            plain = lowest_bit(between(spans.data, at, _FIRST_MARK_LEAD, 0xFF))
            if plain:
                at += plain
                previous = 0
                continue
            point, width = read_char(spans.data, at)
            if classes[point] == _MAY_CHANGE or 0 < classes[point] < previous:
                suspect[span] = 1
                break
            at += width
            previous = get(classes, point)
