"""From batches of documents to batches of ids."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged, list_array, one_array
from tokenmill.loading import loader
from tokenmill.shapes.completions import with_loss_on_completions
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer, TokenizerSpec, already_built
from tokenmill.tokenizer_files import read_files
from tokenmill_beam.job.schema import LayoutSettings
from tokenmill_beam.sources.batch import EDGES, IDS, PROMPT, QUERY, QUERY_IDS, TEXT, TRAINED, Batch
from tokenmill_beam.sources.documents import Offload, in_place
from tokenmill_beam.sources.pairs import one_row_a_pair
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.arranger import wrapping_of
from tokenmill_beam.steps.figures import count_commonest
from tokenmill_beam.steps.spot_check import Checked, spot_check

_CHECKED_EVERY = 8
"""Batches, from a part's first."""


@dataclass(frozen=True)
class StoredTokenizer:
    """Stands for a tokenizer in a pipeline's graph, which stays small. Workers read the files from the output."""

    folder: str
    names: tuple[str, ...]
    options: TokenizerSpec
    key: str

    @classmethod
    def of(cls, tokenizer: Tokenizer, folder: str) -> "StoredTokenizer":
        spec = tokenizer.spec
        return cls(folder, tuple(spec.files), replace(spec, files={}), spec.key)

    def load(self) -> Tokenizer:
        if built := already_built(self.key):
            return built
        spec = replace(self.options, files=read_files(self.folder, self.names))
        if spec.key != self.key:
            raise DataError(f"a worker did not find the job's tokenizer in {self.folder}. Can all workers reach it?")
        return loader.shared(spec)


def encode_batch(
    batch: Batch,
    tokenizer: Tokenizer | StoredTokenizer,
    layout: LayoutSettings | None = None,
    offload: Offload = in_place,
) -> Batch:
    """Replace the text by its ids. Only a record with an answer gets its special tokens here, as `layout` says."""
    encoding = _Encoding(batch, tokenizer, offload)
    table = one_row_a_pair(batch.table, encoding.tally)
    with naming_records(table):
        if EDGES in table.column_names:
            documents = encoding.conversations(table)
        elif PROMPT in table.column_names:
            documents = encoding.completions(table, layout or LayoutSettings())
        else:
            queries = encoding.texts(table[QUERY]) if QUERY in table.column_names else None
            documents = Encoded(encoding.texts(table[TEXT]), queries=queries)
    table = table.drop_columns([name for name in (TEXT, QUERY, PROMPT, EDGES) if name in table.column_names])
    table = table.append_column(IDS, documents.ids.to_arrow())
    if documents.trained is not None:
        table = table.append_column(TRAINED, list_array(documents.trained.view(np.int8), documents.ids.offsets))
    if documents.queries is not None:
        table = table.append_column(QUERY_IDS, documents.queries.to_arrow())
    return replace(batch, table=table, tally=batch.tally.plus(encoding.tally))


class _Encoding:
    """Encodes the columns of one batch, checks some of them, and counts."""

    def __init__(self, batch: Batch, tokenizer: Tokenizer | StoredTokenizer, offload: Offload) -> None:
        self._tokenizer = _loaded(tokenizer)
        # Only a stored tokenizer is small enough to send with every batch.
        call = offload if self._tokenizer.engine.holds_gil and isinstance(tokenizer, StoredTokenizer) else in_place
        self._call = call
        self._sent = tokenizer
        self._seed = f"{batch.part.name} {batch.index}" if batch.index % _CHECKED_EVERY == 0 else None
        self.tally = Tally()

    def texts(self, column: pa.ChunkedArray) -> Ragged:
        texts = one_array(column)
        ids = self._encode(texts)
        self._account(self._tokenizer, texts, ids)
        self.tally.special_text += self._tokenizer.count_special_text(texts)
        return ids

    def completions(self, table: pa.Table, layout: LayoutSettings) -> Encoded:
        wholes = self.texts(table[TEXT])
        prompts = self._encode(one_array(table[PROMPT]))
        documents = with_loss_on_completions(prompts, wholes, wrapping_of(layout, self._tokenizer))
        self.tally.encoded += len(documents.ids.values) - len(wholes.values)
        return documents._replace(trained=None) if layout.train_on == "all" else documents

    def conversations(self, table: pa.Table) -> Encoded:
        from tokenmill.chat.encoder import Marked

        encoder = self._tokenizer.chat.encoder
        texts = one_array(table[TEXT])
        documents = encoder.encode(Marked(texts, Ragged.from_arrow(table[EDGES])))
        self._account(encoder, texts, documents.ids)
        return documents

    def _encode(self, texts: pa.Array) -> Ragged:
        return self._call(texts.nbytes, _encode, self._sent, texts)

    def _account(self, encoder: Checked, texts: pa.Array, ids: Ragged) -> None:
        if self._seed is not None:
            self.tally.checked_bytes += spot_check(encoder, texts, ids, self._seed)
        self.tally.encoded += len(ids.values)
        if self._tokenizer.unk_id is not None:
            self.tally.unknown += int(np.count_nonzero(ids.values == self._tokenizer.unk_id))
        count_commonest(ids, self.tally)


def _loaded(tokenizer: Tokenizer | StoredTokenizer) -> Tokenizer:
    return tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer


def _encode(tokenizer: Tokenizer | StoredTokenizer, texts: pa.Array) -> Ragged:
    return _loaded(tokenizer).engine.encode(texts)
