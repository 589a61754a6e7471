"""Reading the texts of evaluation sets, whose field may hold a text, a list of them or a conversation."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, table_of
from tokenmill.kernels.spans import strings
from tokenmill_beam.settings.files import FileSettings, ReadSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.files import name_from
from tokenmill_beam.sources.formats import Kind, Role
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.planning.fields import SourceRequest
from tokenmill_beam.sources.reading.parts import cut_parts, read_part

_MOST_MEGABYTES = 100
_WHOLE_FILES = 1 << 40
_KEYS_WITHOUT_TEXT = ("role", "from", "type")


def read_evaluation_sets(sets: Sequence[FileSettings]) -> Iterator[tuple[int, pa.Table]]:
    """Tables with the columns text, file and line, each with the place of its set."""
    size = 0
    for index, settings in enumerate(sets):
        try:
            for table in _tables_of(settings):
                yield index, table
                size += table["text"].nbytes
                if size > _MOST_MEGABYTES * 10**6:
                    raise DataError(f"the sets may hold {_MOST_MEGABYTES} MB of text, as each worker keeps its words")
        except JobError as error:
            key, reason = error.args
            raise JobError(f"clean.exclude.{index}{key.removeprefix('input')}", reason) from error
        except DataError as error:
            raise JobError(f"clean.exclude.{index}", str(error).partition("\n")[0]) from error


def _tables_of(settings: FileSettings) -> Iterator[pa.Table]:
    role = Role(settings.text, Kind.JSON if isinstance(settings.text, str) else Kind.TEXT)
    corpus = plan_corpus({"": SourceRequest(ReadSettings(**dict(settings)), {"text": role})}, _WHOLE_FILES)
    spec = replace(corpus.sources[0].spec, optional=frozenset(corpus.sources[0].spec.texts))
    for part in (part for task in corpus.tasks for part in cut_parts(task, spec)):
        for block in read_part(part, spec):
            for index in sorted(block.bad)[:1]:
                raise DataError(f"{block.place(index)}: {block.bad[index]}.")
            texts = [list(_texts_in(_parsed(value))) for value in block.by_key["text"].to_pylist()]
            records = np.repeat(np.arange(len(texts)), list(map(len, texts)))
            files = strings(name_from(corpus.root, origin.url) for origin in block.origins)
            places = {"file": files.take(arrow(block.owners[records])), "line": arrow(block.numbers[records])}
            yield table_of({"text": strings(chain.from_iterable(texts))} | places)


def _parsed(value: Any) -> Any:
    """Lists and objects come from JSON and CSV as they are written."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            return parsed if any(_texts_in(parsed)) else value
    return value


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.encode(errors="replace").decode()
    elif isinstance(value, dict):
        yield from _texts_in([item for key, item in value.items() if key not in _KEYS_WITHOUT_TEXT])
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
