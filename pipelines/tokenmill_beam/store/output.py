"""Where things are in an output folder."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.receipts import Ledger, Receipt

WORK = ".tokenmill"
"""Holds an unfinished job's state. It is hidden so that neither `datasets` nor another job takes it for data."""
STATE = f"{WORK}/state.json"

CARD, REPORT, REJECTED, TOKENIZER = "README.md", "report.html", "rejected.jsonl", "tokenizer"
SHARD_NAME = re.compile(r"(\w+)/data-\d{6,}-\d{5,}\.(parquet|arrow|bin|idx)")
_OTHER_NAMES = re.compile(
    r"manifest\.json|README\.md|report\.html|rejected\.jsonl|dataset_dict\.json|\w+/(state|dataset_info)\.json"
    r"|tokenizer/(tokenizer|tokenizer_config|special_tokens_map|config|tokenmill|vocab)\.json"
    r"|tokenizer/(vocabulary\.parquet|chat_template\.jinja)"
)


@dataclass(frozen=True)
class Output:
    url: str
    attempt: str = ""
    """Names one job's turn at the folder, so that a late worker of an earlier job can't pass for one of this."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Output":
        return cls(storage.absolute(path))

    @property
    def work(self) -> str:
        return f"{self.url}/{WORK}/{self.attempt}".rstrip("/")

    @property
    def drafts(self) -> str:
        return f"{self.url}/{WORK}/drafts"

    @property
    def spools(self) -> str:
        """A local folder for shuffles. For a bucket it is in the user's cache, where the next run finds it."""
        if not storage.scheme(self.url):
            return f"{self.url}/{WORK}/spools"
        return os.path.join(storage.cache_folder(), f"spools-{hashlib.sha256(self.url.encode()).hexdigest()[:16]}")

    def check_attempt(self) -> None:
        if self.attempt.encode() not in (storage.read(f"{self.url}/{STATE}") or b""):
            raise DataError(f"another run has taken over {self.url}, or a worker can't reach it")

    def standing_receipts(self, stage: str, *, may_reject: bool) -> list[Receipt]:
        """Those whose files are whole. A bucket keeps objects whole, so there a file's size is check enough."""
        ledger = self.ledger(stage)
        receipts = ledger.read()
        files = [file for receipt in receipts for file in receipt.files]
        damaged = dict(
            self.faults(files, storage.listing(self.url) if files else {}, read=not storage.scheme(self.url))
        )

        def stands(receipt: Receipt) -> bool:
            return not any(file.path in damaged for file in receipt.files) and (
                may_reject or not receipt.tally.rejected
            )

        ledger.remove(receipt for receipt in receipts if not stands(receipt))
        return list(filter(stands, receipts))

    def ledger(self, stage: str) -> Ledger:
        return Ledger(f"{self.work}/{stage}", self.drafts)

    def write(self, name: str, content: bytes | memoryview) -> None:
        storage.write(f"{self.url}/{name}", content, self.drafts)

    def holds(self, url: str) -> bool:
        """Whether a file has a name that jobs write here, so that it must not be read as input."""
        parts = url.split("/")
        places = [("/".join(parts[:-depth]), "/".join(parts[-depth:])) for depth in (1, 2)]
        return any(is_reserved(name) and _resolved(folder) == _resolved(self.url) for folder, name in places)

    def faults(self, files: Iterable[StoredFile], sizes: Mapping[str, int], *, read: bool) -> Iterator[tuple[str, str]]:
        """Each file that is not as it was written, and how. `sizes` is a listing; without `read`, only it is used."""

        def fault(file: StoredFile) -> str | None:
            if file.path not in sizes:
                return "missing"
            if sizes[file.path] != file.bytes:
                return "cut short" if sizes[file.path] < file.bytes else "altered"
            return "altered" if read and storage.sha256(f"{self.url}/{file.path}") != file.sha256 else None

        files = list(files)
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            yield from ((file.path, how) for file, how in zip(files, pool.map(fault, files), strict=True) if how)
        finally:
            pool.shutdown(cancel_futures=True)


def is_reserved(name: str) -> bool:
    return bool(SHARD_NAME.fullmatch(name) or _OTHER_NAMES.fullmatch(name))


def _resolved(url: str) -> str:
    return url if storage.scheme(url) else os.path.realpath(url)
