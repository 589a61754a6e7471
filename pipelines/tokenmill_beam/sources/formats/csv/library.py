"""The standard library's CSV reader, in a copy of its own. Its limit on a value's size would hold for the process."""

import importlib.util
from typing import Any

from tokenmill_beam.sources.formats import MAX_RECORD


def _own_copy() -> Any:
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_RECORD)
    return module


csv = _own_copy()
