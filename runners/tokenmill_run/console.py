"""Printing. Names and text from a corpus pass through here, so nothing in them can drive the terminal."""

import logging
import re
import sys

_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def say(text: str) -> None:
    """A result, on standard output."""
    print(inert(text), flush=True)


def remark(text: str) -> None:
    """Progress or a problem, on standard error."""
    print(inert(text), file=sys.stderr, flush=True)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


def set_up_logging(debug: bool) -> None:
    """Our own remarks are shown. What Beam and other libraries log or warn of is only shown for debugging."""
    # Below warnings, libraries log pipeline options and signed URLs, which can hold credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[logging.StreamHandler() if debug else logging.NullHandler()])
    logging.captureWarnings(True)
    ours = logging.getLogger("tokenmill")
    ours.handlers, ours.propagate = [_Remarks()], False
    ours.setLevel(logging.INFO)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} PB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)
