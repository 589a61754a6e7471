"""From batches of rows to shards and their receipt."""

from dataclasses import dataclass

from tokenmill import storage
from tokenmill_beam.sources.batch import Batch, Tally
from tokenmill_beam.store.manifest import Shard, StoredFile
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.receipts import Receipt
from tokenmill_beam.store.shards import shard_format


@dataclass(frozen=True)
class Destination:
    output: Output
    format: str
    vocabulary_size: int


class PartWriter:
    """Writes the rows of one part: a shard for each split that has any."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._open: dict[str, _OpenShard] = {}
        self._tally = Tally()

    def add(self, batch: Batch) -> list[Receipt]:
        """Returns the part's receipt with its last batch, and nothing before."""
        self._tally.add(batch.tally)
        if len(batch):
            if batch.split not in self._open:
                self._open[batch.split] = _OpenShard(self._destination, batch)
            self._open[batch.split].write(batch)
        if not batch.is_last:
            return []
        self._destination.output.check_attempt()
        receipt = Receipt(batch.part, self._tally, tuple(shard.publish() for shard in self._open.values()))
        return [self._destination.output.ledger("shards").write(receipt)]


class _OpenShard:
    def __init__(self, destination: Destination, first: Batch) -> None:
        format_, output = shard_format(destination.format), destination.output
        self._split, self._rows, self._tokens = first.split, 0, 0
        names = [f"{first.split}/data-{first.part.name}{extension}" for extension in format_.EXTENSIONS]
        self._drafts = {name: storage.Draft(f"{output.url}/{name}", output.drafts) for name in names}
        paths = [draft.path for draft in self._drafts.values()]
        self._writer = format_.create(paths, first.table.schema, destination.vocabulary_size)

    def write(self, batch: Batch) -> None:
        self._writer.write(batch.table)
        self._rows += len(batch)
        self._tokens += batch.tally.counts["tokens"]

    def publish(self) -> Shard:
        self._writer.close()
        files = [StoredFile.publish(draft, name) for name, draft in self._drafts.items()]
        index = files[1] if len(files) > 1 else None
        return Shard(**files[0].model_dump(), split=self._split, rows=self._rows, tokens=self._tokens, index=index)
