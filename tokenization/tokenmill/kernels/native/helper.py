"""A second process that compiles, as Numba takes only one kernel at a time."""

import contextlib
import functools
import gc
import importlib
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tokenmill.kernels.native.arguments import Kind
from tokenmill.kernels.native.program import MachineCode

_PROGRAM = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__}; {__name__}.serve()"
_expected = threading.Event()
_served_threads: set[int] = set()


def expect_helper() -> None:
    """Have it start when this process first compiles anything. Its imports are then done by the time it is needed."""
    _expected.set()


@contextlib.contextmanager
def compiling_in_helper() -> Iterator[None]:
    """For the kernels that this thread calls. The helper serves one thread, once, and ends with this block."""
    _served_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _served_threads.clear()
        _expected.clear()
        if _helper.cache_info().currsize:
            _helper().kill()
            _helper().communicate()
            _helper.cache_clear()


def compile_kernel(function: Callable[..., Any], kinds: tuple[Kind, ...]) -> MachineCode:
    if threading.get_ident() in _served_threads:
        _send(_helper(), (function.__module__, function.__name__, kinds))
        code: MachineCode = pickle.load(_helper().stdout)
        return code
    if _expected.is_set():
        _expected.clear()
        _helper()
    from tokenmill.kernels.native.compiler import compile_here

    return compile_here(function, kinds)


def serve() -> None:
    """The helper's life. It ends in an EOFError if its parent does."""
    gc.disable()  # It lives for seconds, and would spend a tenth of them collecting.
    from tokenmill.kernels.native.compiler import compile_here, load_numba

    load_numba()
    while True:
        module, name, kinds = pickle.load(sys.stdin.buffer)
        kernel = getattr(importlib.import_module(module), name)
        pickle.dump(compile_here(kernel.function, kinds), sys.stdout.buffer)
        sys.stdout.buffer.flush()


@functools.cache
def _helper() -> Any:
    command = [sys.executable, "-P", "-c", _PROGRAM]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    _send(process, sys.path)
    return process


def _send(process: Any, message: object) -> None:
    pickle.dump(message, process.stdin)
    process.stdin.flush()
