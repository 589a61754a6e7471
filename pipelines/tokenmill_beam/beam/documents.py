"""The Beam transforms that give batches of documents."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill_beam.beam.do_fns import each
from tokenmill_beam.beam.workers import ANY_MACHINES, Reader, Workers
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.schema import InputSettings, OutputSettings
from tokenmill_beam.sources.batch import QUERY, TEXT, Batch
from tokenmill_beam.sources.corpus import plan_corpus
from tokenmill_beam.sources.formats import ReadSpec, values
from tokenmill_beam.sources.parts import read_part
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps import records
from tokenmill_beam.steps.unpacker import parts_of

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


class ReadTasks(beam.PTransform):
    """Nothing in, the batches of some tasks out."""

    def __init__(self, tasks: Sequence[Task], spec: ReadSpec, workers: Workers = ANY_MACHINES) -> None:
        super().__init__()
        self._tasks = tasks
        self._reader = Reader(partial(parts_of, spec=spec), partial(read_part, spec=spec, offload=workers.offload))
        self._workers = workers

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return self._workers.deal(begin, self._tasks, self._reader)


class ReadDocuments(ReadTasks):
    """Plans the tasks of a corpus at once, and gives batches of its documents.

    Args:
        pairs: Read a query and a document from each record, for `CutWindows`.
        shard_size: As `output.shard_size`.
        **input_settings: `text`, `keep`, `format`, `on_bad_record` and the other keys of `input`.
    """

    def __init__(
        self,
        path: Paths | Mapping[str, Paths],
        *,
        pairs: bool = False,
        shard_size: int | str | None = None,
        **input_settings: Any,
    ) -> None:
        paths = {split: _listed(one) for split, one in path.items()} if isinstance(path, Mapping) else _listed(path)
        input_ = settings(InputSettings, "input", path=paths, **input_settings)
        output = settings(OutputSettings, "output", path="unused", shard_size=shard_size)
        corpus = plan_corpus(input_, pairs=pairs, shard_size=output.shard_size)
        super().__init__(corpus.tasks, corpus.spec)


class FromRecords(beam.PTransform):
    """Strings or dicts in, batches of documents out, in an order that depends on the records alone.

    Args:
        shards: How many shards to make. The records of one must fit in a worker's memory.
        text: The key of the text, or the keys of a query and a document.
        keep: Keys to copy to each row, each with its type.
    """

    def __init__(
        self, *, shards: int = 8, text: str | tuple[str, str] = "text", keep: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        if shards < 1:
            raise SettingError(f"shards must be at least 1, not {shards}")
        names = [text] if isinstance(text, str) else list(text)
        kept = {name: values.type_named(type_) for name, type_ in (keep or {}).items()}
        described = settings(InputSettings, "input", path="unused", text=names[0], keep=keep or {})
        roles: dict[str, Any] = dict(zip((QUERY, TEXT)[-len(names) :], names, strict=True))
        self._shards = shards
        self._spec = ReadSpec(described, dict.fromkeys(names, pa.large_string()), kept, roles)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        shards = self._shards
        spec = self._spec
        keyed = elements | "Key" >> each(lambda record: [records.keyed(record, spec, shards)], output=tuple[int, Any])
        # Without any record there would be no batch, and nothing to notice that there are no rows.
        at_least_one = elements.pipeline | beam.Create([(0, None)]).with_output_types(tuple[int, Any])
        grouped = (keyed, at_least_one) | beam.Flatten() | beam.GroupByKey()
        return grouped | "Batch" >> each(lambda group: records.batches_of(group[0], group[1], spec), output=Batch)


def _listed(paths: Paths) -> list[str]:
    return [str(paths)] if isinstance(paths, str | os.PathLike) else list(map(str, paths))
