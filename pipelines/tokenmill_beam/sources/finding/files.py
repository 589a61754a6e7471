"""An input file."""

import os
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from tokenmill import storage
from tokenmill.commits import as_given, is_pinned
from tokenmill.storage import Stamp
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.finding.names import is_compressed

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class InputFile(NamedTuple):
    url: str
    stamp: Stamp
    format: str
    name: str = ""
    """The end of the URL, from the folder that the job's paths share."""
    split: str = TRAIN
    partition: tuple[str | None, ...] = ()
    """The value of each of `ReadSpec.partitions`."""
    is_member: bool = False
    """Whether it is within an archive. Its URL and its name go on from the archive's."""
    split_of_members: str | None = None
    """What the names within an archive may say, as those of the job's files do. None if they need only agree."""
    has_siblings: bool = False
    """Whether its split has other compressed files or archives."""
    source: int = 0
    """The place of its source among the job's."""
    append: int = 0
    """The append with which it came into the output, if any."""

    @property
    def size(self) -> int:
        return self.stamp.size

    @property
    def is_compressed(self) -> bool:
        """Whether its data can only be read as a stream, from the start."""
        return self.is_member or is_compressed(self.url)

    def folder_values(self) -> dict[str, str | None]:
        """What the folders above it say, if they are named as Hive and Spark name them: `lang=en`."""
        pairs = (folder.partition("=") for folder in self.url.split("/")[:-1] if "=" in folder)
        return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, _, value in pairs}

    def has_changed(self) -> bool:
        """Whether it has changed, as far as any machine can tell at a glance."""
        if is_pinned(self.url):
            return False
        now = storage.stamp(self.url)
        return now is None or (now.size, now.version) != (self.size, self.stamp.version)


def name_from(root: str, url: str) -> str:
    """A file's path from a folder above it. It is the same at any commit."""
    return as_given(url).removeprefix(root)


def shared_folder(paths: Sequence[str]) -> str:
    """The folder that all the paths are in, with its last slash."""
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (`commonpath` would spoil URLs.)
    return shared[: shared.rfind("/") + 1]


def without_shared_folder(paths: Sequence[str]) -> list[str]:
    size = len(shared_folder(paths))
    return [path[size:] for path in paths]
