"""The Beam transforms that give batches of documents."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import each
from tokenmill_beam.beam.workers import ANY_MACHINES, Reader, Workers
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.records.batch import COMPLETION, PROMPT, Batch
from tokenmill_beam.records.from_python import batches_of
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.sources.formats import ReadSpec, values
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.planning.roles import stated_spec
from tokenmill_beam.sources.reading.parts import Part, read_part
from tokenmill_beam.sources.shapes.shaping import Chatting, Labelling, Sampled, shaped
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.stages.unpacking import parts_of

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


class ReadTasks(beam.PTransform):
    """Nothing in, the batches of some tasks out."""

    def __init__(
        self, tasks: Sequence[Task], specs: Sequence[ReadSpec], workers: Workers = ANY_MACHINES, first_new: int = 0
    ) -> None:
        """Tasks before `first_new` are in the output already, and are only read to be compared with."""
        super().__init__()

        def read(part: Part) -> Iterator[Batch]:
            return read_part(part, replace(specs[part.source], skips_all_bad=part.id.task < first_new), workers.offload)

        self._tasks = tasks
        self._reader = Reader(partial(parts_of, specs=specs), read)
        self._workers = workers

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return self._workers.deal(begin, self._tasks, self._reader)


class ReadDocuments(ReadTasks):
    """Plans the tasks of a corpus at once, and gives batches of its documents.

    Args:
        pairs: Read a query and a document from each record, for `CutWindows`.
        shard_size, splits, split_by: As under a job's `output`.
        tokenizer, chat_options, train_on: For conversations, which are rendered as they are read.
        **input_settings: `text`, `keep`, `format`, `on_bad_record` and the other keys of `input`.

    Attributes:
        shape: What `LayOut` has to know of the documents.
    """

    def __init__(
        self,
        path: Paths | Mapping[str, Paths],
        *,
        pairs: bool = False,
        shard_size: int | str | None = None,
        splits: Mapping[str, float] | None = None,
        split_by: str | None = None,
        tokenizer: Tokenizer | None = None,
        chat_options: Mapping[str, Any] | None = None,
        train_on: str | None = None,
        **input_settings: Any,
    ) -> None:
        paths = {split: _listed(one) for split, one in path.items()} if isinstance(path, Mapping) else _listed(path)
        input_ = settings(InputSettings, "input", path=paths, **input_settings)
        output = settings(OutputSettings, "output", path="unused", shard_size=shard_size, splits=splits or {})
        corpus = plan_corpus(input_, pairs=pairs, shard_size=output.shard_size, shares=output.splits, split_by=split_by)
        sampled = Sampled.of(corpus.sources[0])
        labelling = Labelling.of(corpus.specs, [sampled])
        spec, self.shape = _shaped(corpus.specs[0], sampled.plain, labelling, tokenizer, chat_options, train_on)
        super().__init__(corpus.tasks, [spec])


class FromRecords(beam.PTransform):
    """Strings or dicts in, batches of documents out, in an order that depends on the records alone.

    It can't look at the records first. So a `label` without `classes` is a score, and prompts and completions are
    messages if there is a `tokenizer`, and else texts.

    Args:
        shards: How many shards to make. The records of one must fit in a worker's memory.
        text: The key of the text, or the keys of a query and a document.
        keep: Keys to copy to each row, each with its type.
        splits, tokenizer, chat_options, train_on: As for `ReadDocuments`.
        **fields: The other keys of `input` that name fields, and `classes`.

    Attributes:
        shape: What `LayOut` has to know of the documents.
    """

    def __init__(
        self,
        *,
        shards: int = 8,
        text: str | tuple[str, str] = "text",
        keep: Mapping[str, str] | None = None,
        splits: Mapping[str, float] | None = None,
        tokenizer: Tokenizer | None = None,
        chat_options: Mapping[str, Any] | None = None,
        train_on: str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__()
        if shards < 1:
            raise SettingError(f"shards must be at least 1, not {shards}")
        pairs = isinstance(text, tuple | list)
        fields |= dict(zip(("query", "document"), text, strict=True)) if pairs else {"text": text}
        input_ = settings(InputSettings, "input", path="unused", keep=keep or {}, **fields)
        shares = settings(OutputSettings, "output", path="unused", splits=splits or {}).splits
        kept = {name: values.type_named(type_) for name, type_ in (keep or {}).items()}
        spec = replace(stated_spec(input_, pairs, has_messages=tokenizer is not None), keep=kept, shares=shares)
        plain = frozenset() if tokenizer else frozenset({PROMPT, COMPLETION})
        labelling = Labelling(has_scores=not input_.classes, classes=input_.classes)
        self._shards = shards
        self._spec, self.shape = _shaped(spec, plain, labelling, tokenizer, chat_options, train_on)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        shards = self._shards
        spec = self._spec
        keyed = elements | "Key" >> each(lambda record: [keyed(record, spec, shards)], output=tuple[int, Any])
        # Without any record there would be no batch, and nothing to notice that there are no rows.
        at_least_one = elements.pipeline | beam.Create([(0, None)]).with_output_types(tuple[int, Any])
        grouped = (keyed, at_least_one) | beam.Flatten() | beam.GroupByKey()
        return grouped | "Batch" >> each(lambda group: batches_of(group[0], group[1], spec), output=Batch)


def _shaped(
    spec: ReadSpec,
    plain: frozenset[str],
    labelling: Labelling,
    tokenizer: Tokenizer | None,
    options: Mapping[str, Any] | None,
    train_on: str | None,
) -> tuple[ReadSpec, Shape]:
    for_chats = settings(TokenizerSettings, "tokenizer", path="unused", chat_options=options or {})
    layout = settings(LayoutSettings, "layout", train_on=train_on, append_eos=False)
    spec, shape = shaped(spec, plain, labelling, Chatting(tokenizer, for_chats, layout, date=None))
    if shape.has_classes and shape.classes is None:
        raise SettingError("a pipeline can't look through its labels first, so give their names as `classes=`")
    return spec, shape


def _listed(paths: Paths) -> list[str]:
    return [str(paths)] if isinstance(paths, str | os.PathLike) else list(map(str, paths))
