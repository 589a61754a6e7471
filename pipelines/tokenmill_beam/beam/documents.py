"""The Beam transforms that give batches of documents."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import each
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.planning.splits import check_shares, check_split_key
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.from_python import batches_of, keyed
from tokenmill_beam.records.splits import SplitRule
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.shapes.choice import request_for, shape_for, shapes_of
from tokenmill_beam.shapes.shape import Setup, Shape
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.planning.fields import FieldSample
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.reading.parts import cut_parts
from tokenmill_beam.sources.tasks import InputTask

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


class ReadDocuments(beam.PTransform):
    """Plans the tasks of a corpus at once, and gives batches of its documents.

    Args:
        pairs: Read a query and a document from each record, for `CutWindows`.
        shard_size, splits, split_by: As under a job's `output`.
        tokenizer, chat_options, train_on, overflow: For conversations, which have to be rendered to tell the bad ones.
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
        overflow: str | None = None,
        **input_settings: Any,
    ) -> None:
        super().__init__()
        paths = {split: _listed(one) for split, one in path.items()} if isinstance(path, Mapping) else _listed(path)
        keys = settings(InputSettings, "input", path=paths, **input_settings)
        output = settings(OutputSettings, "output", path="unused", shard_size=shard_size, splits=splits or {})
        shape = shape_for(dict(keys), pairs)
        corpus = plan_corpus({"": request_for(shape, keys, [split_by] if split_by else [])}, output.shard_size)
        check_shares(output.splits, corpus.given_splits)
        check_split_key(corpus.sources[0], split_by)
        maker = _maker(corpus.sources[0], shape, _setup(tokenizer, chat_options, train_on, overflow), split_by)
        self.shape = maker.shape
        self._tasks = corpus.tasks
        self._read = partial(_read, maker=maker, split_rule=SplitRule(output.splits))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return begin | beam.Create(self._tasks).with_output_types(Any) | "Read" >> each(self._read, output=Batch)


class FromRecords(beam.PTransform):
    """Strings or dicts in, batches of documents out, in an order that depends on the records alone.

    It can't look at the records first. So a `label` without `classes` is a score, and prompts and completions are
    messages if there is a `tokenizer`, and else texts.

    Args:
        shards: How many shards to make. The records of one must fit in a worker's memory.
        text: The key of the text, or the keys of a query and a document.
        keep: Keys to copy to each row, each with its type.
        splits, tokenizer, chat_options, train_on, overflow: As for `ReadDocuments`.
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
        overflow: str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__()
        if shards < 1:
            raise SettingError(f"shards must be at least 1, not {shards}")
        if "map" in fields:
            raise SettingError("map only applies to files. Put a beam.FlatMap before this transform")
        pairs = isinstance(text, tuple | list)
        fields |= dict(zip(("query", "document"), text, strict=True)) if pairs else {"text": text}
        if fields.get("label") and not fields.get("classes"):
            fields.setdefault("label_type", "score")
        keys = settings(InputSettings, "input", path="unused", keep=keep or {}, **fields)
        shape = shape_for(dict(keys), pairs)
        request = request_for(shape, keys)
        source = Source(
            "", request, [], FieldSample([], request), request.stated_spec(takes_json=tokenizer is not None)
        )
        self._maker = replace(_maker(source, shape, _setup(tokenizer, chat_options, train_on, overflow)), unseen=())
        self._split_rule = SplitRule(settings(OutputSettings, "output", path="unused", splits=splits or {}).splits)
        self._shards = shards
        self.shape = self._maker.shape

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        shards, maker, split_rule = self._shards, self._maker, self._split_rule

        def batches(group: tuple[int, Iterable[list[Any] | None]]) -> Iterator[Batch]:
            return (split_rule.split(batch, TRAIN) for batch in batches_of(*group, maker))

        by_shard = elements | "Key" >> each(lambda record: [keyed(record, maker.spec, shards)], output=tuple[int, Any])
        # Without any record there would be no batch, and nothing to notice that there are no rows.
        at_least_one = elements.pipeline | beam.Create([(0, None)]).with_output_types(tuple[int, Any])
        grouped = (by_shard, at_least_one) | beam.Flatten() | beam.GroupByKey()
        return grouped | "Batch" >> each(batches, output=Batch)


def _setup(
    tokenizer: Tokenizer | None, options: Mapping[str, Any] | None, train_on: str | None, overflow: str | None
) -> Setup:
    for_chats = settings(TokenizerSettings, "tokenizer", path="unused", chat_options=options or {})
    if overflow not in (None, "turns"):
        raise SettingError("a reader's overflow can only be turns. Give any other to LayOut")
    layout = settings(LayoutSettings, "layout", train_on=train_on, append_eos=False)
    return Setup(tokenizer, for_chats, layout.model_copy(update={"overflow": overflow}))


def _maker(source: Source, kind: type[Shape], setup: Setup, split_by: str | None = None) -> DocumentMaker:
    """The maker of a pipeline's documents, which have all that a filter of the user's may ask for."""
    [shape] = shapes_of([kind], [source], setup)
    if shape.labels and shape.labels.are_unknown:
        raise SettingError("a pipeline can't look through its labels first, so give their names as `classes=`")
    return replace(DocumentMaker.of(source, shape, source.spec.kept_columns, split_by), is_cleaned=True)


def _read(task: InputTask, maker: DocumentMaker, split_rule: SplitRule) -> Iterator[Batch]:
    for part in cut_parts(task, maker.spec):
        yield from (split_rule.split(batch, part.split) for batch in maker.batches(part))


def _listed(paths: Paths) -> list[str]:
    return [str(paths)] if isinstance(paths, str | os.PathLike) else list(map(str, paths))
