"""Columns of flat JSON lists, such as words and tags, without a Python object for each item."""

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, arrow
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import SLACK, Spans, string_array
from tokenmill_beam.sources.formats.json.scalars import NUMBER, STRING, copy_string, scalar_end, skip_blanks

_QUOTE, _CLOSING = b'"]'
_MIXED = -1


def parse_lists(written: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """Parse lists that the scanner has found valid.

    None unless every item is of the type, as then the caller has to find the records at fault.
    """
    lists = Spans.of(written)
    data = allocate(lists.size + SLACK, np.uint8)
    offsets = allocate(lists.size // 2 + 1, np.int64)  # An item and its comma take two bytes or more.
    firsts = np.zeros(len(written) + 1, np.int64)
    kind = NUMBER if pa.types.is_integer(type_.value_type) else STRING
    count = _copy_items(lists, kind, data, offsets, firsts)
    if count == _MIXED:
        return None
    try:
        items = string_array(data, offsets[: count + 1].copy()).cast(type_.value_type)
    except pa.ArrowInvalid:
        return None
    return pa.ListArray.from_arrays(arrow(firsts.astype(np.int32)), items)


@kernel
def _copy_items(lists: Spans, wanted: int, out: Bytes, offsets: Int64s, firsts: Int64s) -> int:
    """Copy the items, with strings unescaped and numbers as written. Returns their number, or _MIXED."""
    data = lists.data
    count = 0
    to = 0
    offsets[0] = 0
    for row in range(len(lists.starts)):
        at = skip_blanks(data, lists.starts[row] + 1)
        while get(data, at) != _CLOSING:
            if get(data, at) == _QUOTE:
                at, to, kind = copy_string(data, at, out, to)
            else:
                end, kind = scalar_end(data, at)
                for index in range(at, end):
                    put(out, to, get(data, index))
                    to += 1
                at = skip_blanks(data, max(at, end))
            if kind != wanted:
                return _MIXED
            count += 1
            put(offsets, count, to)
            if get(data, at) != _CLOSING:
                at = skip_blanks(data, at + 1)
        firsts[row + 1] = count
    return count
