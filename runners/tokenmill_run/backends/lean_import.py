"""Importing Beam without its optional connectors, which a local run never uses.

That saves 0.4 s of every run, and a job of ten lines takes less than a second. No module is patched: to the thread that
imports Beam they seem not to be installed, and it does without each. Only the `tokenmill` command
does this, as a library must leave its caller's Beam whole.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator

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


class _Hider(threading.local):
    """A finder of modules for `sys.meta_path`, which stops the search for an optional one."""

    is_hiding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.is_hiding and name in _OPTIONAL:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


_hider = _Hider()


@contextlib.contextmanager
def lean(is_wanted: bool) -> Iterator[None]:
    if is_wanted and _hider not in sys.meta_path:
        sys.meta_path.insert(0, _hider)  # It stays, as taking it out could make another thread skip a finder.
    _hider.is_hiding = is_wanted
    try:
        yield
    finally:
        _hider.is_hiding = False
