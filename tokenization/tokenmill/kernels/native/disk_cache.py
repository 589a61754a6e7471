"""Machine code on disk. A file that is damaged, or that can't be written, costs a compilation and nothing else.

Each variant of a kernel has a file of its own, in a folder that is named after all the code that kernels can call.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite

from tokenmill.kernels import checked_files
from tokenmill.kernels.native.arguments import Kind
from tokenmill.kernels.native.program import MachineCode, processor
from tokenmill.kernels.own_code import package_files
from tokenmill.storage import cache_folder

_CALLED_BY_KERNELS = (b"@inlined", b"@subroutine", b"@generic", b"@implementing")
_FOLDER = "NUMBA_CACHE_DIR"


class Slot:
    """Where one variant of a kernel is kept."""

    def __init__(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> None:
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and item[0] != _FOLDER)
        variant = repr((kinds, processor(), sys.implementation.cache_tag, llvmlite.__version__, settings))
        name = f"{function.__module__}.{function.__qualname__}-{_short_hash(variant.encode())}.kernel"
        folder = f"kernels-{_code_digest(inspect.getfile(function))}"
        self._path = Path(os.environ.get(_FOLDER) or cache_folder(), folder, name)

    def read(self) -> MachineCode | None:
        payload = checked_files.read(self._path)
        return None if payload is None else MachineCode(*pickle.loads(payload))

    def write(self, code: MachineCode) -> None:
        with contextlib.suppress(OSError):
            checked_files.write(self._path, pickle.dumps(tuple(code)))


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _code_digest(defined_in: str) -> str:
    """A kernel outside this package may also call what the modules beside it hold."""
    beside = (path.read_bytes() for path in sorted(Path(defined_in).parent.glob("*.py")))
    return _short_hash(b"".join([_shared_code_digest(), Path(defined_in).read_bytes(), *filter(_is_called, beside)]))


def _is_called(code: bytes) -> bool:
    return any(decorator in code for decorator in _CALLED_BY_KERNELS)


@functools.cache
def _shared_code_digest() -> bytes:
    """A hash of the modules in `kernels/`, and of each other module that holds a function for kernels to call."""
    shared = (code for path, code in package_files().items() if path.startswith("kernels/") or _is_called(code))
    return hashlib.sha256(b"".join(shared)).digest()
