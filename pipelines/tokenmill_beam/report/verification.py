"""Checking an output against its manifest."""

from typing import NamedTuple

from tokenmill import storage
from tokenmill_beam.store.manifest import MANIFEST, Manifest
from tokenmill_beam.store.output import CARD, REPORT, Output

_DATA = (".parquet", ".arrow", ".bin", ".idx")


class Fault(NamedTuple):
    path: str
    problem: str


def verify(output: Output, manifest: Manifest) -> list[Fault]:
    """Reads every byte. The card and the report are for people, who may edit them, so they only have to be there."""
    sizes = storage.listing(output.url)
    files = [*manifest.shard_files, *manifest.files]
    faults = [
        Fault(path, problem)
        for path, problem in output.faults(files, sizes, read=True)
        if problem == "missing" or path not in (CARD, REPORT)
    ]
    listed, splits = {file.path for file in files}, manifest.by_split()
    for path in sorted(sizes.keys() - listed):
        folder, _, name = path.rpartition("/")
        # `datasets` leaves its caches beside the shards, and never takes them for data.
        if name.endswith(_DATA) and (name.startswith("data-") or (folder in splits and not name.startswith("cache-"))):
            faults.append(Fault(path, "extra"))
    totals = sum(shard.rows for shard in manifest.shards), sum(shard.tokens for shard in manifest.shards)
    if totals != (manifest.rows, manifest.tokens) or len(listed) < len(files):
        faults.append(Fault(MANIFEST, "altered"))
    return faults
