"""Printing. Names and text from a corpus pass through here, so nothing in them can drive the terminal."""

import contextlib
import json
import logging
import sys
from typing import Any

from tokenmill.wording import inert


def say(text: str) -> None:
    """A result, on standard output. A reader such as `head` may have had enough."""
    with contextlib.suppress(BrokenPipeError):
        print(inert(text), flush=True)


def say_json(content: dict[str, Any]) -> None:
    """Print JSON. That has no NaN or infinity, so those become text."""
    strict = json.loads(json.dumps(content, default=str), parse_constant=str)
    say(json.dumps(strict))


def remark(text: str) -> None:
    """Progress or a problem, on standard error. A job goes on when nobody can hear it."""
    with contextlib.suppress(OSError):
        print(inert(text), file=sys.stderr, flush=True)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


def set_up_logging(debug: bool) -> None:
    """Show our own remarks. What Beam and other libraries log or warn of is only shown for debugging."""
    # Below warnings, libraries log pipeline options and signed URLs, which can hold credentials.
    handler = logging.StreamHandler() if debug else logging.NullHandler()
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    ours = logging.getLogger("tokenmill")
    ours.handlers = [_Remarks()]
    ours.propagate = False
    ours.setLevel(logging.INFO)


def table(rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)
