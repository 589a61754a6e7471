"""Importing Beam without its optional connectors, which a local run never uses.

That saves 0.4 s of every run, and a job of ten lines takes about a second. No module is patched: Python takes a None
among its modules for one that is not installed, and Beam does without each of these. Only the `tokenmill` command
does this, as a library must leave its caller's Beam whole.
"""

import contextlib
import sys
from collections.abc import Iterator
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


@contextlib.contextmanager
def lean() -> Iterator[None]:
    absent: dict[str, Any] = {name: None for name in _OPTIONAL if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
