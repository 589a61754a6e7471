"""The last stage: encode, lay out and write."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

from pydantic import TypeAdapter

from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.encoded import encode_batch, encode_uncounted
from tokenmill_beam.records.rows import PartLayout, RowFormat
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

    tokenizer: StoredTokenizer
    shape: Shape
    layout: LayoutSettings
    output_format: str
    is_mixed: bool
    as_in_format_2: bool = False

    def encode(self, batch: Batch) -> Batch:
        return encode_batch(batch, self.tokenizer, self.layout)

    def encode_uncounted(self, batch: Batch) -> Batch:
        return encode_uncounted(batch, self.tokenizer, self.layout)

    def row_format(self, shape: Shape) -> RowFormat:
        return RowFormat.of(shape, self.layout, self.tokenizer.load(), self.output_format, self.is_mixed)


@dataclass(frozen=True)
class EncodeStage(PassStage):
    encoder: RowEncoder
    _: KW_ONLY
    name: str = "shards"
    title: str = "Encoding"

    @cached_property
    def row_format(self) -> RowFormat:
        shape = self.encoder.shape
        if shape.labels and shape.labels.are_unknown:
            shape = replace(shape, labels=TypeAdapter(Labels).validate_json(self.output.temporaries.fetch(LABELS)))
        return self.encoder.row_format(shape)

    def work(self, part: Part, report: Report) -> Checkpoint:
        layout = PartLayout(self.row_format)
        options = ShardOptions(self.encoder.tokenizer.load().size, self.encoder.as_in_format_2)
        writer = PartWriter(self.output.target, self.encoder.output_format, options)
        for batch in self.batches(part, report):
            for rows in layout.add(self.encoder.encode(batch)):
                writer.add(rows)
                del rows  # Otherwise its ids would stay in memory beside those of the next batch.
        self.output.own_state()
        return writer.finish(part.id)
