"""Checkpoints: a worker's record that a part is finished. They are what a rerun resumes from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from pydantic import Field, ValidationError

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import digest_of
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import HISTOGRAMS, Counters, StoredCounters
from tokenmill_beam.store.files import Model, Origins, Shard, StoredFile, Temporary
from tokenmill_beam.store.integrity import Fault, find_faults
from tokenmill_beam.store.output import Folder, Output

CHECKPOINT_NAME = re.compile(r"(?P<stage>[\w.-]+)/\d+-\d+\.json")
"""The path of a checkpoint in an attempt's folder."""
_READ_AT_ONCE = 256
_NOTHING: Any = Counter()


class Checkpoint(Model):
    part: PartId
    counters: StoredCounters
    shards: tuple[Shard, ...] = ()
    origins: Origins | None = None
    temporaries: tuple[Temporary | StoredFile, ...] = ()
    """What a stage before the last wrote for the part."""
    source: int = 0
    split: str = TRAIN
    """The split that the input gives the part."""
    stage: str = ""
    input_digest: int = 0
    versions: dict[str, str] = Field(default_factory=dict)
    """The versions of its files, just after they were written."""

    @property
    def files(self) -> list[Temporary | StoredFile]:
        of_shards = (file for shard in self.shards for file in shard.files)
        return [*self.temporaries, *of_shards, *filter(None, [self.origins])]

    def has_file(self, name: str) -> bool:
        return any(file.path == name for file in self.temporaries)

    def brief(self) -> "Checkpoint":
        """A copy without what grows with the part's files, ids or bad records, so that a launcher can hold all."""
        reads = self.counters.reads if len(self.counters.reads) == 1 else []
        empty: dict[str, Any] = dict.fromkeys(HISTOGRAMS, _NOTHING) | {"names": self.counters.names or _NOTHING}
        counters = replace(self.counters, reads=reads, rejections=[], **empty)
        return self.model_copy(update={"counters": counters})


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one stage, a small file each."""

    folder: Folder
    products: Folder
    """Where the files lie that the checkpoints name."""

    @classmethod
    def of(cls, output: Output, stage: str, *, on_this_machine: bool = False) -> "CheckpointStore":
        if on_this_machine and storage.scheme(output.url):
            return cls(output.work / stage, output.spools / output.attempt)
        if "." in stage:
            return cls(output.work / stage, output.temporaries / stage.rpartition(".")[0])
        return cls(output.work / stage, output.target if stage == "shards" else output.temporaries)

    @property
    def stage(self) -> str:
        return self.folder.url.rpartition("/")[2]

    def write(self, checkpoint: Checkpoint) -> Checkpoint:
        stamps = {file.path: storage.stamp(f"{self.products.url}/{file.path}") for file in checkpoint.files}
        versions = {path: stamp.version for path, stamp in stamps.items() if stamp}
        digest = digest_of(checkpoint.counters.reads)
        checkpoint = checkpoint.model_copy(update={"versions": versions, "stage": self.stage, "input_digest": digest})
        self.folder.write(_file_name(checkpoint), checkpoint.model_dump_json(exclude_defaults=True).encode())
        return checkpoint.brief()

    def with_files(self, part: PartId, counters: Counters, files: Mapping[str, bytes | memoryview]) -> Checkpoint:
        """Store a part's files. The checkpoint that names them is yet to be written."""
        stored = tuple(self.products.store_temporary(name, content) for name, content in files.items())
        return Checkpoint(part=part, counters=counters, temporaries=stored)

    def fetch(self, part: PartId) -> Checkpoint:
        """The checkpoint of a finished part, in full."""
        return Checkpoint.model_validate_json(self.folder.fetch(f"{part.name}.json"))

    def names(self) -> list[str]:
        return list(self.folder.listing())

    def read(self, names: Iterable[str] | None = None) -> list[Checkpoint]:
        """Read brief checkpoints, in the order of their parts. One that a power cut damaged counts as not written."""
        found = _read_each((self.folder, name) for name in (self.names() if names is None else names))
        briefs = (checkpoint.brief() for checkpoint in found if checkpoint)
        return sorted(briefs, key=lambda checkpoint: checkpoint.part)

    def find(self, part: PartId) -> Checkpoint | None:
        """A part's checkpoint, in full, if it has one."""
        return _parsed(self.folder.read(f"{part.name}.json"))

    def prune(self, *, may_reject: Sequence[bool]) -> None:
        """Remove the checkpoints of an earlier run that no longer stand.

        Those are the ones with a damaged file, or with a skipped record of a source that may not reject any.
        """
        checkpoints = self.read()
        # A bucket keeps an object whole. A disk may not have, after a power cut.
        faults = self.faults(checkpoints, trusts_versions=bool(storage.scheme(self.products.url)))
        damaged = {fault.path for fault in faults}

        def stands(checkpoint: Checkpoint) -> bool:
            is_whole = damaged.isdisjoint(file.path for file in checkpoint.files)
            return is_whole and (not checkpoint.counters.rejected or may_reject[checkpoint.source])

        if fallen := [_file_name(checkpoint) for checkpoint in checkpoints if not stands(checkpoint)]:
            storage.remove(self.folder.url, fallen)

    def faults(self, checkpoints: Sequence[Checkpoint], *, trusts_versions: bool) -> list[Fault]:
        """The faults of some checkpoints' files. With `trusts_versions`, only a file written to since then is read."""
        files = [file for checkpoint in checkpoints for file in checkpoint.files]
        versions = {
            path: version for checkpoint in checkpoints for path, version in checkpoint.versions.items() if version
        }

        def is_trusted(file: Temporary | StoredFile, stamp: storage.Stamp) -> bool:
            return trusts_versions and versions.get(file.path) == stamp.version

        return find_faults(self.products.url, files, self.products.listing(), is_trusted) if files else []


def read_in_full(output: Output, checkpoints: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
    """Some brief checkpoints, read again, a few at a time."""
    for checkpoint in _read_each((output.work / one.stage, _file_name(one)) for one in checkpoints):
        if checkpoint is None:
            raise DataError(f"a checkpoint in {output.work.url} was lost during the run. Run again.")
        yield checkpoint


def _read_each(places: Iterator[tuple[Folder, str]]) -> Iterator[Checkpoint | None]:
    while some := list(islice(places, _READ_AT_ONCE)):
        yield from map(_parsed, storage.fetch_each(lambda place: place[0].read(place[1]), some, some[0][0].url))


def _parsed(content: bytes | None) -> Checkpoint | None:
    try:
        return Checkpoint.model_validate_json(content or b"")
    except ValidationError:
        return None


def _file_name(checkpoint: Checkpoint) -> str:
    return f"{checkpoint.part.name}.json"
