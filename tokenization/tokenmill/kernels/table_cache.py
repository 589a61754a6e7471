"""What is slow to derive from a tokenizer's files or other content, kept in this machine's cache under its hash."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from tokenmill import storage
from tokenmill.kernels import checked_files
from tokenmill.kernels.own_code import digest_of

T = TypeVar("T")

_LEAST_BYTES = 200_000
"""The smallest file whose tables are cached. What comes from a smaller one is quicker made than read."""
_MOST_BYTES = 1 << 30


class TableCache:
    def __init__(self, content: bytes, is_used: bool = True) -> None:
        self._key = hashlib.sha256(content).hexdigest() if is_used and len(content) >= _LEAST_BYTES else None

    def get(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gives, which must follow from the content and the name alone."""
        if self._key is None:
            return make()
        # Other code makes other tables, and another NumPy or Python pickles them otherwise or knows other characters.
        identity = f"{digest_of('tokenmill')} {np.__version__} {sys.version_info[:2]} {self._key} {name}"
        path = Path(storage.cache_folder(), "tables", hashlib.sha256(identity.encode()).hexdigest())
        if payload := checked_files.read(path):
            return cast(T, pickle.loads(payload))
        made = make()
        checked_files.write(path, pickle.dumps(made, protocol=5), _MOST_BYTES)
        return made
