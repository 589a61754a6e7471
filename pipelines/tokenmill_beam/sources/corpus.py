"""A corpus, planned: its files, its splits, and the types of its fields, taken from a fixed sample."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import pyarrow as pa

from tokenmill.errors import DataError, suggest
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import OURS, Tally
from tokenmill_beam.sources.files import InputFile, find_files
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec, format_named, values
from tokenmill_beam.sources.parts import load_chunks, opened, parse_chunk
from tokenmill_beam.sources.tasks import Split, default_shard_size, plan_splits
from tokenmill_beam.store.manifest import Inputs

_SAMPLE_FILES, _SAMPLE_BYTES = 200, 1 << 20


@dataclass(frozen=True)
class Corpus:
    files: list[InputFile]
    reading: ReadSpec
    splits: list[Split]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def fingerprint(self) -> str:
        """Changes with any file, but not when the whole corpus moves."""
        folders = [file.url.split("/")[:-1] for file in self.files]
        shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
        root = sum(len(names[0]) + 1 for names in shared)
        return hashlib.sha256(repr([(url[root:], *rest) for url, *rest in self.files]).encode()).hexdigest()

    @property
    def facts(self) -> Inputs:
        return Inputs(files=len(self.files), bytes=self.size, fingerprint=self.fingerprint)

    def first_records(self) -> Iterator[pa.Table]:
        """The good records among the first thousand or the first megabyte."""
        reading = self.sampling(_SAMPLE_BYTES)
        records = size = 0
        for file in self.files[:_SAMPLE_FILES]:
            for loaded in load_chunks(FileRange(file, 0, file.size), reading):
                table = parse_chunk(loaded, reading, Tally())[: SAMPLE_RECORDS - records]
                yield table
                records, size = records + len(table), size + loaded.chunk.size
                if records >= SAMPLE_RECORDS or size >= _SAMPLE_BYTES * (1 if records >= 20 else 16):
                    return

    def sampling(self, block_size: int) -> ReadSpec:
        settings = self.reading.settings.model_copy(update={"on_bad_record": "skip"})
        return replace(self.reading, settings=settings, shard_size=block_size)


def plan_corpus(
    settings: InputSettings,
    *,
    pairs: bool = False,
    shard_size: int | None = None,
    shares: dict[str, float] | None = None,
    is_output: Callable[[str], bool] = lambda url: False,
) -> Corpus:
    """With `pairs`, the query and the document are read in place of the text."""
    files = find_files(settings, is_output)
    if not files:
        raise DataError(f"there are no rows: every file at {', '.join(settings.path)} is empty")
    names = {"query": settings.query, "document": settings.document} if pairs else {"text": settings.text}
    if len(set(names.values())) < len(names):
        raise JobError("input.document", "must be another field than input.query")
    fields = _peek(files, ReadSpec(settings, dict.fromkeys(names.values(), pa.large_string())))
    texts = {name: _text_type(key, name, fields) for key, name in names.items()}
    keep = {name: _kept_type(name, stated, fields) for name, stated in settings.keep.items()}
    reading = ReadSpec(settings, texts, keep, shard_size or default_shard_size(files), shares or {})
    return Corpus(files, reading, plan_splits(files, settings, reading.shard_size))


def _peek(files: list[InputFile], reading: ReadSpec) -> dict[str, list[Any]]:
    """Each field's values or types in the first files. It reads on only while a field has shown no type."""
    fields: dict[str, list[Any]] = defaultdict(list)
    wanted = [*reading.texts, *reading.settings.keep]
    size = 0
    for file in files[:_SAMPLE_FILES]:
        stretch = FileRange(file, 0, file.size)
        with opened(stretch) as content:
            for name, seen in format_named(file.format).peek(content, stretch, reading).items():
                fields[name] += [value for value in (seen if isinstance(seen, list) else [seen]) if _tells_type(value)]
        size += min(file.size, _SAMPLE_BYTES)
        enough = size >= _SAMPLE_BYTES or not reading.settings.keep
        if size >= 8 * _SAMPLE_BYTES or (enough and all(fields.get(name) for name in wanted)):
            break
    return dict(fields)


def _tells_type(value: Any) -> bool:
    return value != pa.null() if isinstance(value, pa.DataType) else value is not None


def _require(key: str, name: str, fields: dict[str, list[Any]]) -> list[Any]:
    # Without any field, the sample held no readable record, and the run will say what is wrong with the first.
    if fields and name not in fields:
        shown = ", ".join(map(repr, list(fields)[:30]))
        raise JobError(f"input.{key}", f"the input has no field {name!r}. It has {shown}.{suggest(name, fields)}")
    return fields.get(name, [])


def _text_type(key: str, name: str, fields: dict[str, list[Any]]) -> pa.DataType:
    seen = _require(key, name, fields)
    lists = sum(values.is_list(one) if isinstance(one, pa.DataType) else isinstance(one, list) for one in seen)
    return pa.list_(pa.large_string()) if key == "document" and 2 * lists > len(seen) else pa.large_string()


def _kept_type(name: str, stated: str | None, fields: dict[str, list[Any]]) -> pa.DataType:
    if name.startswith(OURS):
        raise JobError("input.keep", f"names that begin with {OURS!r} are reserved")
    seen = _require("keep", name, fields)
    if stated:
        try:
            return values.type_named(stated)
        except ValueError:
            known = (
                "string, bool, int32, int64, float32, float64, date32, timestamp[s], timestamp[s, tz=UTC] or list<...>"
            )
            raise JobError(f"input.keep.{name}", f"{stated!r} is not a type. Use {known}") from None
    try:
        return values.plain_type(seen[0] if seen and isinstance(seen[0], pa.DataType) else _type_of(seen))
    except TypeError as error:
        raise JobError("input.keep", f"{name!r} can't be kept: {error}") from None


def _type_of(seen: list[Any]) -> pa.DataType:
    """Where the values disagree, the first ones decide, and the others will be bad records."""
    seen = [value for value in seen if not isinstance(value, pa.DataType)]
    while seen:
        try:
            return pa.array(seen).type
        except OverflowError:
            return pa.uint64()
        except (pa.ArrowException, UnicodeError):
            seen = seen[: len(seen) // 2]
    return pa.null()
