"""The Beam transforms from documents to rows. Keywords are the keys of the job file's section of the same purpose."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import checked, each, each_part
from tokenmill_beam.encoding.tokenizer_choice import as_stored
from tokenmill_beam.job.file import settings
from tokenmill_beam.records.batch import SOURCE, Batch
from tokenmill_beam.records.encoded import encode_batch
from tokenmill_beam.records.rows import PartLayout, RowFormat
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputFormat
from tokenmill_beam.shapes.choice import refuse_keys_of_others, shape_for
from tokenmill_beam.shapes.shape import Shape


class Encode(beam.PTransform):
    """Batches of documents in, the same batches with ids in place of their text out.

    Args:
        layout: Needed where it has a `template`, chooses the special tokens of prompts and completions, or cuts
            conversations at their turns.
    """

    def __init__(self, tokenizer: Tokenizer, layout: "LayOut | None" = None) -> None:
        super().__init__()
        self._encode = partial(_encoded, tokenizer=tokenizer, layout=layout.settings if layout else None)

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        encode = self._encode
        return documents | each(lambda batch: [encode(checked(batch))], output=Batch)


def _encoded(batch: Batch, tokenizer: Tokenizer, layout: LayoutSettings | None) -> Batch:
    if layout is None and batch.shape.is_cut_at_turns:
        raise SettingError("Encode needs the LayOut, as these conversations are cut at their turns")
    return encode_batch(batch, tokenizer=tokenizer, layout=layout or LayoutSettings())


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
        shape: Shape | None = None,
        **layout_settings: Any,
    ) -> None:
        super().__init__()
        if output_format not in SHARD_FORMATS:
            raise SettingError(f"output_format must be one of {', '.join(SHARD_FORMATS)}")
        self.shard_kind = kind = SHARD_FORMATS[output_format]
        keys = settings(LayoutSettings, "layout", **layout_settings)
        shape = shape or shape_for({}, keys.takes_queries)()
        refuse_keys_of_others(type(shape), {"layout": keys})
        self.settings = type(shape).layout_for(keys, kind)
        self.settings.check_format(kind)
        for key in shape.not_read_for(keys) if self.settings.labels else ():
            raise SettingError(f"the transform that reads the conversations needs `{key}={getattr(keys, key)!r}` too")
        self.row_format = RowFormat.of(shape, self.settings, tokenizer, kind)
        self._of_mixtures = RowFormat.of(shape, self.settings, tokenizer, kind, is_mixed=True)
        self.tokenizer = as_stored(tokenizer, self.settings, shape.stop_token)

    def expand(self, encoded: beam.PCollection) -> beam.PCollection:
        return encoded | each_part(partial(_CheckedLayout, self.row_format, self._of_mixtures), output=Batch)


class _CheckedLayout:
    """A part's layout that refuses documents for which it was not made, as a user's pipeline may give."""

    def __init__(self, format_: RowFormat, of_mixtures: RowFormat) -> None:
        self._format = format_
        self._layouts = {False: PartLayout(format_), True: PartLayout(of_mixtures)}

    def add(self, batch: Batch) -> Iterator[Batch]:
        own, theirs = self._format.shape, batch.shape
        if not isinstance(theirs, type(own)) or (theirs.labels and theirs.labels.classes and not own.labels):
            raise SettingError(
                "LayOut has to know these documents. Give it `shape=`, from the transform that read them"
            )
        is_mixed = SOURCE in batch.table.column_names
        self._format.check_kept(batch.kept.column_names, theirs.labels is not None, has_sources=is_mixed)
        return self._layouts[is_mixed].add(batch)


class CutWindows(LayOut):
    """Encoded batches of pairs in, batches of reranker rows out. It takes `query_cap`, `overlap` and `pad`."""

    def __init__(self, tokenizer: Tokenizer, length: int, **layout_settings: Any) -> None:
        super().__init__(tokenizer, kind="windows", length=length, **layout_settings)
