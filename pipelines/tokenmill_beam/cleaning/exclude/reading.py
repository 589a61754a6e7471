"""Reading the texts of evaluation sets, whose field may hold a text, a list of them or a conversation."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import one_array
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.records.batch import MESSAGES, NUMBER, ORIGIN, TEXT
from tokenmill_beam.settings.files import FileSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import file_names
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.reading.parts import cut_parts, read_part
from tokenmill_beam.store.counters import Counters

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
            own_key = key.removeprefix("input.").replace("messages", "text")
            raise JobError(f"clean.exclude.{index}.{own_key}", reason) from error
        except DataError as error:
            raise JobError(f"clean.exclude.{index}", str(error).partition("\n")[0]) from error


def _tables_of(settings: FileSettings) -> Iterator[pa.Table]:
    keys = dict(settings)
    if isinstance(settings.text, str):
        keys |= {"messages": keys.pop("text"), "system": "", "tools": ""}  # That key takes a field of any type.
    corpus = plan_corpus(InputSettings(**keys), shard_size=_WHOLE_FILES)
    [spec] = corpus.specs
    spec = replace(spec, composing=_EveryText(), optional=frozenset(spec.texts))
    for part in (part for task in corpus.tasks for part in cut_parts(task, spec)):
        for batch in read_part(part, spec):
            texts = one_array(batch.table[TEXT])
            records = batch.table.take(pc.list_parent_indices(texts))
            columns = [texts.flatten(), file_names(records[ORIGIN], corpus.root), records[NUMBER]]
            yield pa.Table.from_arrays(columns, ["text", "file", "line"])


@dataclass(frozen=True)
class _EveryText:
    types: ClassVar = {TEXT: pa.list_(pa.large_string())}

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: object) -> Columns:
        values = columns[MESSAGES if MESSAGES in columns else TEXT].to_pylist()
        return {TEXT: pa.array([list(_texts_in(_parsed(value))) for value in values], self.types[TEXT])}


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
