"""Checking an output against its manifest."""

from collections.abc import Iterable

from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.settings.formats import SHARD_EXTENSIONS
from tokenmill_beam.settings.paths import MANIFEST, WORK
from tokenmill_beam.store.finished import Description, find_changes, read_description
from tokenmill_beam.store.integrity import Fault, Memo
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import TOKENIZER, Output

EDITED = "edited"
_DATA = tuple(f".{extension}" for extension in SHARD_EXTENSIONS)


def verify(output: Output, manifest: Manifest) -> list[Fault]:
    """Find an output's faults by reading every byte.

    People may edit the card, the report and the configs, but not what decides ids.
    """
    # While an overwrite moves its files into place, the manifest lists their staged copies.
    folder = output.root / manifest.prefix.removesuffix("/") if manifest.prefix else output.root
    description = read_description(folder) or Description(manifest.in_place(), None, [])
    listing = folder.listing()
    faults, edited = find_changes(folder, description, listing, is_trusted=lambda file, stamp: False)
    faults += [Fault(path, EDITED) for path in edited if path == f"{TOKENIZER}/{DEFINITION}"]
    if faults:
        Memo(output).forget()  # Whatever it says of these files, the next run must look for itself.
    faults += [Fault(path, "extra") for path in _extras(description.manifest, listing)]
    if not _adds_up(description.manifest):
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
