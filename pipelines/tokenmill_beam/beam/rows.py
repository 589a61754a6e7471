"""The Beam transforms from documents to rows. Keywords are the keys of the job file's section of the same purpose."""

from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.workers import ANY_MACHINES, Workers
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.schema import LayoutSettings, OutputFormat, check_combination
from tokenmill_beam.sources.batch import Batch
from tokenmill_beam.steps.arranger import PartArranger, arrange
from tokenmill_beam.steps.encoder import StoredTokenizer, encode_batch


class Encode(beam.PTransform):
    """Batches of documents in, the same batches with ids in place of their text out.

    Args:
        layout: For prompts and completions, whose special tokens it may choose.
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
        return documents | each(lambda batch: [encode(batch)], self._workers, output=Batch)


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
        workers: Workers = ANY_MACHINES,
        **layout_settings: Any,
    ) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.output_format = output_format
        self.settings = settings(LayoutSettings, "layout", **layout_settings)
        check_combination(self.settings, output_format, [])
        self.arrangement = arrange(self.settings, tokenizer, output_format)
        self._workers = workers

    def expand(self, encoded: beam.PCollection) -> beam.PCollection:
        return encoded | each_part(partial(PartArranger, self.arrangement), self._workers, output=Batch)


class CutWindows(LayOut):
    """Encoded batches of pairs in, batches of reranker rows out. It takes `query_cap`, `overlap` and `pad`."""

    def __init__(self, tokenizer: Tokenizer, length: int, **layout_settings: Any) -> None:
        super().__init__(tokenizer, kind="windows", length=length, **layout_settings)
