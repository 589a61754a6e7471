"""From batches of documents to batches of ids."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged, one_array
from tokenmill.loading import files
from tokenmill.loading import loader as loading
from tokenmill.tokenizer import Tokenizer, TokenizerSpec
from tokenmill_beam.beam.crew import offloaded
from tokenmill_beam.sources.batch import IDS, QUERY, QUERY_IDS, TEXT, Batch
from tokenmill_beam.sources.pairs import one_row_a_pair
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.steps.figures import count_commonest
from tokenmill_beam.steps.spot_check import spot_check


@dataclass(frozen=True)
class StoredTokenizer:
    """Stands for a tokenizer in a pipeline's graph, which stays small. Workers read the files from the output."""

    folder: str
    names: tuple[str, ...]
    options: TokenizerSpec
    key: str

    @classmethod
    def of(cls, tokenizer: Tokenizer, folder: str) -> "StoredTokenizer":
        return cls(folder, tuple(tokenizer.spec.files), replace(tokenizer.spec, files={}), tokenizer.spec.key)

    def load(self) -> Tokenizer:
        if built := loading.already_built(self.key):
            return built
        source = replace(self.options, files=files.read_files(self.folder, self.names))
        if source.key != self.key:
            raise DataError(f"a worker did not find the job's tokenizer in {self.folder}. Can all workers reach it?")
        return loading.shared(source)


def encode_batch(batch: Batch, tokenizer: Tokenizer | StoredTokenizer) -> Batch:
    """Replace the text by its ids, with no template around them."""
    loaded, counts = _loaded(tokenizer), Counter[str]()
    table = one_row_a_pair(batch.table, counts)
    can_offload = loaded.engine.holds_gil and isinstance(tokenizer, StoredTokenizer)
    for name, ids_name in ((TEXT, IDS), (QUERY, QUERY_IDS)):
        if name in table.column_names:
            texts = one_array(table[name])
            with naming_records(table):
                ids = offloaded(texts.nbytes * can_offload, _encode, tokenizer, texts)
                if batch.index == 0:
                    counts.update(checked_bytes=spot_check(loaded, texts, ids))
            count_commonest(ids, counts)
            counts.update(special_text=loaded.count_special_text(texts))
            if loaded.unk_id is not None:
                counts.update(unknown=int(np.count_nonzero(ids.values == loaded.unk_id)))
            table = table.drop_columns(name).append_column(ids_name, ids.to_arrow())
    return replace(batch, table=table, tally=batch.tally.plus(counts))


def _loaded(tokenizer: Tokenizer | StoredTokenizer) -> Tokenizer:
    return tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer


def _encode(tokenizer: Tokenizer | StoredTokenizer, texts: pa.Array) -> Ragged:
    return _loaded(tokenizer).engine.encode(texts)
