"""Models with lists of millions, as gzipped JSON Lines: first the model, and then its lists in pieces.

Parsing one JSON text takes many times its size in memory.
"""

import gzip
import io
import zlib
from collections.abc import Sequence
from typing import TypeVar

from pydantic import ValidationError

from tokenmill_beam.store.manifest import Model

M = TypeVar("M", bound=Model)
_ITEMS_IN_A_LINE = 10_000


def packed(model: Model, lists: Sequence[str]) -> bytes:
    """`lists` are the fields that are long lists. They need a default."""
    content = io.BytesIO()
    with gzip.GzipFile(fileobj=content, mode="wb", compresslevel=3, mtime=0) as file:
        file.write(model.model_dump_json(exclude=set(lists), exclude_defaults=True).encode())
        for name in lists:
            items = getattr(model, name)
            for start in range(0, len(items), _ITEMS_IN_A_LINE):
                piece = model.model_copy(update={name: items[start : start + _ITEMS_IN_A_LINE]})
                file.write(b"\n" + piece.model_dump_json(include={name}, exclude_defaults=True).encode())
    return content.getvalue()


def unpacked(content: bytes | None, model: type[M], lists: type[Model]) -> M | None:
    """`lists` is the base of `model` that has the long lists. None if the content is missing or damaged."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content or b"")) as file:
            whole = model.model_validate_json(file.readline())
            for piece in map(lists.model_validate_json, file):
                for name in piece.model_fields_set:
                    getattr(whole, name).extend(getattr(piece, name))
    except (OSError, EOFError, zlib.error, ValidationError):
        return None
    return whole
