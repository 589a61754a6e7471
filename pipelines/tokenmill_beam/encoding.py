"""From batches of documents to batches of ids."""

from collections import Counter
from dataclasses import dataclass, replace

from tokenmill import files, loading
from tokenmill.errors import DataError
from tokenmill.tokenizer import Source, Tokenizer
from tokenmill_beam.batch import IDS, TEXT, Batch
from tokenmill_beam.reading import naming_records


@dataclass(frozen=True)
class StoredTokenizer:
    """Stands for a tokenizer in a pipeline's graph, which stays small. Workers read the files from the output."""

    folder: str
    names: tuple[str, ...]
    options: Source
    key: str

    @classmethod
    def of(cls, tokenizer: Tokenizer, folder: str) -> "StoredTokenizer":
        return cls(folder, tuple(tokenizer.source.files), replace(tokenizer.source, files={}), tokenizer.source.key)

    def load(self) -> Tokenizer:
        if built := loading.already_built(self.key):
            return built
        source = replace(self.options, files=files.read_files(self.folder, self.names))
        if source.key != self.key:
            raise DataError(f"a worker did not find the job's tokenizer in {self.folder}. Can all workers reach it?")
        return loading.shared(source)


def encode_batch(batch: Batch, tokenizer: Tokenizer | StoredTokenizer) -> Batch:
    """Replace the text by its ids, with no template around them."""
    tokenizer = tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer
    texts = batch.texts
    with naming_records(batch.table):
        ids = tokenizer.engine.encode(texts)
    counts = Counter(special_text=tokenizer.count_special_text(texts))
    table = batch.table.drop_columns(TEXT).append_column(IDS, ids.to_arrow())
    return replace(batch, table=table, tally=batch.tally.plus(counts))
