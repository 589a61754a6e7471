"""NFC as the reference computes it, with its older Unicode tables.

Unicode never changes how a known character normalizes, so Python's result is the reference's as long as it is
only shown characters that the reference knows. A kernel first finds the few spans that may change at all.
"""

import functools
import re
import unicodedata

import numpy as np

from tokenmill.engines.unicode import members, ranges
from tokenmill.kernels.jit import Bytes, kernel
from tokenmill.kernels.machine import between, get, lowest_bit
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.kernels.utf8 import read_char

_MAY_CHANGE = 255
_FIRST_MARK_LEAD = 0xCC


def nfc(text: str) -> str:
    return _unstable_runs().sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def nfc_spans(spans: Spans) -> Spans:
    suspect = np.zeros(len(spans.starts), np.uint8)
    _quick_check(_combining_classes(), spans, suspect)
    indices = np.flatnonzero(suspect)
    return spans.rewritten(indices, (nfc(spans.text(index)) for index in indices.tolist()))


@functools.cache
def _unstable_runs() -> re.Pattern[str]:
    base, unstable = (
        "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in ranges(members(name)))
        for name in ("nfc_base", "nfc_unstable")
    )
    return re.compile(rf"[{base}]?(?=[^\x00-\u02ff])[{unstable}]+")


@functools.cache
def _combining_classes() -> Bytes:
    table = members("nfc_unstable") * np.uint8(_MAY_CHANGE)
    for point in np.flatnonzero(members("nfc_reorders_only")).tolist():
        table[point] = unicodedata.combining(chr(point))
    return table


@kernel
def _quick_check(classes: Bytes, spans: Spans, suspect: Bytes) -> None:
    for span in range(len(suspect)):
        at, previous = spans.starts[span], 0
        while at < spans.ends[span] and spans.ids[span] == TEXT:
            plain = lowest_bit(between(spans.data, at, _FIRST_MARK_LEAD, 0xFF))
            if plain:
                at, previous = at + plain, 0
                continue
            point, width = read_char(spans.data, at)
            if classes[point] == _MAY_CHANGE or 0 < classes[point] < previous:
                suspect[span] = 1
                break
            at, previous = at + width, get(classes, point)
