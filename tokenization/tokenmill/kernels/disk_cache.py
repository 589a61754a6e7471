"""Compiled kernels on disk. A file that is damaged, or that can't be written, costs a compilation and nothing else.

Numba's own cache shares an index between the variants of a function, trusts what it reads, and notices changes
only to the file that defines the function. Here each variant has a file of its own, which begins with a checksum,
in a folder that is named after all the code that kernels can call.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize, sigutils

from tokenmill.kernels import checked_files
from tokenmill.storage import cache_folder

_CALLED_BY_KERNELS = (b"@inlined", b"@subroutine", b"@intrinsic", b"@implementing")


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """What a Numba dispatcher asks before it compiles a function, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises OSError if the function has no source file."""
        self._name = f"{function.__module__}.{function.__qualname__}"
        root = numba.config.CACHE_DIR or cache_folder()
        self._folder = Path(root, f"kernels-{_code_digest(inspect.getfile(function))}")

    @property
    def cache_path(self) -> str:
        return str(self._folder)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if it has to be compiled."""
        context.refresh()
        payload = checked_files.read(self._path(signature, context.codegen()))
        if payload is None:
            _explain_the_pause()
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            return  # It holds addresses that mean nothing to another process.
        with contextlib.suppress(OSError):
            checked_files.write(self._path(signature, compiled.codegen), serialize.dumps(compiled._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path:
        arguments, _ = sigutils.normalize_signature(signature)
        # The name of a named tuple's type leaves out its module, which the class itself shows.
        types = [(str(argument), getattr(argument, "instance_class", None)) for argument in arguments]
        processor = codegen.magic_tuple()
        compilers = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
        variant = repr((types, processor, compilers, bool(numba.config.BOUNDSCHECK)))
        return self._folder / f"{self._name}-{_short_hash(variant.encode())}.kernel"


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _code_digest(defined_in: str) -> str:
    """A kernel outside this package may also call what the modules beside it hold."""
    beside = (path.read_bytes() for path in sorted(Path(defined_in).parent.glob("*.py")))
    return _short_hash(b"".join([_shared_code_digest(), Path(defined_in).read_bytes(), *filter(_is_called, beside)]))


def _is_called(code: bytes) -> bool:
    return any(decorator in code for decorator in _CALLED_BY_KERNELS)


@functools.cache
def _shared_code_digest() -> bytes:
    """A hash of this folder's modules, and of each other module that holds a function for kernels to call."""
    here = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(here.parent.rglob("*.py")):
        code = path.read_bytes()
        if path.parent == here or _is_called(code):
            digest.update(code)
    return digest.digest()


@functools.cache  # Once in a process is enough.
def _explain_the_pause() -> None:
    logging.getLogger("tokenmill").info("Compiling kernels for this machine. Later runs skip this.")
