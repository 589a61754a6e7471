"""The types of the fields that a job reads, taken from a fixed sample of its corpus."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from tokenmill.errors import suggest
from tokenmill_beam.settings.fields import EXAMPLE, OURS, names_in, optional_names_in
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import family
from tokenmill_beam.sources.formats import CLASSES_OF, Kind, ReadSpec, Role, holds_any, values
from tokenmill_beam.sources.formats.csv.header import NO_HEADER_HINT
from tokenmill_beam.sources.planning.late_fields import late_type
from tokenmill_beam.sources.planning.peeking import map_of, peeks

SAMPLE_FILES = 200
SAMPLE_BYTES = 1 << 20
_TEXTS = pa.list_(pa.large_string())
_TYPE_NAMES = "string, bool, int32, int64, float32, float64, date32, timestamp[s], timestamp[s, tz=UTC] or list<...>"


class SourceRequest(NamedTuple):
    """What a job wants of a source."""

    settings: ReadSettings
    roles: Mapping[str, Role]
    """The roles, by the job's key."""
    extra: Sequence[str] = ()
    """The fields that steps and splits go by."""
    recognize: Callable[[Mapping[str, object]], tuple[str, str] | None] = lambda values: None
    """A function from some fields' first values or types to what they seem to hold, and the keys that would read it."""
    may_be_written: frozenset[str] = frozenset()
    """The fields that the input need not have, as a step may write them."""

    @property
    def keys(self) -> dict[str, str]:
        """The job's key for each field that a role reads."""
        return {name: key for key, role in self.roles.items() for name in names_in(role.field)}

    @property
    def marked(self) -> set[str]:
        """The fields that a format string marks as optional."""
        return {name for role in self.roles.values() for name in optional_names_in(role.field)}

    @property
    def optional(self) -> frozenset[str]:
        return frozenset(self.marked | {name for name, key in self.keys.items() if self.roles[key].is_optional})

    def stated_spec(self, takes_json: bool) -> ReadSpec:
        """The spec for records that can't be sampled, whose kept fields have stated types."""
        kinds = {name: self.roles[key].kind for name, key in self.keys.items()}
        lists = (Kind.LIST, Kind.LIST_OR_TEXT, Kind.LABELS)
        loose = (Kind.JSON, Kind.TEXT_OR_JSON) if takes_json else (Kind.JSON,)
        return ReadSpec(
            self.settings,
            texts={name: _TEXTS if kind in lists else pa.large_string() for name, kind in kinds.items()},
            keep={name: values.type_named(type_ or "") for name, type_ in self.settings.keep.items()},
            roles=self.roles,
            loose=frozenset(name for name, kind in kinds.items() if kind in loose),
            optional=self.optional,
        )


class FieldSample:
    """The fields at the start of a source."""

    def __init__(self, files: Sequence[InputFile], request: SourceRequest) -> None:
        self._files = files[:SAMPLE_FILES]
        self._request = request
        self._keys = request.keys
        # A hidden field is read like a kept one, as it is written.
        self._hidden = [name for name in request.extra if name not in (*request.settings.keep, *self._keys)]
        keep = request.settings.keep | dict.fromkeys(self._hidden, "string")
        self._settings = request.settings.model_copy(update={"keep": keep})
        self._in_folders = dict.fromkeys(name for file in files for name in file.folder_values())
        self._implied = {name for name, key in self._keys.items() if request.roles[key].is_implied}
        self._formats: set[str] = set()
        # For each field, its first values, or its type in each file.
        self._seen: dict[str, list[Any]] = defaultdict(list)
        self.stored_classes: dict[str, tuple[str, ...]] = {}
        """The class names that the files have for each field's numbers."""
        required = self._keys.keys() - self._in_folders.keys() - request.optional
        texts = {name: pa.large_string() for name in self._keys if name in required}
        self._untyped = ReadSpec(
            self._settings, texts, hidden=frozenset(self._hidden), map=map_of(request.settings, self._files)
        )
        self._peek()
        self._request = request._replace(roles={key: self._as_found(role) for key, role in request.roles.items()})
        absent = (
            name for name in sorted(request.may_be_written) if self._is_missing(name) and name not in self._in_folders
        )
        self.lacking = [name for name in absent if name not in self._keys and not self._late_type(name)]
        """Those that may be written, and are not read."""
        keep = {name: type_ for name, type_ in keep.items() if name not in self.lacking}
        self._settings = self._settings.model_copy(update={"keep": keep})
        self._untyped = replace(self._untyped, settings=self._settings)

    def spec(self) -> ReadSpec:
        roles = self._request.roles
        wanted = dict.fromkeys([*self._keys, *self._settings.keep])
        # A folder's name never stands in for a text that records lack.
        in_records = [role.field for role in roles.values() if role.field in self._seen]
        partitions = tuple(name for name in wanted if name in self._in_folders and name not in in_records)
        self._seen |= {name: [pa.string()] for name in partitions if name not in self._seen}
        keep = {name: self._kept_type(name, stated) for name, stated in self._settings.keep.items()}
        texts = {name: self._text_type(key, name, keep) for name, key in self._keys.items()}
        loose = frozenset(filter(self._is_loose, self._keys))
        optional = self._request.optional
        return replace(
            self._untyped, texts=texts, keep=keep, roles=roles, partitions=partitions, loose=loose, optional=optional
        )

    @property
    def unseen(self) -> list[str]:
        """The kept fields that the first records lack."""
        return [name for name in self._request.settings.keep if name not in (*self._seen, *self.lacking)]

    @property
    def unread(self) -> list[str]:
        """The fields at the top of a record of which nothing is read."""
        read = (*self._keys, *self._settings.keep)
        return [name for name in self._seen if "." not in name and not holds_any(name, read)]

    @property
    def formats(self) -> set[str]:
        """The formats of the first files, and of their members."""
        return self._formats

    def check_value(self, key: str, name: str, advice: str = "") -> None:
        """Refuse a field that holds more than one value, or that the source lacks, for the key that names it."""
        if any(map(_is_nested, self._seen.get(name, []))) or any(one.startswith(f"{name}.") for one in self._seen):
            raise JobError(key, f"{name!r} holds lists or objects, and this key is for one value{advice}")
        if name not in self._hidden or not self._is_missing(name) or name in (*self._in_folders, *self.lacking):
            return
        if not self._late_type(name):
            raise JobError(key, self._missing("keep", name).args[1])

    def is_stored_as_text(self, name: str) -> bool:
        """Whether a format that has numbers too holds a field as text."""
        found = self._seen.get(name, [])
        has_numbers = bool(self._settings.map) or self._formats.isdisjoint({"csv", "tsv", "pgn"})
        return has_numbers and bool(found) and all(map(_is_text, found))

    def is_stored_as_floats(self, name: str) -> bool:
        return any(map(_is_float_type, self._seen.get(name, [])))

    def _has_fields_by_record(self) -> bool:
        return bool(self._settings.map) or {family(format_) for format_ in self._formats} <= {"jsonl", "pgn"}

    def _late_type(self, name: str) -> str | None:
        can_search = self._has_fields_by_record() and not self._settings.map
        return late_type(name, self._files, self._untyped) if can_search else None

    def _peek(self) -> None:
        """Collect the fields of the first files, reading on only while a field has shown no type."""
        wanted = {*self._keys, *self._settings.keep} - self._in_folders.keys() - self._implied
        size = 0
        for count, (file, fields) in enumerate(peeks(self._files, self._untyped), 1):
            self._formats.add(file.format)
            for name, found in fields.items():
                if name.startswith(CLASSES_OF):
                    self.stored_classes.setdefault(name.removeprefix(CLASSES_OF), found)
                else:
                    self._seen[name] += filter(_tells_type, found if isinstance(found, list) else [found])
            size += min(file.size, SAMPLE_BYTES)
            is_enough = size >= SAMPLE_BYTES or not self._settings.keep
            has_all = all(self._seen.get(name) for name in wanted)
            if size >= 8 * SAMPLE_BYTES or count == SAMPLE_FILES or (is_enough and has_all):
                return

    def _is_missing(self, name: str) -> bool:
        # Without any field, the sample held no readable record, and the run will say what is wrong with the first.
        return bool(self._seen) and name not in self._seen

    def _missing(self, key: str, name: str) -> JobError:
        names = [*self._seen, *(name for name in self._in_folders if name not in self._seen)]
        shown = ", ".join(repr(one[:40]) for one in names[:30])
        subject = "what input.map gives" if self._settings.map else "the input"
        message = f"{subject} has no field {name!r}. It has {shown}.{suggest(name, names)}"
        has_texts = any(text in self._seen for text in self._untyped.texts)
        if "{" in name:
            message += f" A format string is written as {EXAMPLE}."
        elif self._formats & {"csv", "tsv"} and not (self._settings.columns or self._settings.map or has_texts):
            message += f" {NO_HEADER_HINT}."
        elif recognized := self._recognize(self._seen):
            message += " For its {}, write {} under input.".format(*recognized)
        elif "jsonl" in self._formats and (lists := self._lists_that_hold(name)):
            message += f" If the records are those in {lists[0]!r}, set input.format: json and input.records."
        return JobError(f"input.{key}", message)

    def _lists_that_hold(self, name: str) -> list[str]:
        def holds(value: Any) -> bool:
            return isinstance(value, list) and any(isinstance(item, dict) and name in item for item in value[:1])

        return [field for field, found in self._seen.items() if any(map(holds, found))]

    def _recognize(self, names: Iterable[str]) -> tuple[str, str] | None:
        return self._request.recognize({name: self._seen[name][0] for name in names if self._seen.get(name)})

    def _holds_lists(self, name: str) -> bool:
        found = self._seen.get(name, [])
        return 2 * sum(map(_is_list, found)) > len(found)

    def _as_found(self, role: Role) -> Role:
        is_list = role.kind == Kind.LABEL and self._holds_lists(str(role.field))
        return role._replace(kind=Kind.LABELS) if is_list else role

    def _is_loose(self, name: str) -> bool:
        role = self._request.roles[self._keys[name]]
        found = self._seen.get(name, [])
        is_nested = 2 * sum(map(_is_nested, found)) > len(found)
        return role.kind == Kind.JSON or (role[:2] == (name, Kind.TEXT_OR_JSON) and is_nested)

    def _text_type(self, key: str, name: str, keep: dict[str, pa.DataType]) -> pa.DataType:
        kind = self._request.roles[key].kind
        # An optional field that the first records lack is not misspelt if a later one has it.
        is_lacking = self._is_missing(name) and name not in self._implied
        if is_lacking and not (name in self._request.marked and self._late_type(name)):
            raise self._missing(key, name)
        if kind == Kind.TEXT and (recognized := self._recognize([name])):
            raise JobError(f"input.{key}", "{!r} holds {}. Write {} in its place".format(name, *recognized))
        if name in keep and (kind in (Kind.LABEL, Kind.LABELS) or self._is_loose(name)):
            advice = f". If it is not meant so, set input.{key}: ''" if name in self._implied else ""
            raise JobError("input.keep", f"{name!r} is read as input.{key}, and can't be kept as well{advice}")
        if all(role.field != name for role in self._request.roles.values()):
            # A format string takes a kept field in its own type, and its text comes from a second parse.
            if pa.types.is_nested(type_ := keep.get(name, pa.large_string())):
                raise JobError(f"input.{key}", f"{name!r} is {type_}, which has no place in a format string")
            return type_
        lists = filter(_is_list, self._seen.get(name, []))
        if kind == Kind.LABELS and name not in self.stored_classes and any(map(_holds_numbers, lists)):
            return pa.list_(pa.int64())
        may_be_list = kind in (Kind.TEXT_OR_LIST, Kind.LIST_OR_TEXT)
        is_list = kind in (Kind.LIST, Kind.LABELS) or (may_be_list and self._holds_lists(name))
        type_ = _TEXTS if is_list else pa.large_string()
        if name in keep and not self._settings.keep[name]:
            keep[name] = values.plain_type(type_)  # Any other value makes a bad record.
        return type_

    def _kept_type(self, name: str, stated: str | None) -> pa.DataType:
        if name.startswith(OURS):
            raise JobError("input.keep", f"names that begin with {OURS!r} are reserved")
        if self._is_missing(name) and name not in self._hidden:
            self._check_unseen(name, stated)
        if stated:
            try:
                return values.type_named(stated)
            except ValueError:
                raise JobError(f"input.keep.{name}", f"{stated!r} is not a type. Use {_TYPE_NAMES}") from None
        try:
            return values.plain_type(_type_of(self._seen.get(name, [])))
        except TypeError as error:
            raise JobError("input.keep", f"{name!r} can't be kept: {error}") from None

    def _check_unseen(self, name: str, stated: str | None) -> None:
        """Refuse a kept field that the sample lacks, unless each record has its own fields and the type is stated."""
        if not self._has_fields_by_record():
            raise self._missing("keep", name)
        if stated:
            return
        if type_name := self._late_type(name):
            advice = f"State it: {self._untyped.keep_with(name, type_name)}"
            raise JobError("input.keep", f"the first records have no field {name!r}, so its type is unknown. {advice}")
        advice = f" If only later records have it, state its type, as in {self._untyped.keep_with(name, 'string')}"
        raise JobError("input.keep", self._missing("keep", name).args[1] + advice)


def _tells_type(value: Any) -> bool:
    return value != pa.null() if isinstance(value, pa.DataType) else value is not None


def _is_text(value: Any) -> bool:
    if not isinstance(value, pa.DataType):
        return isinstance(value, str)
    return values.is_text(value.value_type if pa.types.is_dictionary(value) else value)


def _is_float_type(value: Any) -> bool:
    return isinstance(value, pa.DataType) and (pa.types.is_floating(value) or pa.types.is_decimal(value))


def _holds_numbers(items: Any) -> bool:
    if isinstance(items, pa.DataType):
        return bool(pa.types.is_integer(items.value_type))
    return any(type(item) is int for item in items)


def _is_nested(value: Any) -> bool:
    return bool(pa.types.is_nested(value)) if isinstance(value, pa.DataType) else isinstance(value, list | dict)


def _is_list(value: Any) -> bool:
    return values.is_list(value) if isinstance(value, pa.DataType) else isinstance(value, list)


def _type_of(found: list[Any]) -> pa.DataType:
    """The type of some values. Where they disagree, the first ones decide, and the others will be bad records."""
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
