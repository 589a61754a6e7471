"""The reasons for which records are bad."""

from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

_MOST_SHOWN_CHARS = 39
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
_TYPE_NAMES = {bool: "bool", int: "int64", float: "float64", str: "string"}


class Reason(str):
    """Why a record is bad. As text it holds nothing of the record, since it is stored in the output."""

    in_full: str | None = None
    """The reason with the value at fault, for the terminal."""
    better_type: tuple[str, str] | None = None
    """A kept field, and a type that would hold the value."""
    remedy: str | None = None
    """The setting to make, where the fault is the job's, so that the record must not be skipped."""

    lacking: str | None = None
    """The field that the record lacks."""
    has_hint: bool = False
    """Whether it names a setting that may mend it."""

    @classmethod
    def of(cls, text: str, in_full: str | None = None, **details: object) -> Self:
        reason = cls(text)
        vars(reason).update(details, in_full=in_full)
        return reason


def mark(bad: dict[int, str], are_bad: pa.Array, reason: str) -> None:
    """Give a reason to the flagged records that have none yet."""
    for index in pc.indices_nonzero(are_bad).to_pylist():
        bad.setdefault(index, reason)


def misfit(name: str, value: Any, type_: pa.DataType) -> Reason:
    shown = repr(value)
    if len(shown) > _MOST_SHOWN_CHARS:
        shown = shown[: _MOST_SHOWN_CHARS - len("...")] + "..."
    kind = _KINDS.get(type(value), "a value")
    if type_ == pa.large_string():  # The type of a field to encode, which input.keep has no say in.
        return Reason.of(f"{name!r} is {kind}, not text", f"{name!r} is {shown}, not text")
    complaint = f"does not fit its type, {type_}"
    reason = Reason.of(f"{name!r} is {kind} that {complaint}", f"{name!r} is {shown}, which {complaint}")
    if better := type_name_for(value):
        reason.better_type = (name, better)
    return reason


def type_name_for(value: Any) -> str | None:
    """The name of a type that holds the value, as `input.keep` spells it."""
    if isinstance(value, list):
        items = {type_name_for(item) for item in value if item is not None}
        if "float64" in items:
            items.discard("int64")
        return f"list<{items.pop()}>" if len(items) == 1 and None not in items else None
    if type(value) is int and value.bit_length() > 63:
        return "string"
    return _TYPE_NAMES.get(type(value))
