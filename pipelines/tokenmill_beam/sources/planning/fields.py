"""The types of the fields that a job reads, taken from a fixed sample of its corpus."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tokenmill.chat.reading.messages import is_conversation
from tokenmill.errors import suggest
from tokenmill_beam.job.conditions import Condition
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.records.batch import OURS
from tokenmill_beam.settings.fields import EXAMPLE, FormatString, names_in, optional_names_in
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.containers.contents import Contents, naming
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import family
from tokenmill_beam.sources.formats import CLASSES_OF, FileRange, ReadSpec, format_named, values
from tokenmill_beam.sources.formats.csv.header import NO_HEADER_HINT
from tokenmill_beam.sources.planning.late_fields import late_type
from tokenmill_beam.sources.planning.roles import (
    COLUMN_OF,
    LOOSE_KEYS,
    USUAL_FIELDS,
    fields_by_key,
    optional_fields,
)
from tokenmill_beam.sources.reading.blocks import opened
from tokenmill_beam.sources.reading.documents import keep_with

SAMPLE_FILES = 200
SAMPLE_BYTES = 1 << 20
_TYPE_NAMES = "string, bool, int32, int64, float32, float64, date32, timestamp[s], timestamp[s, tz=UTC] or list<...>"


def typed_spec(
    files: Sequence[InputFile], settings: InputSettings, pairs: bool, where: dict[str, Condition], split_by: str | None
) -> ReadSpec:
    """With `pairs`, the query and the document are read in place of the text."""
    by_key = fields_by_key(settings, pairs)
    read_anyway = {*settings.keep, *(name for role in by_key.values() for name in names_in(role))}
    # A field that is only there for a condition or for the splits is read like a kept one, as it is written.
    hidden = {name: "string" for name in (*where, split_by) if name and name not in read_anyway}
    sample = _Sample(files, settings.model_copy(update={"keep": settings.keep | hidden}), by_key)
    for name in where:
        sample.check_value(f"clean.where.{name}", name, is_hidden=name in hidden)
    if split_by and not sample.is_messages(split_by):
        sample.check_value("output.split_by", split_by, is_hidden=split_by in hidden)
    spec = sample.spec()
    # A step may rewrite the text, and its split goes by what the step gives.
    is_the_text = split_by is not None and by_key.get("text") == split_by
    if not where and not split_by:
        return spec
    passed_on = {name: type_ for name, type_ in spec.keep.items() if name not in hidden}
    unseen = tuple(name for name in spec.unseen if name not in hidden)
    return replace(spec, where=where, split_by=None if is_the_text else split_by, passed_on=passed_on, unseen=unseen)


class _Sample:
    def __init__(self, files: Sequence[InputFile], settings: InputSettings, by_key: dict[str, str | FormatString]):
        self._stored_classes: tuple[str, ...] | None = None
        self._files = files[:SAMPLE_FILES]
        self._settings = settings
        self._by_key = by_key
        self._needed = {name: key for key, role in by_key.items() for name in names_in(role)}
        self._in_folders = dict.fromkeys(name for file in files for name in file.folder_values())
        self._formats: set[str] = set()
        # For each field, its first values, or its type in each file.
        self._seen: dict[str, list[Any]] = defaultdict(list)
        self._optional = optional_fields(by_key)
        self._unasked = {
            name for key, name in USUAL_FIELDS.items() if by_key.get(key) == name and not getattr(settings, key, None)
        }
        self._marked = {name for role in by_key.values() for name in optional_names_in(role)}
        texts = {name: pa.large_string() for name in self._needed if name not in {*self._in_folders, *self._optional}}
        self._untyped = ReadSpec(settings, texts)
        self._peek()

    def spec(self) -> ReadSpec:
        wanted = dict.fromkeys([*self._needed, *self._settings.keep])
        # A folder's name never stands in for a text that records lack.
        texts_in_records = [name for name in self._seen if name in self._by_key.values()]
        partitions = tuple(name for name in wanted if name in self._in_folders and name not in texts_in_records)
        self._seen |= {name: [pa.string()] for name in partitions if name not in self._seen}
        keep = {name: self._kept_type(name, stated) for name, stated in self._settings.keep.items()}
        texts = {name: self._text_type(key, name, keep) for name, key in self._needed.items()}
        return ReadSpec(
            self._settings,
            texts=texts,
            keep=keep,
            roles={COLUMN_OF[key]: role for key, role in self._by_key.items()},
            partitions=partitions,
            loose=frozenset(name for name, key in self._needed.items() if self._is_loose(key, name)),
            optional=self._optional,
            has_float_labels=any(map(_is_float_type, self._seen.get(self._settings.label or "", []))),
            has_text_labels=self._has_text_labels(),
            stored_classes=self._stored_classes,
            unread=tuple(name for name in self._seen if self._is_unread(name)) if self._settings.has_answers else (),
            unseen=tuple(name for name in keep if name not in self._seen),
        )

    def is_messages(self, name: str) -> bool:
        return self._needed.get(name) in ("messages", "prompt", "completion")

    def check_value(self, key: str, name: str, is_hidden: bool) -> None:
        """Refuse a field that holds more than one value, or that the source lacks, for the key that names it."""
        if any(map(_is_nested, self._seen.get(name, []))) or any(one.startswith(f"{name}.") for one in self._seen):
            advice = ". Use clean.steps" if key.startswith("clean.") else ""
            raise JobError(key, f"{name!r} holds lists or objects, and this key is for one value{advice}")
        if not is_hidden or not self._is_missing(name) or name in self._in_folders:
            return
        if not self._has_fields_by_record() or not late_type(name, self._files, self._untyped):
            raise JobError(key, self._missing("keep", name).args[1])

    def _has_text_labels(self) -> bool:
        found = self._seen.get(self._settings.label or "", [])
        is_typed = self._formats.isdisjoint({"csv", "tsv", "pgn"})
        return is_typed and bool(found) and all(map(_is_text, found))

    def _is_unread(self, name: str) -> bool:
        """Whether it is a field at the top of a record, of which nothing is read."""
        read = (*self._needed, *self._settings.keep)
        return "." not in name and not any(f"{one}.".startswith(f"{name}.") for one in read)

    def _has_fields_by_record(self) -> bool:
        return {family(format_) for format_ in self._formats} <= {"jsonl", "pgn"}

    def _peek(self) -> None:
        """It reads on only while a field has shown no type."""
        wanted = {*self._needed, *self._settings.keep} - self._in_folders.keys() - self._unasked
        size = 0
        for count, (file, fields) in enumerate(self._fields_of_files(), 1):
            self._formats.add(file.format)
            labels = self._settings.label or self._settings.tags
            self._stored_classes = self._stored_classes or fields.get(f"{CLASSES_OF}{labels}")
            for name, found in fields.items():
                if name.startswith(CLASSES_OF):
                    continue
                self._seen[name] += filter(_tells_type, found if isinstance(found, list) else [found])
            size += min(file.size, SAMPLE_BYTES)
            is_enough = size >= SAMPLE_BYTES or not self._settings.keep
            has_all = all(self._seen.get(name) for name in wanted)
            if size >= 8 * SAMPLE_BYTES or count == SAMPLE_FILES or (is_enough and has_all):
                return

    def _fields_of_files(self) -> Iterator[tuple[InputFile, dict[str, Any]]]:
        for stored in self._files:
            whole = FileRange(stored, 0, stored.size)
            with opened(whole) as file:
                for stream, file_range in Contents(file, whole, self._settings):
                    with naming(file_range.file.url):
                        fields = format_named(file_range.file.format).peek(stream, file_range, self._untyped)
                    yield file_range.file, fields

    def _is_missing(self, name: str) -> bool:
        # Without any field, the sample held no readable record, and the run will say what is wrong with the first.
        return bool(self._seen) and name not in self._seen

    def _missing(self, key: str, name: str) -> JobError:
        names = [*self._seen, *(name for name in self._in_folders if name not in self._seen)]
        shown = ", ".join(repr(one[:40]) for one in names[:30])
        message = f"the input has no field {name!r}. It has {shown}.{suggest(name, names)}"
        if "{" in name:
            message += f" A format string is written as {EXAMPLE}."
        elif self._formats & {"csv", "tsv"} and not self._settings.columns and not self._has_texts():
            message += f" {NO_HEADER_HINT}."
        elif chats := [one for one, found in self._seen.items() if any(map(_holds_messages, found[:1]))]:
            is_pair = {"prompt", "completion"} <= set(chats)
            keys = "`prompt: prompt, completion: completion`" if is_pair else f"`messages: {chats[0]}`"
            message += f" For its conversations, write {keys} under input."
        elif "jsonl" in self._formats and (lists := self._lists_that_hold(name)):
            message += f" If the records are those in {lists[0]!r}, set input.format: json and input.records."
        return JobError(f"input.{key}", message)

    def _has_texts(self) -> bool:
        return any(name in self._seen for name in self._untyped.texts)

    def _lists_that_hold(self, name: str) -> list[str]:
        def holds(value: Any) -> bool:
            return isinstance(value, list) and any(isinstance(item, dict) and name in item for item in value[:1])

        return [field for field, found in self._seen.items() if any(map(holds, found))]

    def _is_loose(self, key: str, name: str) -> bool:
        if key in ("prompt", "completion") and self._by_key[key] == name:
            found = self._seen.get(name, [])
            return 2 * sum(map(_is_list, found)) > len(found)
        return key in LOOSE_KEYS

    def _text_type(self, key: str, name: str, keep: dict[str, pa.DataType]) -> pa.DataType:
        if self._is_missing(name) and name not in self._unasked and not self._may_come_late(name):
            raise self._missing(key, name)
        if key == "text" and any(map(_holds_messages, self._seen.get(name, [])[:1])):
            raise JobError("input.text", f"{name!r} holds conversations. Write `messages: {name}` in its place")
        if name in keep and (key in ("label", "tags") or self._is_loose(key, name)):
            advice = f". If it is not meant so, set input.{key}: ''" if name in self._unasked else ""
            raise JobError("input.keep", f"{name!r} is read as input.{key}, and can't be kept as well{advice}")
        if name not in self._by_key.values():
            # A format string takes a kept field in its own type, and its text comes from a second parse.
            if pa.types.is_nested(type_ := keep.get(name, pa.large_string())):
                raise JobError(f"input.{key}", f"{name!r} is {type_}, which has no place in a format string")
            return type_
        found = self._seen.get(name, [])
        lists = [one for one in found if _is_list(one)]
        are_lists = 2 * len(lists) > len(found)
        if key == "label" and are_lists:
            raise JobError("input.label", f"{name!r} holds lists, and a label is one class or score. Use input.keep")
        if key == "tags" and not self._stored_classes and any(map(_holds_numbers, lists)):
            return pa.list_(pa.int64())
        if key in ("words", "tags") or (key in ("document", "positives", "negatives") and are_lists):
            return pa.list_(pa.large_string())
        return pa.large_string()

    def _may_come_late(self, name: str) -> bool:
        """Whether an optional field that the first records lack is in a later one, and so is not misspelt."""
        return (
            name in self._marked and self._has_fields_by_record() and bool(late_type(name, self._files, self._untyped))
        )

    def _kept_type(self, name: str, stated: str | None) -> pa.DataType:
        if name.startswith(OURS):
            raise JobError("input.keep", f"names that begin with {OURS!r} are reserved")
        if self._is_missing(name):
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
        """Where each record has its own fields, one may first come late. With its type stated, the job can go on."""
        if not self._has_fields_by_record():
            raise self._missing("keep", name)
        if stated:
            return
        if type_name := late_type(name, self._files, self._untyped):
            advice = f"State it: {keep_with(self._untyped, name, type_name)}"
            raise JobError("input.keep", f"the first records have no field {name!r}, so its type is unknown. {advice}")
        advice = f" If only later records have it, state its type, as in {keep_with(self._untyped, name, 'string')}"
        raise JobError("input.keep", self._missing("keep", name).args[1] + advice)


def _tells_type(value: Any) -> bool:
    return value != pa.null() if isinstance(value, pa.DataType) else value is not None


def _holds_messages(value: Any) -> bool:
    if not isinstance(value, pa.DataType):
        return is_conversation(value)
    is_objects = values.is_list(value) and pa.types.is_struct(value.value_type)
    return is_objects and any(field.name in ("role", "from") for field in value.value_type)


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
