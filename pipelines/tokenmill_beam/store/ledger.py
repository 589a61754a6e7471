"""ledger.json.gz: what a finished output remembers of its making, so that it can be checked and repaired."""

import gzip
import zlib

from pydantic import ValidationError

from tokenmill_beam.sources.changes import KnownFile
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.store.manifest import MANIFEST, Manifest, Model, StoredFile
from tokenmill_beam.store.output import LEDGER, Folder
from tokenmill_beam.store.removals import Removals


class Ledger(Model):
    manifest: Manifest
    """A second copy, without the ledger's own entry."""
    shard_size: int | None
    files: list[KnownFile]
    tasks: list[list[RangeRead]]
    """What each task read. A shard is named after its task and its part, or after its bucket in a shuffle."""
    tally: Tally
    """The sum of all receipts, with only the first rejected records."""
    removals: Removals | None = None

    @property
    def reads(self) -> list[RangeRead]:
        return [read for task in self.tasks for read in task]

    def write_with_manifest(self, folder: Folder) -> Manifest:
        """The manifest goes last, and lists the ledger."""
        content = gzip.compress(self.model_dump_json(exclude_defaults=True).encode(), compresslevel=6, mtime=0)
        manifest = self.manifest.with_files([StoredFile.of(LEDGER, content)])
        for name, wanted in ((LEDGER, content), (MANIFEST, manifest.to_json())):
            if folder.read(name) != wanted:
                folder.write(name, wanted)
        return manifest


def read_ledger(folder: Folder) -> tuple[Ledger, Manifest] | None:
    """The ledger, and the manifest that goes with it. None if it is missing or fails gzip's checksum."""
    content = folder.read(LEDGER) or b""
    try:
        ledger = Ledger.model_validate_json(gzip.decompress(content))
    except (OSError, EOFError, zlib.error, ValidationError):
        return None
    return ledger, ledger.manifest.with_files([StoredFile.of(LEDGER, content)])
