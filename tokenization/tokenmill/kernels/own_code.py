"""The files of our own code, and hashes of them, under which this machine caches what the code has made."""

import functools
import os
import sys

import xxhash

_SUFFIXES = (".py", ".json", ".html", ".jinja")


def files_under(root: str) -> list[str]:
    """A package's modules, tables and templates, in order."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in names:
            if name.endswith(_SUFFIXES) and not name.startswith("."):
                found.append(f"{folder}/{name}")
    return sorted(found)


@functools.cache
def digest_of(package: str) -> str:
    """A hash of all a package's files, since a kernel or a table may hold a constant from any of them."""
    module = sys.modules[package]
    paths = files_under(module.__path__[0]) if hasattr(module, "__path__") else [str(module.__file__)]
    digest = xxhash.xxh3_128()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()
