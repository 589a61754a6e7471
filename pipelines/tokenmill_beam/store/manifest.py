"""manifest.json: what an output holds, and what made it. It is written last."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from tokenmill import storage
from tokenmill.errors import DataError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

# No part of a path begins with a dot, so no manifest can point outside its folder.
RelativePath = Annotated[str, Field(pattern=r"^([A-Za-z0-9_][A-Za-z0-9_.-]*/)?[A-Za-z0-9_][A-Za-z0-9_.-]*$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class StoredFile(Record):
    path: RelativePath
    bytes: NonNegativeInt
    sha256: str

    @classmethod
    def publish(cls, draft: storage.Draft, path: str) -> "StoredFile":
        entry = cls(path=path, bytes=os.path.getsize(draft.path), sha256=storage.sha256(draft.path))
        draft.publish()
        return entry


class Shard(StoredFile):
    split: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
    rows: NonNegativeInt
    tokens: NonNegativeInt
    index: StoredFile | None = None
    """Megatron's `.idx` file."""

    @property
    def files(self) -> list[StoredFile]:
        return [self] if self.index is None else [self, self.index]


class Inputs(Record):
    files: NonNegativeInt
    bytes: NonNegativeInt
    fingerprint: str


class TokenizerFacts(Record):
    sha256: str
    engine: str
    size: NonNegativeInt
    pad_id: int | None
    eos_id: int | None
    learned: dict[str, int]
    """For a tokenizer that was learned: how many tokens were counted, were distinct, and are covered."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    job: dict[str, dict[str, Any]]
    inputs: Inputs | None
    """None for the output of a user's own pipeline."""
    tokenizer: TokenizerFacts
    columns: list[str]
    """The layout's, without the kept ones."""
    versions: dict[str, str]
    documents: NonNegativeInt
    rejected: NonNegativeInt
    dropped: NonNegativeInt
    truncated: NonNegativeInt
    rows: NonNegativeInt
    tokens: NonNegativeInt
    statistics: dict[str, int]
    files: list[StoredFile]
    """Every other file that the job wrote."""
    shards: list[Shard]

    def to_json(self) -> bytes:
        shards = [shard.model_dump(exclude_none=True) for shard in self.shards]
        return (json.dumps(self.model_dump() | {"shards": shards}, indent=1) + "\n").encode()

    @property
    def shard_files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files]

    def by_split(self) -> dict[str, list[Shard]]:
        splits: dict[str, list[Shard]] = {}
        for shard in self.shards:
            splits.setdefault(shard.split, []).append(shard)
        return splits

    def setting(self, key: str) -> Any:
        section, name = key.split(".")
        return self.job.get(section, {}).get(name)

    @property
    def fill(self) -> float | None:
        """The share of a row that is not padding, where rows have one length."""
        length = self.setting("layout.length")
        is_fixed = self.setting("layout.kind") != "ragged" and self.setting("layout.pad") and isinstance(length, int)
        return self.tokens / (self.rows * length) if is_fixed and self.rows * length else None


def digest(shards: Iterable[Shard]) -> str:
    return hashlib.sha256("".join(shard.sha256 for shard in shards).encode()).hexdigest()[:16]


def read_manifest(folder: str) -> Manifest | None:
    content = storage.read(f"{folder}/{MANIFEST}")
    if content is None:
        return None
    try:
        manifest = Manifest.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
        raise DataError(f"{folder}/{MANIFEST} is not a Tokenmill manifest ({reason})") from None
    if manifest.format_version != FORMAT_VERSION:
        raise DataError(f"{folder} has format version {manifest.format_version}. Upgrade Tokenmill to open it")
    return manifest
