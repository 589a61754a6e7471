"""Receipts: a worker's record that a part is finished. They are what a rerun resumes from."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tokenmill import storage
from tokenmill_beam.sources.batch import PartId, Tally
from tokenmill_beam.sources.tasks import Split
from tokenmill_beam.store.manifest import Shard, StoredFile


@dataclass(frozen=True)
class Receipt:
    part: PartId
    tally: Tally
    shards: tuple[Shard, ...] = ()
    temporary: StoredFile | None = None
    """What a stage before the last wrote for the part."""

    @property
    def files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files] + ([self.temporary] if self.temporary else [])


@dataclass(frozen=True)
class Ledger:
    """The receipts of one stage, a small file each."""

    folder: str
    drafts: str

    def write(self, receipt: Receipt) -> Receipt:
        shards = [shard.model_dump() for shard in receipt.shards]
        fields = [getattr(receipt.tally, field.name) for field in dataclasses.fields(Tally)]
        content = json.dumps(
            [receipt.part, fields, shards, receipt.temporary and receipt.temporary.model_dump()]
        ).encode()
        storage.write(f"{self.folder}/{receipt.part.name}.json", content, self.drafts)
        return receipt

    def names(self) -> list[str]:
        return list(storage.listing(self.folder))

    def read(self, names: Iterable[str] | None = None) -> list[Receipt]:
        """In the order of their parts. One that a power cut damaged counts as not written."""
        with ThreadPoolExecutor(32 if storage.scheme(self.folder) else 1) as pool:
            receipts = pool.map(self._read_one, self.names() if names is None else names)
            return sorted(filter(None, receipts), key=lambda receipt: receipt.part)

    def remove(self, receipts: Iterable[Receipt]) -> None:
        storage.remove(self.folder, (f"{receipt.part.name}.json" for receipt in receipts))

    def _read_one(self, name: str) -> Receipt | None:
        try:
            part, (counts, rejected, lines), shards, temporary = json.loads(
                storage.read(f"{self.folder}/{name}") or b""
            )
            tally = Tally(Counter(counts), [tuple(entry) for entry in rejected], Counter(lines))
            return Receipt(
                PartId(*part), tally, tuple(map(Shard.model_validate, shards)), temporary and StoredFile(**temporary)
            )
        except (ValueError, TypeError):
            return None


def unfinished(splits: Sequence[Split], receipts: Iterable[Receipt]) -> list[Split]:
    """The splits that still lack a receipt for some part, each knowing the parts that it can skip."""
    done: dict[int, set[int]] = defaultdict(set)
    part_counts = {}
    for receipt in receipts:
        done[receipt.part.split].add(receipt.part.part)
        if receipt.part.is_final:
            part_counts[receipt.part.split] = receipt.part.part + 1
    waiting = (split for split in splits if len(done[split.number]) != part_counts.get(split.number))
    return [split._replace(done=frozenset(done[split.number])) for split in waiting]
