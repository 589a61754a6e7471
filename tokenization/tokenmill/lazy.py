"""Public names that are imported on first use, which spares `tokenmill --help` the wait for Arrow and Beam."""

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, given the module that holds each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
