"""Layouts arrange the ids of documents into the rows that a trainer reads.

Each is a module with a `build(spec)` that gives a `protocol.Layout`, and a line in this table.
"""

from typing import NamedTuple


class LayoutKind(NamedTuple):
    module: str
    keys: tuple[str, ...]
    """The keys of a job's `layout` that it takes, beside those that all take."""
    reads_pairs: bool = False


_DOCUMENT_KEYS = ("overflow", "append_eos", "labels")

LAYOUTS = {
    "ragged": LayoutKind("documents", _DOCUMENT_KEYS),
    "padded": LayoutKind("documents", (*_DOCUMENT_KEYS, "pad_side")),
    "packed": LayoutKind("packing", (*_DOCUMENT_KEYS, "packing")),
    "windows": LayoutKind("windows", ("query_cap", "overlap", "pad"), reads_pairs=True),
}
