"""Layouts arrange the ids of documents into the rows that a trainer reads.

Each is a module with a `build(spec)` that gives a `protocol.Layout`, and a line in this table.
"""

from collections.abc import Mapping
from typing import NamedTuple


class LayoutKind(NamedTuple):
    module: str
    keys: tuple[str, ...]
    """The keys of a job's `layout` that it takes, beside those that all take."""
    defaults: Mapping[str, object]
    """The defaults that depend on the kind."""
    fills_length: bool = True
    """Whether its rows have one length, which the job must give."""
    joins_documents: bool = False
    takes_queries: bool = False
    is_text: bool = False
    """Whether a job writes records as text. The module then only says how their tokens are counted."""


_KEYS = ("overflow", "prepend_bos", "append_eos", "labels", "train_on", "template", "fim")
_APART = {"overflow": "fail", "append_eos": False}
_JOINED = {"overflow": "split", "append_eos": True, "labels": True}

LAYOUTS = {
    "ragged": LayoutKind("documents", (*_KEYS, "target_length", "attention_mask"), _APART, fills_length=False),
    "padded": LayoutKind("documents", (*_KEYS, "target_length", "pad_side"), _APART),
    "packed": LayoutKind("packing", (*_KEYS, "packing"), _JOINED, joins_documents=True),
    "windows": LayoutKind("windows", ("overflow", "query_cap", "overlap", "pad", "template"), {}, takes_queries=True),
    "records": LayoutKind("documents", ("prepend_bos", "append_eos"), _APART, fills_length=False, is_text=True),
}
