"""Receipts: a worker's record that a part is finished. They are what a rerun resumes from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from pydantic import Field, ValidationError

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.sources.batch import PartId
from tokenmill_beam.sources.digests import digest_of
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.store.integrity import Fault, find_faults
from tokenmill_beam.store.manifest import Model, Shard, StoredFile
from tokenmill_beam.store.output import Folder, Output

_READ_AT_ONCE = 256
_LEFT_OUT_IN_BRIEF = (
    "classes",
    "commonest",
    "filled",
    "left_out",
    "lengths",
    "source_tokens",
    "unread_keys",
    "windows",
)
_NOTHING: Any = Counter()


class Receipt(Model):
    part: PartId
    tally: Tally
    shards: tuple[Shard, ...] = ()
    temporaries: tuple[StoredFile, ...] = ()
    """What a stage before the last wrote for the part."""
    stage: str = ""
    input_digest: int = 0
    versions: dict[str, str] = Field(default_factory=dict)
    """Of its files, just after they were written."""

    @property
    def files(self) -> list[StoredFile]:
        return [*self.temporaries, *(file for shard in self.shards for file in shard.files)]

    def brief(self) -> "Receipt":
        """Without what grows with the part's files, ids or bad records, so that a launcher can hold those of all."""
        reads = self.tally.reads if len(self.tally.reads) == 1 else []
        counters = dict.fromkeys(_LEFT_OUT_IN_BRIEF, _NOTHING)
        tally = replace(self.tally, reads=reads, rejections=[], names=self.tally.names or _NOTHING, **counters)
        return self.model_copy(update={"tally": tally})


@dataclass(frozen=True)
class ReceiptBook:
    """The receipts of one stage, a small file each."""

    folder: Folder
    products: Folder
    """Where the files lie that the receipts name."""

    @classmethod
    def of(cls, output: Output, stage: str, *, on_this_machine: bool = False) -> "ReceiptBook":
        if on_this_machine and storage.scheme(output.url):
            spools = output.spools / output.attempt
            return cls(spools / stage, spools / "parts")
        return cls(output.work / stage, output.target if stage == "shards" else output.temporaries)

    @property
    def stage(self) -> str:
        return self.folder.url.rpartition("/")[2]

    def write(self, receipt: Receipt) -> Receipt:
        stamps = {file.path: storage.stamp(f"{self.products.url}/{file.path}") for file in receipt.files}
        versions = {path: stamp.version for path, stamp in stamps.items() if stamp}
        digest = digest_of(receipt.tally.reads)
        receipt = receipt.model_copy(update={"versions": versions, "stage": self.stage, "input_digest": digest})
        self.folder.write(_file_name(receipt), receipt.model_dump_json(exclude_defaults=True).encode())
        return receipt.brief()

    def write_with(self, part: PartId, tally: Tally, files: Mapping[str, bytes | memoryview]) -> Receipt:
        stored = tuple(self.products.store(name, content) for name, content in files.items())
        return self.write(Receipt(part=part, tally=tally, temporaries=stored))

    def names(self) -> list[str]:
        return list(self.folder.listing())

    def read(self, names: Iterable[str] | None = None) -> list[Receipt]:
        """In brief, and in the order of their parts. One that a power cut damaged counts as not written."""
        found = _read_each((self.folder, name) for name in (self.names() if names is None else names))
        return sorted((receipt.brief() for receipt in found if receipt), key=lambda receipt: receipt.part)

    def remove(self, receipts: Iterable[Receipt]) -> None:
        storage.remove(self.folder.url, map(_file_name, receipts))

    def standing(self, *, may_reject: Callable[[int], bool]) -> list[Receipt]:
        """Those that an earlier run left and whose files are whole. The others are removed. `may_reject` is by task."""
        receipts = self.read()
        # A bucket keeps an object whole. A disk may not have, after a power cut.
        faults = self.faults(receipts, trusts_versions=bool(storage.scheme(self.products.url)))
        damaged = {fault.path for fault in faults}

        def stands(receipt: Receipt) -> bool:
            is_whole = damaged.isdisjoint(file.path for file in receipt.files)
            return is_whole and (not receipt.tally.rejected or may_reject(receipt.part.task))

        self.remove(receipt for receipt in receipts if not stands(receipt))
        return list(filter(stands, receipts))

    def faults(self, receipts: Sequence[Receipt], *, trusts_versions: bool) -> list[Fault]:
        """With `trusts_versions`, a file is read only if something has written to it since its receipt."""
        files = [file for receipt in receipts for file in receipt.files]
        versions = {path: version for receipt in receipts for path, version in receipt.versions.items() if version}

        def is_trusted(file: StoredFile, stamp: storage.Stamp) -> bool:
            return trusts_versions and versions.get(file.path) == stamp.version

        return find_faults(self.products.url, files, self.products.listing(), is_trusted) if files else []


def in_full(output: Output, receipts: Iterable[Receipt]) -> Iterator[Receipt]:
    """Read some brief receipts again, a few at a time."""
    for receipt in _read_each((output.work / one.stage, _file_name(one)) for one in receipts):
        if receipt is None:
            raise DataError(f"a receipt in {output.work.url} was lost during the run. Run again.")
        yield receipt


def _read_each(places: Iterator[tuple[Folder, str]]) -> Iterator[Receipt | None]:
    while some := list(islice(places, _READ_AT_ONCE)):
        for content in storage.fetch_each(lambda place: place[0].read(place[1]), some, some[0][0].url):
            try:
                receipt = Receipt.model_validate_json(content or b"")
            except ValidationError:
                receipt = None
            yield receipt


def unfinished(tasks: Sequence[Task], receipts: Iterable[Receipt]) -> list[Task]:
    """The tasks that still lack a receipt for some part, each knowing the parts that it can skip."""
    done: dict[int, set[int]] = defaultdict(set)
    part_counts = {}
    for receipt in receipts:
        done[receipt.part.task].add(receipt.part.part)
        if receipt.part.is_final:
            part_counts[receipt.part.task] = receipt.part.part + 1

    def is_finished(task: Task) -> bool:
        has_all_parts = len(done[task.number]) == part_counts.get(task.number)
        return has_all_parts or (task.only is not None and task.only <= done[task.number])

    return [task._replace(done=frozenset(done[task.number])) for task in tasks if not is_finished(task)]


def _file_name(receipt: Receipt) -> str:
    return f"{receipt.part.name}.json"
