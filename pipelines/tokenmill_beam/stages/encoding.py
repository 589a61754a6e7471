"""The stage that encodes, lays out and writes."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial

from pydantic import TypeAdapter

from tokenmill.kernels.jit import Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import StoredTokenizer, loaded
from tokenmill_beam.records.as_text import RecordFormat
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.encoded import encode_batch, encode_uncounted
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.passes import PassStage
from tokenmill_beam.stages.stage import Report
from tokenmill_beam.stages.writer import PartWriter
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.shards import ShardOptions

LABELS = "labels.json"
"""What a pass over the corpus found its labels to be."""


@dataclass(frozen=True)
class RowEncoder:
    """How a job's documents become rows. Its tokenizer and its classes may be yet to be found."""

    tokenizer: StoredTokenizer | Tokenizer
    shape: Shape
    layout: LayoutSettings
    shard_kind: ShardKind
    is_mixed: bool
    as_in_format_2: bool = False
    has_budget: bool = False

    @property
    def shard_options(self) -> ShardOptions:
        if self.layout.is_text:
            return ShardOptions(self.shard_kind, as_in_format_2=self.as_in_format_2)
        return ShardOptions.of(self.shard_kind, loaded(self.tokenizer), self.as_in_format_2)

    def encode(self, batch: Batch) -> Batch:
        return batch if self.layout.is_text else encode_batch(batch, self.tokenizer, self.layout)

    def encode_uncounted(self, batch: Batch) -> Batch:
        return encode_uncounted(batch, self.tokenizer, self.layout)

    def row_format(self, shape: Shape) -> RowFormat:
        return RowFormat.of(shape, self.layout, loaded(self.tokenizer), self.shard_kind, self.is_mixed)

    def written_format(self, shape: Shape) -> RowFormat | RecordFormat:
        if not self.layout.is_text:
            return self.row_format(shape)
        count_tokens = partial(self._tokens, self.row_format(shape)) if self.has_budget else None
        return RecordFormat(shape, count_tokens, names_classes=self.shard_kind.is_for_text)

    def _tokens(self, format_: RowFormat, batch: Batch) -> Int64s:
        return format_.layout.sizes(format_.documents(self.encode_uncounted(batch)))


@dataclass(frozen=True)
class EncodeStage(PassStage):
    encoder: RowEncoder
    _: KW_ONLY
    name: str = "shards"
    title: str = "Encoding"

    @cached_property
    def row_format(self) -> RowFormat | RecordFormat:
        shape = self.encoder.shape
        if shape.labels and shape.labels.are_unknown:
            shape = replace(shape, labels=TypeAdapter(Labels).validate_json(self.output.temporaries.fetch(LABELS)))
        return self.encoder.written_format(shape)

    def work(self, part: Part, report: Report) -> Checkpoint:
        layout = self.row_format.start()
        writer = PartWriter(self.folder, self.encoder.shard_options)
        for batch in self.batches(part, report):
            for rows in layout.add(self.encoder.encode(batch)):
                writer.add(rows)
                del rows  # Otherwise its ids would stay in memory beside those of the next batch.
        self.output.own_state()
        return writer.finish(part.id)
