"""A kernel's machine code, and calling it."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import binding as llvm

ENTRY = "entry"
"""The code's one function. It gets the arguments' words and room for the results, and returns whether it failed."""
_Entry = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_void_p)
_OUTSIDE = "a kernel went outside an array"
"""It can fail in no other way, and only if it checks bounds."""


class MachineCode(NamedTuple):
    object_file: bytes
    words: str
    """The arguments, as a format of `struct`."""
    results: tuple[type[int], ...]
    """The type of each result, `int` or `bool`. One is returned bare, and none as None."""


class Program:
    """Machine code that is linked into this process. It runs without the GIL."""

    def __init__(self, code: MachineCode) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target().create_target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        self._engine.finalize_object()
        self._entry = _Entry(self._engine.get_function_address(ENTRY))
        self._pack = struct.Struct(code.words).pack
        self._results = code.results
        self._room = ctypes.c_int64 * len(code.results)

    def run(self, words: Sequence[Any]) -> Any:
        room = self._room()
        if self._entry(self._pack(*words), room):
            raise IndexError(_OUTSIDE)
        results = tuple(kind(word) for kind, word in zip(self._results, room, strict=True))
        if len(results) > 1:
            return results
        return results[0] if results else None

    def bound(self, words: Sequence[Any], arguments: object) -> Callable[[], int]:
        """A call that gives the first result. It keeps alive the `arguments` that the words point to."""
        room = self._room()
        entry = functools.partial(self._entry, self._pack(*words), room)

        def call(_kept: object = arguments) -> int:
            if entry():
                raise IndexError(_OUTSIDE)
            result: int = room[0]
            return result

        return call


@functools.cache
def processor() -> str:
    """All about this machine that code is compiled for."""
    return f"{_target().triple} {llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"


@functools.cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())
