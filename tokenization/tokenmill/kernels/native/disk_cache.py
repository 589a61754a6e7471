"""Machine code on disk, a file for each variant of a kernel."""

import functools
import hashlib
import importlib.machinery
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tokenmill.kernels import checked_files
from tokenmill.kernels.native.arguments import Kind
from tokenmill.kernels.native.program import MachineCode, processor
from tokenmill.kernels.own_code import digest_of
from tokenmill.storage import cache_folder

_FOLDER = "NUMBA_CACHE_DIR"
_MOST_BYTES = 20_000_000


class CacheEntry:
    """Where one variant of a kernel is kept."""

    def __init__(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> None:
        code = (digest_of("tokenmill"), digest_of(function.__module__.partition(".")[0]))
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and item[0] != _FOLDER)
        variant = repr((code, kinds, processor(), _toolchain(), settings))
        name = f"{function.__module__}.{function.__qualname__}-{hashlib.sha256(variant.encode()).hexdigest()[:32]}"
        self._path = Path(os.environ.get(_FOLDER) or cache_folder(), "tokenmill-kernels", name)

    def read(self) -> MachineCode | None:
        payload = checked_files.read(self._path)
        return None if payload is None else MachineCode(*pickle.loads(payload))

    def write(self, code: MachineCode) -> None:
        checked_files.write(self._path, pickle.dumps(tuple(code)), _MOST_BYTES)


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """The interpreter's binary interface, which tells a free-threaded build too, and the libraries' versions."""
    numba = importlib.machinery.PathFinder.find_spec("numba")  # Importing it would take longer than a small job.
    assert numba is not None and numba.origin is not None
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    return importlib.machinery.EXTENSION_SUFFIXES[0], numba_version, llvmlite.__version__, np.__version__
