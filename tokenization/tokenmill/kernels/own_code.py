"""Hashes of our own code, under which this machine caches what the code has made."""

import functools
import os
import sys
from collections.abc import Iterator

import xxhash


@functools.cache
def digest_of(package: str) -> str:
    """Of all its modules and tables, since a kernel or a table may hold a constant from any of them."""
    digest = xxhash.xxh3_128()
    for path in sorted(_files_of(package)):
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


def _files_of(package: str) -> Iterator[str]:
    module = sys.modules[package]
    if not hasattr(module, "__path__"):
        yield str(module.__file__)
        return
    for folder, subfolders, names in os.walk(module.__path__[0]):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in names:
            if name.endswith((".py", ".json")) and not name.startswith("."):
                yield f"{folder}/{name}"
