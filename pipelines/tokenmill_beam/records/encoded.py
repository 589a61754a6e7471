"""From batches of documents to batches of ids, at once or by way of storage."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill.kernels.spans import strings
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import RECIPE
from tokenmill_beam.encoding.encoder import StoredTokenizer, TextEncoder, loaded
from tokenmill_beam.encoding.figures import count_commonest, count_of
from tokenmill_beam.records.batch import FIELD, SOURCE, TEXT_SIZE, Batch
from tokenmill_beam.records.compact_ids import compacted, expanded
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.shapes.shape import IDS, IN_TEMPLATE, OF_SHAPE
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.store.counters import Counters

_CHECKED_EVERY = 8
"""The step between the batches that get a spot check, from a part's first."""
_RECORD = f"{OURS}record"
_SPECIAL_TEXTS = f"{OURS}special_texts"
"""How many of a document's texts spell out a special token."""


def encode_batch(batch: Batch, tokenizer: Tokenizer | StoredTokenizer, layout: LayoutSettings) -> Batch:
    """The documents with ids in place of their text, and with those counted. They may come from `for_storage`."""
    if TEXT_SIZE in batch.table.column_names:
        batch = _with_each_ids(batch.without([TEXT_SIZE]), expanded)
    else:
        batch = encode_uncounted(batch, tokenizer, layout)
    counters = batch.counters.plus(_figures(batch, loaded(tokenizer)))
    return replace(batch.without([_SPECIAL_TEXTS]), counters=counters)


def encode_uncounted(batch: Batch, tokenizer: Tokenizer | StoredTokenizer, layout: LayoutSettings) -> Batch:
    """The documents with ids in place of their text. Those are checked, but not counted, as a budget may come next."""
    shape = batch.shape
    encoder = TextEncoder(tokenizer, f"{batch.part.name} {batch.index}" if batch.index % _CHECKED_EVERY == 0 else None)
    if shape.may_expand:
        batch = _expanded(batch, encoder.counts, layout)
    columns = batch.columns
    with batch.naming_records():
        encoded = shape.encode(columns | _in_template(batch, layout), encoder, layout)
    texts = (OF_SHAPE + name for name in columns if name not in shape.row_columns)
    table = batch.without([*texts, *(FIELD + name for name in shape.template_fields(layout))]).table
    for name, column in encoded.items():
        table = table.append_column(OF_SHAPE + name, column)
    table = table.append_column(_SPECIAL_TEXTS, arrow(sum(encoder.special_texts, np.zeros(len(table), np.int8))))
    return replace(batch, table=table, counters=batch.counters.plus(encoder.counts))


def for_storage(texts: Batch, encoded: Batch) -> pa.Table:
    """What `encode_uncounted` made of some documents, in little room, and with the sizes that batches are cut by."""
    return _with_each_ids(encoded, compacted).with_column(TEXT_SIZE, arrow(texts.text_sizes())).table


def _in_template(batch: Batch, layout: LayoutSettings) -> Columns:
    """The fields of the template. In a user's own pipeline they are kept columns."""
    columns = {}
    for name, is_optional in batch.shape.template_fields(layout).items():
        stored = FIELD + name if FIELD + name in batch.table.column_names else name
        if stored not in batch.table.column_names:
            raise SettingError(f"the template has the field {name!r}, so the transform that reads it has to `keep` it")
        columns[IN_TEMPLATE + name] = column = one_array(batch.table[stored])
        if column.null_count and not is_optional:
            raise RecordError(
                column.is_null().index(True).as_py(), f"it has no value in {name!r}, which the template takes"
            )
    return columns


def _expanded(batch: Batch, counters: Counters, layout: LayoutSettings) -> Batch:
    """A row for each document, where a record may have several, or none."""
    table = batch.shape.expanded(batch.with_column(_RECORD, arrow(np.arange(len(batch)))).table, counters, layout)
    empty = np.flatnonzero(np.bincount(view(table[_RECORD], np.int64), minlength=len(batch)) == 0)
    return replace(batch, table=table.drop_columns(_RECORD), origins=batch.places.take(arrow(empty)))


def _with_each_ids(batch: Batch, convert: Callable[[pa.Array], pa.Array]) -> Batch:
    table = batch.table
    for place, name in enumerate(table.column_names):
        if name in [OF_SHAPE + one for one in IDS]:
            table = table.set_column(place, name, convert(one_array(table[name])))
    return replace(batch, table=table)


def _figures(batch: Batch, tokenizer: Tokenizer) -> Counters:
    counters = Counters(
        encoded=int(batch.id_counts(batch.shape.input_ids).sum()),
        special_text=int(view(batch.table[_SPECIAL_TEXTS], np.int8).sum()),
    )
    for name, column in batch.columns.items():
        if name in IDS:
            ids = view(column.flatten(), np.int32)
            count_commonest(ids, counters)
            if tokenizer.unk_id is not None:
                counters.unknown += count_of(tokenizer.unk_id, ids)
    if batch.index % _CHECKED_EVERY == 0 and RECIPE in tokenizer.spec.files:
        _count_growth(batch, tokenizer, counters)
    return counters


def _count_growth(batch: Batch, tokenizer: Tokenizer, counters: Counters) -> None:
    from tokenmill.learning.subwords.growth import growth_of

    growth = growth_of(tokenizer)
    has_sources = SOURCE in batch.table.column_names
    names = batch.table[SOURCE].cast(pa.string()) if has_sources else strings([""] * len(batch))
    for name in pc.unique(names).to_pylist() if growth else ():
        assert growth is not None
        ids = view(batch.columns["ids"].filter(one_array(pc.equal(names, name))).flatten(), np.int32)
        counts = np.bincount(ids, minlength=tokenizer.size)
        counts[list(tokenizer.special_ids)] = 0
        totals = zip([0, *growth.sizes], [growth.bytes @ counts, *growth.parts @ counts], strict=True)
        counters.growth.update({f"{size} {name}": int(total) for size, total in totals})
