"""Whether files are as they were written, and remembering that they were."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill_beam.store.files import StoredFile, Temporary
from tokenmill_beam.store.output import Output

MISSING = "missing"
_FACT_BYTES = 16

_File = TypeVar("_File", bound=StoredFile | Temporary)
Trust = Callable[[_File, Stamp], bool]
"""Tells whether a file with this stamp is known to be whole, and need not be read."""


class Fault(NamedTuple):
    path: str
    problem: str

    def __str__(self) -> str:
        return f"{self.path} is {self.problem}"


def find_faults(
    folder: str, files: Iterable[_File], listing: Mapping[str, Stamp], is_trusted: Trust[_File]
) -> list[Fault]:
    """Each file that is not as it was written, and how. All are read, but for the trusted ones."""

    def problem(file: _File) -> str | None:
        stamp = listing.get(file.path)
        if stamp is None:
            return MISSING
        if stamp.size < file.bytes:
            return "cut short"
        if stamp.size > file.bytes:
            return "altered"
        if is_trusted(file, stamp) or file.is_at(f"{folder}/{file.path}"):
            return None
        return "altered"

    files = list(files)
    problems = storage.in_parallel(problem, files, folder)
    return [Fault(file.path, found) for file, found in zip(files, problems, strict=True) if found]


class Memo:
    """What this machine has found the files of one job to hold, so that it need not read them again.

    A fact is that the file at a URL, while it has some stamp, has the content that some hash stands for. Stamps differ
    between copies of the same bytes, so the facts lie in the user's cache and not in the output. Losing them only
    costs time.
    """

    def __init__(self, output: Output) -> None:
        self._path = output.in_cache("checked")
        self._learned: set[bytes] = set()
        try:
            stored = Path(self._path).read_bytes()
        except OSError:
            stored = b""
        self._known = {stored[start : start + _FACT_BYTES] for start in range(0, len(stored), _FACT_BYTES)}

    def knows(self, url: str, stamp: Stamp, content: str) -> bool:
        return bool(stamp.version) and _fact(url, stamp, content) in self._known

    def learn(self, url: str, stamp: Stamp, content: str) -> None:
        self._learned.add(_fact(url, stamp, content))

    def save(self) -> None:
        """Store what was learned in the place of what was known."""
        if self._learned != self._known:
            with contextlib.suppress(OSError):
                storage.write(self._path, b"".join(self._learned), os.path.dirname(self._path))

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)


def _fact(url: str, stamp: Stamp, content: str) -> bytes:
    return hashlib.blake2b(ascii((url, *stamp, content)).encode(), digest_size=_FACT_BYTES).digest()
