"""Checking an output against its manifest."""

from collections.abc import Iterable

from tokenmill_beam.job.formats import SHARD_FORMATS
from tokenmill_beam.store.integrity import MISSING, Fault, Memo, find_faults
from tokenmill_beam.store.manifest import MANIFEST, Manifest
from tokenmill_beam.store.output import FOR_PEOPLE, WORK, Output

_DATA = tuple(f".{extension}" for format_ in SHARD_FORMATS.values() for extension in format_.extensions)


def verify(output: Output, manifest: Manifest) -> list[Fault]:
    """Reads every byte. The card and the report are for people, who may edit them, so they only have to be there."""
    listing = output.root.listing()
    faults = [
        fault
        for fault in find_faults(output.url, manifest.all_files, listing)
        if fault.problem == MISSING or fault.path not in FOR_PEOPLE
    ]
    if faults:
        Memo(output).forget()  # Whatever it says of these files, the next run must look for itself.
    # While an overwrite moves its files into place, the manifest lists their staged copies.
    if not manifest.prefix:
        faults += [Fault(path, "extra") for path in _extras(manifest, listing)]
    if not _adds_up(manifest):
        faults.append(Fault(MANIFEST, "altered"))
    return faults


def _extras(manifest: Manifest, paths: Iterable[str]) -> list[str]:
    """Files that a reader could take for shards."""
    listed = {file.path for file in manifest.all_files}
    splits = manifest.by_split()
    extras = []
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        if path in listed or path.startswith(f"{WORK}/") or not name.endswith(_DATA):
            continue
        # `datasets` leaves its caches beside the shards, and never takes them for data.
        if name.startswith("data-") or (folder in splits and not name.startswith("cache-")):
            extras.append(path)
    return extras


def _adds_up(manifest: Manifest) -> bool:
    files = manifest.all_files
    return (
        manifest.rows == sum(shard.rows for shard in manifest.shards)
        and manifest.tokens == sum(shard.tokens for shard in manifest.shards)
        and len({file.path for file in files}) == len(files)
    )
