"""Remembering Ctrl-C. A library may turn its exception into another, and an import or a finalizer may swallow it."""

import signal
from typing import NoReturn

_interrupts: list[int] = []


def note_interrupts() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _note)


def was_interrupted() -> bool:
    return bool(_interrupts)


def _note(number: int, frame: object) -> NoReturn:
    _interrupts.append(number)
    raise KeyboardInterrupt
