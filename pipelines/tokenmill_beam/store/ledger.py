"""ledger.json.gz: what a finished output remembers of its making, so that it can be checked and repaired."""

from dataclasses import replace

from pydantic import Field, InstanceOf, ValidationError

from tokenmill_beam.settings.paths import MANIFEST
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.planning.changes import KnownFile
from tokenmill_beam.store.counters import StoredCounters
from tokenmill_beam.store.files import Model, StoredFile
from tokenmill_beam.store.long_lists import LongList, gzipped_lists, read_lists
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.memory import Remembered
from tokenmill_beam.store.output import LEDGER, Folder
from tokenmill_beam.store.rejections import Rejection
from tokenmill_beam.store.removals import Removals


class Ledger(Model):
    files: InstanceOf[LongList[KnownFile]] = Field(LongList(KnownFile), exclude=True)
    reads: InstanceOf[LongList[RangeRead]] = Field(LongList(RangeRead), exclude=True)
    """What the tasks read, in their order."""
    manifest: Manifest
    """A second copy, without the ledger's own entry."""
    shard_size: int | None
    """The shard size before anything was appended."""
    next_task: int
    """The first number that no task or bucket has had. A shard is named after one of those, and its part."""
    counters: StoredCounters
    """The sum of all checkpoints, without their lists."""
    first_rejections: list[Rejection] = Field(default_factory=list)
    removals: Removals | None = None
    remembered: Remembered | None = None

    def under(self, prefix: str) -> "Ledger":
        """The ledger with the input's files named from a folder further up."""
        if not prefix:
            return self
        appended = [
            one.model_copy(update={"files": [prefix + name for name in one.files]}) for one in self.manifest.appended
        ]
        origins = [one.model_copy(update={"prefix": prefix + one.prefix}) for one in self.manifest.origins]
        renamed = {
            "manifest": self.manifest.model_copy(update={"appended": appended, "origins": origins}),
            "files": LongList.of(KnownFile, (file._replace(name=prefix + file.name) for file in self.files)),
            "reads": LongList.of(RangeRead, (replace(read, file=prefix + read.file) for read in self.reads)),
            "first_rejections": [replace(one, file=prefix + one.file) for one in self.first_rejections],
        }
        return self.model_copy(update=renamed)

    def write_with_manifest(self, folder: Folder, entries: list[StoredFile]) -> Manifest:
        """Write the ledger and then the manifest, which lists it. Both list the files in `entries` too."""
        ledger = self.model_copy(update={"manifest": self.manifest.with_files(entries)})
        head = ledger.model_dump_json(exclude_defaults=True).encode()
        content = gzipped_lists(head, {"files": self.files, "reads": self.reads})
        manifest = ledger.manifest.with_files([StoredFile.of(LEDGER, content)])
        folder.update(LEDGER, content)
        folder.update(MANIFEST, manifest.to_json())
        return manifest


def read_ledger(folder: Folder) -> tuple[Manifest, Ledger] | None:
    """The manifest that goes with the ledger, and the ledger. None if that is missing or fails gzip's checksum."""
    content = folder.read(LEDGER) or b""
    head, pieces = read_lists(content)
    lists: dict[str, object] = {
        "files": LongList(KnownFile, pieces["files"]),
        "reads": LongList(RangeRead, pieces["reads"]),
    }
    try:
        ledger = Ledger.model_validate_json(head).model_copy(update=lists)
    except ValidationError:
        return None
    return ledger.manifest.with_files([StoredFile.of(LEDGER, content)]), ledger
