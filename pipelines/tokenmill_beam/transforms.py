"""The Beam transforms. Each is thin wiring around a plain function or class that works without a pipeline."""

from collections.abc import Sequence
from functools import partial

import apache_beam as beam

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.arranging import Arrangement, PartArranger
from tokenmill_beam.batch import Batch
from tokenmill_beam.encoding import StoredTokenizer, encode_batch
from tokenmill_beam.formats import Reading
from tokenmill_beam.reading import cut_parts, read_part
from tokenmill_beam.splits import Split
from tokenmill_beam.wiring import Deal, each, each_part
from tokenmill_beam.writing import Destination, PartWriter


class ReadSplits(Deal):
    """Nothing in, batches of documents out."""

    def __init__(self, splits: Sequence[Split], reading: Reading) -> None:
        super().__init__(splits, partial(cut_parts, reading=reading), partial(read_part, reading=reading))


class Encode(beam.PTransform):
    """Batches of documents in, the same batches with ids in place of their text out."""

    def __init__(self, tokenizer: Tokenizer | StoredTokenizer) -> None:
        super().__init__()
        self._tokenizer = tokenizer

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        tokenizer = self._tokenizer
        return documents | each(lambda batch: [encode_batch(batch, tokenizer)], Batch)


class Arrange(beam.PTransform):
    """Encoded batches in, batches of rows out."""

    def __init__(self, arrangement: Arrangement) -> None:
        super().__init__()
        self._arrangement = arrangement

    def expand(self, encoded: beam.PCollection) -> beam.PCollection:
        return encoded | each_part(partial(PartArranger, self._arrangement), Batch)


class WriteParts(beam.PTransform):
    """Batches of rows in, a receipt for each part out."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return rows | each_part(partial(PartWriter, self._destination))
