"""The Beam transforms from documents to shards. Each is thin wiring around code that works without a pipeline.

Between them flow `Batch`es. Keywords are the keys of the job file's section of the same purpose.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tokenmill.errors import DataError, SettingError
from tokenmill.storage import locked
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.steps import Deal, each, each_part
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.schema import InputSettings, LayoutSettings, OutputFormat, OutputSettings, check_combination
from tokenmill_beam.report.completion import finish
from tokenmill_beam.sources import records
from tokenmill_beam.sources.batch import Batch
from tokenmill_beam.sources.corpus import plan_corpus
from tokenmill_beam.sources.formats import ReadSpec, values
from tokenmill_beam.sources.parts import cut_parts, read_part
from tokenmill_beam.sources.tasks import Split
from tokenmill_beam.steps.arranger import Arrangement, PartArranger, arrange
from tokenmill_beam.steps.encoder import StoredTokenizer, encode_batch
from tokenmill_beam.steps.writer import Destination, PartWriter
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.manifest import Manifest, read_manifest
from tokenmill_beam.store.output import TOKENIZER, Output
from tokenmill_beam.store.receipts import Receipt

Path = str | os.PathLike[str]


class ReadSplits(Deal):
    """Nothing in, batches of documents out."""

    def __init__(self, splits: Sequence[Split], reading: ReadSpec, output: Output | None = None) -> None:
        super().__init__(splits, partial(cut_parts, reading=reading), partial(read_part, reading=reading), output)


class ReadDocuments(ReadSplits):
    """Plans the splits of a corpus at once, and gives batches of its documents.

    Args:
        pairs: Read a query and a document from each record, for `CutWindows`.
        shard_size: As `output.shard_size`.
        **input_settings: `text`, `keep`, `format`, `on_bad_record` and the other keys of `input`.
    """

    def __init__(
        self,
        path: Path | Sequence[Path],
        *,
        pairs: bool = False,
        shard_size: int | str | None = None,
        **input_settings: Any,
    ) -> None:
        paths = [str(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
        size = settings(OutputSettings, "output", path="unused", shard_size=shard_size).shard_size
        corpus = plan_corpus(
            settings(InputSettings, "input", path=paths, **input_settings), pairs=pairs, shard_size=size
        )
        super().__init__(corpus.splits, corpus.reading)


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
        self._shards, self._reading = shards, ReadSpec(described, dict.fromkeys(names, pa.large_string()), kept)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        shards, reading = self._shards, self._reading
        keyed = elements | "Key" >> each(lambda record: [records.keyed(record, reading, shards)], tuple[int, Any])
        # Without any record there would be no batch, and nothing to notice that there are no rows.
        at_least_one = elements.pipeline | beam.Create([(0, None)]).with_output_types(tuple[int, Any])
        grouped = (keyed, at_least_one) | beam.Flatten() | beam.GroupByKey()
        return grouped | "Batch" >> each(lambda group: records.batches_of(group[0], group[1], reading), Batch)


class Encode(beam.PTransform):
    """Batches of documents in, the same batches with ids in place of their text out."""

    def __init__(self, tokenizer: Tokenizer | StoredTokenizer) -> None:
        super().__init__()
        self._tokenizer = tokenizer

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        tokenizer = self._tokenizer
        return documents | each(lambda batch: [encode_batch(batch, tokenizer)], Batch)


class LayOut(beam.PTransform):
    """Encoded batches in, batches of rows out.

    Args:
        output_format: The format that `WriteShards` will write, on which some defaults depend.
        **layout_settings: `kind`, `length`, `overflow` and the other keys of `layout`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        output_format: OutputFormat = "parquet",
        **layout_settings: Any,
    ) -> None:
        super().__init__()
        self.tokenizer, self.output_format = tokenizer, output_format
        self.settings = settings(LayoutSettings, "layout", **layout_settings)
        check_combination(self.settings, output_format, [])
        self.arrangement = arrange(self.settings, tokenizer, output_format)

    def expand(self, encoded: beam.PCollection) -> beam.PCollection:
        return encoded | each_part(partial(PartArranger, self.arrangement), Batch)


class CutWindows(LayOut):
    """Encoded batches of pairs in, batches of reranker rows out. It takes `query_cap`, `overlap` and `pad`."""

    def __init__(self, tokenizer: Tokenizer, length: int, **layout_settings: Any) -> None:
        super().__init__(tokenizer, kind="windows", length=length, **layout_settings)


class WriteParts(beam.PTransform):
    """Batches of rows in, a receipt for each part out."""

    def __init__(self, output: Output, layout: LayOut) -> None:
        super().__init__()
        self._destination = Destination(output, layout.output_format, layout.tokenizer.size)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return rows | each_part(partial(PartWriter, self._destination))


class WriteShards(beam.PTransform):
    """Batches of rows in. Writes a whole output, with its card and tokenizer, and gives its `Manifest`.

    The folder is taken when the graph is built. What a pipeline reads is unknown here, so it does not resume.

    Args:
        layout: The `LayOut` or `CutWindows` that made the rows.
        overwrite: Replace an earlier output.
    """

    def __init__(self, path: Path, layout: LayOut, *, overwrite: bool = False) -> None:
        super().__init__()
        self._settings = settings(OutputSettings, "output", path=os.fspath(path), format=layout.output_format)
        self._layout, self._overwrite = layout, overwrite

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        output, layout, source = Output.at(self._settings.path), self._layout, self._layout.tokenizer.spec
        job = {
            "input": {},
            "tokenizer": {"special_text": source.special_text, "add_special_tokens": source.add_special_tokens},
            "layout": layout.settings.resolved(layout.output_format).model_dump(mode="json"),
            "output": self._settings.model_dump(mode="json", exclude={"path"}),
        }
        with locked(output.url):
            claim = Claim(output, Identity.of_run(job, None, source.sha256), self._overwrite)
            claim.write_tokenizer(source.files)
        tokenizer = StoredTokenizer.of(layout.tokenizer, f"{output.url}/{TOKENIZER}")
        complete = partial(_complete, claim=claim, job=job, tokenizer=tokenizer, arrangement=layout.arrangement)
        receipts = (
            rows | WriteParts(claim.output, layout) | "Key" >> each(lambda receipt: [(0, receipt)], tuple[int, Any])
        )
        return receipts | beam.GroupByKey() | beam.Values() | "Finish" >> each(complete)


def _complete(
    receipts: Iterable[Receipt], claim: Claim, job: dict[str, Any], tokenizer: StoredTokenizer, arrangement: Arrangement
) -> Iterator[Manifest]:
    ordered = sorted(receipts, key=lambda receipt: receipt.part)
    if len({receipt.part.name for receipt in ordered}) < len(ordered):
        raise DataError(
            "two sources of batches were flattened into one output. Give one ReadDocuments a list of paths."
        )
    # A runner may run this step again after it has succeeded.
    manifest, shards = read_manifest(claim.output.url), [shard for receipt in ordered for shard in receipt.shards]
    is_done = manifest is not None and manifest.shards == shards
    yield manifest if manifest and is_done else finish(claim, ordered, job, None, tokenizer.load(), arrangement)
