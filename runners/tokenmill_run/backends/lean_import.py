"""Importing Beam without the parts that a local run never uses, which are more than half of the time it takes.

Only the `tokenmill` command does this. A library must leave its caller's Beam whole.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_OPTIONAL = (
    "apache_beam.io.gcp.bigquery",
    "apitools",
    "boto3",
    "bson",
    "google.api_core",
    "google.auth",
    "google.cloud",
    "pandas",
    "pymongo",
)
"""Beam does without these if their import fails."""

_NOT_CALLED = (
    "apache_beam.internal.http_client",
    "beartype.door",
    "beartype.roar",
    "fastavro",
    "fastavro.read",
    "fastavro.write",
    "yaml",
)
"""Beam imports names from these, for type hints, downloads and formats that our graphs don't have."""


@contextlib.contextmanager
def lean() -> Iterator[None]:
    stand_ins = dict.fromkeys(_OPTIONAL) | {name: _StandIn(name) for name in _NOT_CALLED}
    absent: dict[str, Any] = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


class _StandIn(ModuleType):
    """Each of its names is a function that imports the real module if it is called after all."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*arguments: Any, **options: Any) -> Any:
            return getattr(importlib.import_module(self.__name__), name)(*arguments, **options)

        return call
