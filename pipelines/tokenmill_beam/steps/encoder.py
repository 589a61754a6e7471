"""From batches of documents to batches of ids."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged, one_array
from tokenmill.loading import loader
from tokenmill.tokenizer import Tokenizer, TokenizerSpec, already_built
from tokenmill.tokenizer_files import read_files
from tokenmill_beam.sources.batch import IDS, QUERY, QUERY_IDS, TEXT, Batch
from tokenmill_beam.sources.documents import Offload, in_place
from tokenmill_beam.sources.pairs import one_row_a_pair
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.figures import count_commonest
from tokenmill_beam.steps.spot_check import spot_check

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


def encode_batch(batch: Batch, tokenizer: Tokenizer | StoredTokenizer, offload: Offload = in_place) -> Batch:
    """Replace the text by its ids, with no template around them."""
    loaded = _loaded(tokenizer)
    # Only a stored tokenizer is small enough to send with every batch.
    call = offload if loaded.engine.holds_gil and isinstance(tokenizer, StoredTokenizer) else in_place
    tally = Tally()
    table = one_row_a_pair(batch.table, tally)
    for name, ids_name in ((TEXT, IDS), (QUERY, QUERY_IDS)):
        if name not in table.column_names:
            continue
        texts = one_array(table[name])
        with naming_records(table):
            ids = call(texts.nbytes, _encode, tokenizer, texts)
            if batch.index % _CHECKED_EVERY == 0:
                tally.checked_bytes += spot_check(loaded, texts, ids, seed=f"{batch.part.name} {batch.index}")
        _count(loaded, texts, ids, tally)
        table = table.drop_columns(name).append_column(ids_name, ids.to_arrow())
    return replace(batch, table=table, tally=batch.tally.plus(tally))


def _count(tokenizer: Tokenizer, texts: pa.Array, ids: Ragged, tally: Tally) -> None:
    tally.encoded += len(ids.values)
    tally.special_text += tokenizer.count_special_text(texts)
    if tokenizer.unk_id is not None:
        tally.unknown += int(np.count_nonzero(ids.values == tokenizer.unk_id))
    count_commonest(ids, tally)


def _loaded(tokenizer: Tokenizer | StoredTokenizer) -> Tokenizer:
    return tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer


def _encode(tokenizer: Tokenizer | StoredTokenizer, texts: pa.Array) -> Ragged:
    return _loaded(tokenizer).engine.encode(texts)
