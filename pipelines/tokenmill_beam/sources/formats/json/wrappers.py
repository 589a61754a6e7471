"""An object around the records, as in `{"version": 1, "data": [...]}`."""

import io
import re
from collections.abc import Iterator

from tokenmill_beam.sources.formats import BrokenFile, ReadSpec, holds_any
from tokenmill_beam.sources.formats.json.elements import Lines
from tokenmill_beam.sources.formats.json.stream import JsonStream

# By columns, which is the default; by index; and split.
_AS_PANDAS_WRITES = re.compile(r'\s*\{\s*("[^"]*"\s*:\s*\{\s*"\d+"\s*:|"\d+"\s*:\s*\{|"columns"\s*:\s*\[\s*")')
_PANDAS_ADVICE = (
    "it holds a table as pandas' to_json writes it by default, and no records. "
    'Write it with to_json(orient="records", lines=True)'
)
_NO_WRAPPER = (
    "it begins like one object around a list of records, but does not go on so. "
    "Set input.records to the key of that list, or if each line is a record, input.format: jsonl"
)


def is_wrapper(opening: bytes, spec: ReadSpec, is_whole: bool) -> bool:
    """Whether a file's first object is the only one, lacks the job's fields and has a list of objects."""
    text = opening.decode(errors="ignore")
    values = JsonStream(io.BytesIO(text.encode()))
    if values.next_char() != "{":
        return False
    if spec.settings.records is not None:
        return True
    has_list = False
    try:
        for key in values.object_keys():
            if holds_any(key, spec.texts) and not (key in spec.texts and _is_a_column(values, text)):
                return False
            has_list = has_list or values.is_at_list_of_objects()
            values.value()
        if values.next_char():
            return False
    except BrokenFile:
        if is_whole:
            return has_list  # The reader will say what is wrong with it.
    if not has_list and _AS_PANDAS_WRITES.match(text):
        raise BrokenFile(_PANDAS_ADVICE)
    return has_list


def wrapped_records(values: JsonStream, spec: ReadSpec) -> Iterator[Lines]:
    if spec.settings.records is None:
        yield from _only_list(values, spec)
        if values.next_char():
            raise BrokenFile(_NO_WRAPPER)
    while spec.settings.records is not None and values.next_char():
        yield from _named_list(values, spec.settings.records)


def _only_list(values: JsonStream, spec: ReadSpec) -> Iterator[Lines]:
    taken = None
    for key in values.object_keys():
        if holds_any(key, spec.texts):
            raise BrokenFile(_NO_WRAPPER)
        if not values.is_at_list_of_objects():
            values.skip()
        elif taken is None:
            taken = key
            yield from values.elements()
        else:
            raise BrokenFile(f"both {taken!r} and {key!r} are lists of objects. Set input.records to the one to read")


def _named_list(values: JsonStream, path: str) -> Iterator[Lines]:
    """Yield the records of the list at a path. A dotted path reaches into objects."""
    keys = []
    is_found = False
    for key in values.object_keys():
        keys.append(key)
        if key == path and values.next_char() == "[":
            is_found = True
            yield from values.elements()
        elif path.startswith(f"{key}.") and values.next_char() == "{":
            is_found = True
            yield from _named_list(values, path.removeprefix(f"{key}."))
        else:
            values.skip()
    if not is_found:
        shown = ", ".join(map(repr, keys[:30]))
        raise BrokenFile(f"it has no list {path!r}, which input.records names. Its keys are {shown}")


def _is_a_column(values: JsonStream, text: str) -> bool:
    return values.next_char() == "{" and _AS_PANDAS_WRITES.match(text) is not None
