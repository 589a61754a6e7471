"""Lists with an item for each of millions of files. As objects they would take gigabytes, so they stay compressed."""

import functools
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from tokenmill.errors import DataError

T = TypeVar("T")
_ITEMS_IN_A_PIECE = 10_000


@dataclass(frozen=True)
class LongList(Generic[T]):
    kind: Any
    """The type of its items."""
    pieces: tuple[bytes, ...] = ()
    """The items, as compressed JSON arrays."""

    @classmethod
    def of(cls, kind: type[T], items: Iterable[T]) -> "LongList[T]":
        items = iter(items)
        pieces = []
        while some := list(islice(items, _ITEMS_IN_A_PIECE)):
            pieces.append(zlib.compress(_adapter(cast(Any, kind)).dump_json(some, exclude_defaults=True), 1))
        return cls(kind, tuple(pieces))

    def __iter__(self) -> Iterator[T]:
        for piece in self.pieces:
            try:
                yield from _adapter(self.kind).validate_json(zlib.decompress(piece))
            except ValidationError:
                message = "a list of input files in the output has been edited. Remove the file that holds it"
                raise DataError(message) from None


def gzipped_lists(head: bytes, lists: Mapping[str, LongList[Any]]) -> bytes:
    """Gzipped JSON Lines: the head, and then each piece of a list as `{"name":[...]}`."""
    content = io.BytesIO()
    with gzip.GzipFile(fileobj=content, mode="wb", compresslevel=3, mtime=0) as file:
        file.write(head + b"\n")
        for name, items in lists.items():
            for piece in items.pieces:
                file.write(b'{"%s":%s}\n' % (name.encode(), zlib.decompress(piece)))
    return content.getvalue()


def read_lists(content: bytes | None) -> tuple[bytes, dict[str, tuple[bytes, ...]]]:
    """The head, and the pieces of each list. The head is empty if the content is missing or damaged."""
    pieces: dict[str, tuple[bytes, ...]] = defaultdict(tuple)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content or b"")) as file:
            head = file.readline()
            for line in file:
                name, _, items = line.removeprefix(b'{"').removesuffix(b"}\n").partition(b'":')
                pieces[name.decode(errors="replace")] += (zlib.compress(items, 1),)
    except (OSError, EOFError, zlib.error):
        return b"", pieces
    return head, pieces


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind])
