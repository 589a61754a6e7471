"""Columns of JSON lists, such as words and tags, without a Python object for each item."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tokenmill.kernels.arrays import one_array
from tokenmill.kernels.spans import Spans, strings

_LARGEST_BLOCK = (1 << 31) - 1


def parse_lists(written: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """None unless every item is of the type, as then the caller has to find the records at fault."""
    lines = Spans.of(pc.binary_join_element_wise(*strings(['{"v":']), written, *strings(["}\n", ""])))
    content = lines.data[: lines.size]
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(content) + 1, _LARGEST_BLOCK))
    parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema([("v", type_)]))
    try:
        column = one_array(pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(content)), reading, parsing)["v"])
        column.validate(full=True)
    except pa.ArrowException:
        return None
    return column
