"""What is slow to derive from a tokenizer's files, kept in this machine's cache under a hash of their content."""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from tokenmill import storage
from tokenmill.kernels import checked_files
from tokenmill.kernels.own_code import package_files

T = TypeVar("T")

_LEAST_BYTES = 200_000
"""What comes from a smaller file is quicker made than read."""
_MOST_BYTES = 1 << 30


class TableCache:
    def __init__(self, content: bytes) -> None:
        self._key = hashlib.sha256(content).hexdigest() if len(content) >= _LEAST_BYTES else None

    def get(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gives, which must follow from the content and the name alone."""
        if self._key is None:
            return make()
        identity = hashlib.sha256(f"{_code_digest()} {self._key} {name}".encode()).hexdigest()
        path = Path(storage.cache_folder(), "tables", identity)
        if payload := checked_files.read(path):
            with contextlib.suppress(OSError):
                path.touch()
            return cast(T, pickle.loads(payload))
        made = make()
        with contextlib.suppress(OSError):
            checked_files.write(path, pickle.dumps(made, protocol=5))
            _forget_the_oldest(path.parent)
        return made


def _forget_the_oldest(folder: Path) -> None:
    files = [(path, path.stat()) for path in folder.iterdir()]
    total = 0
    for path, status in sorted(files, key=lambda file: -file[1].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink()


@functools.cache
def _code_digest() -> str:
    """Other code makes other tables, and another NumPy pickles them otherwise."""
    return hashlib.sha256(b"".join([np.__version__.encode(), *package_files().values()])).hexdigest()
