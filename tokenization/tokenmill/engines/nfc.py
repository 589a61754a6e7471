"""NFC as the reference computes it, with its older Unicode tables.

Unicode never changes how a known character normalizes, so Python's result is the reference's as long as it is
only shown characters that the reference knows. A kernel first finds the few spans that may change at all.
"""

import functools
import re
import unicodedata

import numpy as np

from tokenmill.engines.alignment import Range, Traced, each_alone
from tokenmill.engines.unicode import code_points, members, ranges
from tokenmill.kernels.jit import Bytes, kernel
from tokenmill.kernels.machine import between, get, lowest_bit
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.kernels.utf8 import CODE_POINTS, read_char

_MAY_CHANGE = 255
"""In place of a combining class, for a character that may compose or be replaced."""
_FIRST_MARK_LEAD = 0xCC
"""The first byte of U+0300, below which no character is unstable."""


def nfc(text: str) -> str:
    return _unstable_runs().sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def trace_nfc(text: str) -> Traced:
    """As in the reference, a composed character comes from its base alone."""
    origins: list[Range] = []
    done = 0
    for run in _unstable_runs().finditer(text):
        origins += each_alone(range(done, run.start() + 1))
        # Composing takes from the front of a run, so the characters after the first line up with its end.
        uncomposed: list[Range] = []
        for place, char in enumerate(run[0], run.start()):
            uncomposed += [(place, place + 1)] * len(unicodedata.normalize("NFC", char))
        others = len(unicodedata.normalize("NFC", run[0])) - 1
        missing = max(others - len(uncomposed), 0)  # A mark can also take a composed character apart.
        origins += uncomposed[:1] * missing
        origins += uncomposed[len(uncomposed) + missing - others :]
        done = run.end()
    origins += each_alone(range(done, len(text)))
    return Traced(nfc(text), origins)


def nfc_spans(spans: Spans) -> Spans:
    suspect = np.zeros(len(spans.starts), np.uint8)
    _quick_check(_combining_classes(), spans, suspect)
    indices = np.flatnonzero(suspect)
    return spans.rewritten(indices, (nfc(spans.text(index)) for index in indices.tolist()))


@functools.cache
def _unstable_runs() -> re.Pattern[str]:
    """Characters that may change, with the one before if they can compose with it. The lookahead is for speed."""
    return re.compile(rf"{_char_class('nfc_base')}?(?=[^\x00-\u02ff]){_char_class('nfc_unstable')}+")


def _char_class(name: str) -> str:
    runs = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in ranges(name))
    return f"[{runs}]"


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
