"""A function of the user's, from a file whose code travels in the graph."""

import functools
import hashlib
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from tokenmill import storage
from tokenmill.errors import SettingError, suggest
from tokenmill_beam.settings.paths import last_name

_importing = threading.Lock()


class UserFunction(NamedTuple):
    path: str
    function: str
    code: bytes

    @classmethod
    def at(cls, reference: str) -> Self:
        """Load `file.py:name`. This runs the file, so that a mistake in it shows before the job starts."""
        path, _, function = reference.rpartition(":")
        code = storage.read(path)
        if code is None:
            raise SettingError(f"there is no file {path}")
        found = cls(path, function, code)
        found.loaded()
        return found

    @property
    def name(self) -> str:
        return f"{last_name(self.path)}:{self.function}"

    def loaded(self) -> Callable[[Any], object]:
        try:
            with _importing:
                names = vars(_module(self.path, self.code))
        except (Exception, SystemExit) as error:
            raise SettingError(f"{self.path} can't be run: {self.described(error)}") from error
        function: Callable[[Any], object] | None = names.get(self.function)
        if function is None or not callable(function):
            hint = suggest(self.function, (name for name, value in names.items() if callable(value)))
            raise SettingError(f"{self.path} has no function {self.function!r}.{hint}")
        return function

    def described(self, error: BaseException) -> str:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
        place = f" ({os.path.basename(self.path)}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {error}{place}"


def digest_of(functions: Sequence[UserFunction]) -> str | None:
    hashes = b"".join(hashlib.sha256(one.code).digest() for one in functions)
    return hashlib.sha256(hashes).hexdigest() if functions else None


@functools.cache
def _module(path: str, code: bytes) -> types.ModuleType:
    module = types.ModuleType(f"tokenmill_step_{hashlib.sha256(code).hexdigest()[:16]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look for their module.
    exec(compile(code, path, "exec"), vars(module))
    return module
