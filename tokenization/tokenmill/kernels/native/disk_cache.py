"""Machine code on disk, a file for each variant of a kernel."""

import hashlib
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
from tokenmill.kernels.own_code import digest_of
from tokenmill.storage import cache_folder

_FOLDER = "NUMBA_CACHE_DIR"
_MOST_BYTES = 20_000_000


class Slot:
    """Where one variant of a kernel is kept."""

    def __init__(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> None:
        code = (digest_of("tokenmill"), digest_of(function.__module__.partition(".")[0]))
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and item[0] != _FOLDER)
        variant = repr((code, kinds, processor(), sys.implementation.cache_tag, llvmlite.__version__, settings))
        name = f"{function.__module__}.{function.__qualname__}-{hashlib.sha256(variant.encode()).hexdigest()[:32]}"
        self._path = Path(os.environ.get(_FOLDER) or cache_folder(), "tokenmill-kernels", name)

    def read(self) -> MachineCode | None:
        payload = checked_files.read(self._path)
        return None if payload is None else MachineCode(*pickle.loads(payload))

    def write(self, code: MachineCode) -> None:
        checked_files.write(self._path, pickle.dumps(tuple(code)), _MOST_BYTES)
