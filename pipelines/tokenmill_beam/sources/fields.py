"""The types of the fields that a job reads, taken from a fixed sample of its corpus."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from tokenmill.errors import suggest
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import OURS
from tokenmill_beam.sources.blocks import opened
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import FileRange, ReadSpec, format_named, values

SAMPLE_FILES = 200
SAMPLE_BYTES = 1 << 20
_TYPE_NAMES = "string, bool, int32, int64, float32, float64, date32, timestamp[s], timestamp[s, tz=UTC] or list<...>"

Seen = dict[str, list[Any]]
"""For each field, its first values, or its type in each file."""


def typed_spec(files: list[InputFile], settings: InputSettings, pairs: bool) -> ReadSpec:
    """With `pairs`, the query and the document are read in place of the text."""
    names = {"query": settings.query, "document": settings.document} if pairs else {"text": settings.text}
    if len(set(names.values())) < len(names):
        raise JobError("input.document", "must be another field than input.query")
    seen = _peek(files, ReadSpec(settings, dict.fromkeys(names.values(), pa.large_string())))
    texts = {name: _text_type(key, name, seen) for key, name in names.items()}
    keep = {name: _kept_type(name, stated, seen) for name, stated in settings.keep.items()}
    return ReadSpec(settings, texts, keep)


def _peek(files: list[InputFile], spec: ReadSpec) -> Seen:
    """It reads on only while a field has shown no type."""
    seen: Seen = defaultdict(list)
    wanted = [*spec.texts, *spec.settings.keep]
    size = 0
    for file in files[:SAMPLE_FILES]:
        file_range = FileRange(file, 0, file.size)
        with opened(file_range) as content:
            for name, found in format_named(file.format).peek(content, file_range, spec).items():
                seen[name] += filter(_tells_type, found if isinstance(found, list) else [found])
        size += min(file.size, SAMPLE_BYTES)
        is_enough = size >= SAMPLE_BYTES or not spec.settings.keep
        if size >= 8 * SAMPLE_BYTES or (is_enough and all(seen.get(name) for name in wanted)):
            break
    return dict(seen)


def _tells_type(value: Any) -> bool:
    return value != pa.null() if isinstance(value, pa.DataType) else value is not None


def _require(key: str, name: str, seen: Seen) -> list[Any]:
    # Without any field, the sample held no readable record, and the run will say what is wrong with the first.
    if seen and name not in seen:
        shown = ", ".join(map(repr, list(seen)[:30]))
        raise JobError(f"input.{key}", f"the input has no field {name!r}. It has {shown}.{suggest(name, seen)}")
    return seen.get(name, [])


def _text_type(key: str, name: str, seen: Seen) -> pa.DataType:
    found = _require(key, name, seen)
    lists = [one for one in found if _is_list(one)]
    if key == "document" and 2 * len(lists) > len(found):
        return pa.list_(pa.large_string())
    return pa.large_string()


def _is_list(value: Any) -> bool:
    return values.is_list(value) if isinstance(value, pa.DataType) else isinstance(value, list)


def _kept_type(name: str, stated: str | None, seen: Seen) -> pa.DataType:
    if name.startswith(OURS):
        raise JobError("input.keep", f"names that begin with {OURS!r} are reserved")
    found = _require("keep", name, seen)
    if stated:
        try:
            return values.type_named(stated)
        except ValueError:
            raise JobError(f"input.keep.{name}", f"{stated!r} is not a type. Use {_TYPE_NAMES}") from None
    try:
        return values.plain_type(_type_of(found))
    except TypeError as error:
        raise JobError("input.keep", f"{name!r} can't be kept: {error}") from None


def _type_of(found: list[Any]) -> pa.DataType:
    """Where the values disagree, the first ones decide, and the others will be bad records."""
    if found and isinstance(found[0], pa.DataType):
        return found[0]
    found = [value for value in found if not isinstance(value, pa.DataType)]
    while found:
        try:
            return pa.array(found).type
        except OverflowError:
            return pa.uint64()
        except (pa.ArrowException, UnicodeError):
            found = found[: len(found) // 2]
    return pa.null()
