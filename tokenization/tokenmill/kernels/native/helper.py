"""A second process that compiles, as Numba takes only one kernel at a time."""

import contextlib
import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tokenmill.kernels.native.arguments import Kind
from tokenmill.kernels.native.program import MachineCode
from tokenmill.lifetime import end_with

_PROGRAM = f"""
import pickle, sys
parent, sys.path[:] = pickle.load(sys.stdin.buffer)
import {__name__}
{__name__}.serve(parent)
"""


class Helper:
    """Compiles for one thread, once.

    Its process starts when any thread first compiles, so that its imports are done by the time it is needed.
    """

    def __init__(self) -> None:
        self.served_thread: int | None = None
        self._process: Any = None
        self._lock = threading.Lock()
        _open_helpers.append(self)

    @contextlib.contextmanager
    def serving_this_thread(self) -> Iterator[None]:
        self.served_thread = threading.get_ident()
        try:
            yield
        finally:
            self._close()

    def start(self) -> None:
        with self._lock:
            if self._process is None and self in _open_helpers:
                pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                self._process = subprocess.Popen([sys.executable, "-P", "-c", _PROGRAM], **pipes)
                self._send((os.getpid(), sys.path))

    def compile(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> MachineCode:
        self._send((function.__module__, function.__name__, kinds))
        code: MachineCode = pickle.load(self._process.stdout)
        return code

    def _send(self, message: object) -> None:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def _close(self) -> None:
        with self._lock:
            _open_helpers.remove(self)
        if self._process:
            self._process.kill()
            self._process.communicate()


_open_helpers: list[Helper] = []


def compile_kernel(function: Callable[..., Any], kinds: tuple[Kind, ...]) -> MachineCode:
    for helper in tuple(_open_helpers):
        helper.start()
        if helper.served_thread == threading.get_ident():
            return helper.compile(function, kinds)
    from tokenmill.kernels.native.compiler import compile_here

    return compile_here(function, kinds)


def serve(parent: int) -> None:
    """The life of the helper's process."""
    end_with(parent)
    gc.disable()  # It lives for seconds, and would spend a tenth of them collecting.
    from tokenmill.kernels.native.compiler import compile_here, load_numba

    load_numba()
    while True:
        module, name, kinds = pickle.load(sys.stdin.buffer)
        kernel = getattr(importlib.import_module(module), name)
        pickle.dump(compile_here(kernel.function, kinds), sys.stdout.buffer)
        sys.stdout.buffer.flush()
