"""This package's own code. What is cached on this machine is kept under hashes of it."""

import functools
import os
from pathlib import Path


@functools.cache
def package_files() -> dict[str, bytes]:
    """The content of each module and table, by its path within the package, in order."""
    package = str(Path(__file__).parents[1])
    found = {}
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in names:
            if name.endswith((".py", ".json")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    found[file.name.removeprefix(f"{package}/")] = file.read()
    return dict(sorted(found.items()))
