"""Printing. Names and text from a corpus pass through here, so nothing in them can drive the terminal."""

import logging
import sys

from tokenmill.wording import inert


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


def table(rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)
