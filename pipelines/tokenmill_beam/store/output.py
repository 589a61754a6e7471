"""Where things are in an output folder."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.settings.formats import SHARD_EXTENSIONS, SHARD_FORMATS
from tokenmill_beam.settings.paths import MANIFEST, STATE, WORK
from tokenmill_beam.store.files import StoredFile, Temporary

CARD = "README.md"
LEDGER = "ledger.json.gz"
ORIGINS = "origins"
"""The folder of the origins, and the extension of their files."""
UNUSED = f"{ORIGINS}/unused.{ORIGINS}"
REJECTED = "rejected.jsonl"
REMOVED = "removed.parquet"
REPORT = "report.html"
TOKENIZER = "tokenizer"
UNFINISHED_CARD = b"""---
configs:
- config_name: default
  data_files: the-tokenmill-job-is-unfinished
---
This output is unfinished, and this card keeps it from loading. Run the job again to finish it.
"""

_EDITABLE = re.compile(rf"{CARD}|{REPORT}|{TOKENIZER}/\w+\.(json|jinja)|\w+/dataset_info\.json")

_EXTENSIONS = "|".join(map(re.escape, (*SHARD_EXTENSIONS, ORIGINS)))
SHARD_NAME = re.compile(rf"(?P<split>\w+)/data-(?P<task>\d{{6,}})-(?P<part>\d{{5,}})(?P<extension>\.({_EXTENSIONS}))")
"""The name of a shard, or of a part's origins."""
_COMPANIONS = "|".join(re.escape(name) for format_ in SHARD_FORMATS.values() for name in format_.companions)
_OTHER_NAMES = re.compile(
    _COMPANIONS.replace(r"\*", r"\w+")
    + r"|tokenizer/(tokenizer|tokenizer_config|special_tokens_map|config|tokenmill|vocab)\.json"
    r"|tokenizer/(vocabulary\.parquet|new_tokens\.parquet|chat_template\.jinja)"
)


@dataclass(frozen=True)
class Folder:
    """A place whose files appear whole or not at all."""

    url: str
    drafts: str
    """Where its files lie until they are whole."""

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}", self.drafts)

    def read(self, name: str) -> bytes | None:
        return storage.read(f"{self.url}/{name}")

    def fetch(self, name: str) -> bytes:
        """Read a file that has to be there."""
        content = self.read(name)
        if content is None:
            raise DataError(f"{self.url}/{name} is missing. Can all workers reach the output? Run again.")
        return content

    def listing(self) -> dict[str, storage.Stamp]:
        return storage.listing(self.url)

    def write(self, name: str, content: bytes | memoryview) -> None:
        storage.write(f"{self.url}/{name}", content, self.drafts)

    def update(self, name: str, content: bytes) -> None:
        """Write a file, unless it has this content already."""
        if self.read(name) != content:
            self.write(name, content)

    def store(self, name: str, content: bytes | memoryview) -> StoredFile:
        self.write(name, content)
        return StoredFile.of(name, content)

    def store_temporary(self, name: str, content: bytes | memoryview) -> Temporary:
        self.write(name, content)
        return Temporary(path=name, bytes=memoryview(content).nbytes, xxh3=xxhash.xxh3_128_hexdigest(content))

    def copy_from(self, other: "Folder", name: str) -> None:
        storage.copy(f"{other.url}/{name}", f"{self.url}/{name}", self.drafts)

    def draft(self, name: str) -> storage.Draft:
        return storage.Draft(f"{self.url}/{name}", self.drafts)

    def publish(self, draft: storage.Draft) -> StoredFile:
        name = draft.url.removeprefix(f"{self.url}/")
        entry = StoredFile(path=name, bytes=os.path.getsize(draft.path), sha256=storage.sha256(draft.path))
        draft.publish()
        return entry

    def publish_temporary(self, draft: storage.Draft) -> Temporary:
        name = draft.url.removeprefix(f"{self.url}/")
        checksum = storage.checksum(draft.path, xxhash.xxh3_128)
        entry = Temporary(path=name, bytes=os.path.getsize(draft.path), xxh3=checksum)
        draft.publish()
        return entry


class WorkFile(NamedTuple):
    """A file that a stage left in the work folder, for the output to have under the same name."""

    folder: Folder
    entry: StoredFile


@dataclass(frozen=True)
class Output:
    url: str
    attempt: str = ""
    """The name of one job's turn at the folder, so that a late worker of an earlier job can't pass for one of this."""
    is_staged: bool = False
    """Whether the folder holds a finished output, which the attempt must leave alone until it has a whole one."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Output":
        return cls(storage.absolute(path))

    @property
    def root(self) -> Folder:
        return Folder(self.url, f"{self.url}/{WORK}/drafts")

    @property
    def work(self) -> Folder:
        return self.root / WORK / self.attempt

    @property
    def temporaries(self) -> Folder:
        return self.work / "parts"

    @property
    def prefix(self) -> str:
        """The path from the root to where the attempt writes its shards and its tokenizer."""
        return f"{WORK}/{self.attempt}/staged/" if self.is_staged else ""

    @property
    def target(self) -> Folder:
        return self.root / self.prefix.removesuffix("/") if self.is_staged else self.root

    @property
    def spools(self) -> Folder:
        """Where one machine shuffles for a bucket: in the user's cache, where the next run finds it."""
        url = self.in_cache("spools")
        return Folder(url, f"{url}/drafts")

    def has_unfinished_card(self) -> bool:
        return self.root.read(CARD) == UNFINISHED_CARD

    def own_state(self) -> bytes:
        """The content of the state, which has to name this attempt."""
        content = self.root.read(STATE) or b""
        if f'"attempt":"{self.attempt}"'.encode() not in content:
            raise DataError(f"another run has taken over {self.url}, or a worker can't reach it")
        return content

    def in_cache(self, kind: str) -> str:
        """A path in the user's cache that is this output's own."""
        key = hashlib.sha256(os.fsencode(self.url)).hexdigest()[:16]
        return os.path.join(storage.cache_folder(), f"{kind}-{key}")

    def holds(self, url: str) -> bool:
        """Whether a file has a name that jobs write here, so that it must not be read as input."""
        parts = url.split("/")
        for depth in (1, 2):
            if is_reserved("/".join(parts[-depth:])) and _resolved("/".join(parts[:-depth])) == _resolved(self.url):
                return True
        return False


def is_editable(name: str) -> bool:
    """Whether people edit this file, so that a change which leaves it readable is theirs, and no damage."""
    return bool(_EDITABLE.fullmatch(name))


def is_reserved(name: str) -> bool:
    """Whether jobs write files of this name."""
    if name in (MANIFEST, LEDGER, CARD, REPORT, REJECTED, REMOVED, UNUSED):
        return True
    return bool(SHARD_NAME.fullmatch(name) or _OTHER_NAMES.fullmatch(name))


def _resolved(url: str) -> str:
    return url if storage.scheme(url) else os.path.realpath(url)
