"""What a local run's first batch would wait for, done on the cores that are idle while the rest is imported."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial

from tokenmill.kernels.spans import strings
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.schema import tokenizer_of


def warming_tokenizer(file: JobFile) -> Tokenizer | None:
    """A local job's pretrained tokenizer, whose kernel and whose reference for the spot check go on loading."""
    if file.job.runner.kind != "local" or file.job.tokenizer.kind != "pretrained":
        return None
    with file.naming_lines():
        tokenizer = tokenizer_of(file.job)
    if tokenizer is None:
        return None
    if tokenizer.reference:
        _in_background(partial(tokenizer.reference, ["a"]))
    _in_background(lambda: tokenizer.engine.encode(strings(["a"])))
    return tokenizer


def _in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=_quietly, args=[work]).start()


def _quietly(work: Callable[[], object]) -> None:
    """Do some work, and ignore a failure. The first batch tries it again, and reports it."""
    with contextlib.suppress(Exception):
        work()
