"""The Beam transforms from documents to rows. Keywords are the keys of the job file's section of the same purpose."""

from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import checked, each, each_part
from tokenmill_beam.beam.workers import ANY_MACHINES, Workers
from tokenmill_beam.encoding.encoder import StoredTokenizer, encode_batch
from tokenmill_beam.encoding.tokenizer_choice import as_stored
from tokenmill_beam.job.combinations import check_combination, check_layout_for
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.shapes import TEXT_SHAPE, Shape
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputFormat
from tokenmill_beam.steps.encoding.arrangement import arrange
from tokenmill_beam.steps.encoding.arranger import PartArranger


class Encode(beam.PTransform):
    """Batches of documents in, the same batches with ids in place of their text out.

    Args:
        layout: Needed where it has a `template`, or chooses the special tokens of prompts and completions.
    """

    def __init__(
        self, tokenizer: Tokenizer | StoredTokenizer, layout: "LayOut | None" = None, *, workers: Workers = ANY_MACHINES
    ) -> None:
        super().__init__()
        self._encode = partial(
            encode_batch, tokenizer=tokenizer, layout=layout.settings if layout else None, offload=workers.offload
        )
        self._workers = workers

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        encode = self._encode
        return documents | each(lambda batch: [encode(checked(batch))], self._workers, output=Batch)


class LayOut(beam.PTransform):
    """Encoded batches in, batches of rows out.

    Args:
        output_format: The format that `WriteShards` will write, on which some defaults depend.
        shape: That of the transform that read the documents, unless they are single texts or queries with documents.
        **layout_settings: `kind`, `length`, `overflow` and the other keys of `layout`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        output_format: OutputFormat = "parquet",
        shape: Shape = TEXT_SHAPE,
        workers: Workers = ANY_MACHINES,
        **layout_settings: Any,
    ) -> None:
        super().__init__()
        self.output_format = output_format
        self.settings = settings(LayoutSettings, "layout", **layout_settings)
        if shape.name == "answers":
            self.settings = self.settings.for_answers(output_format)
        check_combination(self.settings, output_format, [])
        check_layout_for(shape.name, False, self.settings, output_format)
        self.arrangement = arrange(self.settings, tokenizer, output_format, shape)
        self.tokenizer = as_stored(tokenizer, self.settings, shape.stop)
        self._workers = workers

    def expand(self, encoded: beam.PCollection) -> beam.PCollection:
        return encoded | each_part(partial(PartArranger, self.arrangement), self._workers, output=Batch)


class CutWindows(LayOut):
    """Encoded batches of pairs in, batches of reranker rows out. It takes `query_cap`, `overlap` and `pad`."""

    def __init__(self, tokenizer: Tokenizer, length: int, **layout_settings: Any) -> None:
        super().__init__(tokenizer, kind="windows", length=length, **layout_settings)
