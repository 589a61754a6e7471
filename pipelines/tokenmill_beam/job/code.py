"""The files of the code that workers run."""

import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

import tokenmill
from tokenmill.kernels.own_code import files_under


def code_files() -> Iterator[tuple[str, Path]]:
    """Yield each file of the code, with its name in a wheel."""
    for root in (Path(tokenmill.__file__).parent, Path(__file__).parents[1]):
        for file in map(Path, files_under(str(root))):
            yield file.relative_to(root.parent).as_posix(), file


@functools.cache
def code_digest() -> str:
    """A hash of the code, since two checkouts may have one version number."""
    digest = hashlib.sha256()
    for name, file in code_files():
        digest.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:12]
