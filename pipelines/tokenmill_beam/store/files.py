"""The entries by which a manifest or a checkpoint names a stored file, with its size and checksum."""

import builtins
import hashlib
import posixpath
from typing import Annotated, Self

import xxhash
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from tokenmill import storage

# No name begins with a dot, so no manifest can point outside its folder.
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
STAGING = r"\.tokenmill/[0-9a-f]+/staged/"
RelativePath = Annotated[str, Field(pattern=rf"^({STAGING})?({_NAME}/)?{_NAME}$")]


class Model(BaseModel):
    """Anything that is stored as JSON."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class StoredFile(Model):
    path: RelativePath
    bytes: NonNegativeInt
    sha256: str

    @staticmethod
    def of(path: str, content: builtins.bytes | memoryview) -> "StoredFile":
        return StoredFile(path=path, bytes=memoryview(content).nbytes, sha256=hashlib.sha256(content).hexdigest())

    def is_at(self, url: str) -> bool:
        return storage.sha256(url) == self.sha256

    def under(self, prefix: str) -> Self:
        return self.model_copy(update={"path": prefix + self.path})


class Temporary(Model):
    """A file between two stages. It may be as large as the corpus, so it has a quicker checksum than an output's."""

    path: RelativePath
    bytes: NonNegativeInt
    xxh3: str

    def is_at(self, url: str) -> bool:
        return storage.checksum(url, xxhash.xxh3_128) == self.xxh3


class Shard(StoredFile):
    split: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
    rows: NonNegativeInt
    tokens: NonNegativeInt
    index: StoredFile | None = None
    """The file that says where its rows lie, such as Megatron's `.idx`."""
    others: list[StoredFile] | None = None
    lookalikes: list[int] | None = None
    """Packed rows that end in a segment of one pad id which is not padding."""

    @property
    def name(self) -> str:
        """Its path from its split's folder."""
        return posixpath.relpath(self.path, self.split)

    @property
    def files(self) -> list[StoredFile]:
        return [self, *filter(None, [self.index]), *(self.others or ())]

    def under(self, prefix: str) -> Self:
        index = self.index and self.index.under(prefix)
        others = self.others and [file.under(prefix) for file in self.others]
        return super().under(prefix).model_copy(update={"index": index, "others": others})


class Origins(StoredFile):
    prefix: str = ""
    """What has come before the names of its input files since, as an append has widened the input's folder."""
    parts: list[Annotated[str, Field(pattern=r"^\d+-\d+$")]] = Field(default_factory=list)
    """The names of the parts that its shards were joined from, if they are several."""
