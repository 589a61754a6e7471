"""The two files that describe a finished output. Either makes up for the other, and checks it."""

import datetime
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.storage import Stamp
from tokenmill.tokenizer_files import JINJA
from tokenmill_beam.settings.paths import MANIFEST, STATE, WORK
from tokenmill_beam.store.files import StoredFile
from tokenmill_beam.store.integrity import MISSING, Fault, Trust, find_faults
from tokenmill_beam.store.ledger import Ledger, read_ledger
from tokenmill_beam.store.manifest import Manifest, NewerFormat, read_manifest
from tokenmill_beam.store.output import LEDGER, REPORT, UNFINISHED_CARD, Folder, Output, is_editable


class Description(NamedTuple):
    manifest: Manifest
    """The manifest as it should be."""
    ledger: Ledger | None
    faults: list[Fault]
    """The faults that show in these two files."""


def finished_manifest(output: Output) -> Manifest:
    """The manifest of an output that is to be looked at, or an error that says what the folder is instead."""
    if manifest := read_manifest(output.url):
        return manifest
    if output.root.read(STATE) is not None:
        raise DataError(f"{output.url} is unfinished. Run its job again to finish it.")
    if output.root.read(LEDGER) is not None:
        raise DataError(f"{output.url} has lost its {MANIFEST}. Run its job again to repair it.")
    raise DataError(f"{output.url} holds no {MANIFEST}, so it is not a finished Tokenmill output.")


def read_description(folder: Folder) -> Description | None:
    """Read a finished output's manifest and ledger. An unusable manifest that nothing replaces is a `DataError`."""
    stored = read_ledger(folder)
    try:
        found = read_manifest(folder.url)
    except DataError as error:
        if stored is None or isinstance(error, NewerFormat):
            raise
        return Description(*stored, [Fault(MANIFEST, "altered")])
    if found is None:
        return stored and Description(*stored, [Fault(MANIFEST, MISSING)])
    manifest = found.in_place()
    # A switch that has lost its state may not have come to the report, which would then pass for an edited one.
    faults = [Fault(MANIFEST, "altered"), Fault(REPORT, "altered")] if found.prefix else []
    if stored and _belong_together(manifest, stored[0]):
        copy, ledger = stored
        if _agree(manifest, copy):
            return Description(manifest, ledger, faults)
        return Description(copy, ledger, [Fault(MANIFEST, "altered")])
    if manifest.format_version > 1:
        faults.append(Fault(LEDGER, MISSING if folder.read(LEDGER) is None else "altered"))
    return Description(manifest, None, faults)


class FileChanges(NamedTuple):
    damage: list[Fault]
    edited: list[str]
    """The files that are the user's now."""


def find_changes(
    folder: Folder, description: Description, listing: Mapping[str, Stamp], is_trusted: Trust[StoredFile]
) -> FileChanges:
    files = (file for file in description.manifest.all_files if file.path != LEDGER)
    faults = find_faults(folder.url, files, listing, is_trusted)
    edited = [fault.path for fault in faults if is_editable(fault.path) and was_edited(folder, fault.path)]
    return FileChanges([fault for fault in faults if fault.path not in edited] + description.faults, edited)


def was_edited(folder: Folder, name: str) -> bool:
    """Whether a file that is not as it was written may have been changed by a person, rather than by a mishap."""
    content = folder.read(name)
    if not content or b"\0" in content or content == UNFINISHED_CARD or f"{WORK}/".encode() in content:
        return False
    try:
        if name.endswith(".json"):
            json.loads(content)
        elif name.endswith(JINJA):
            from tokenmill.chat.rendering.template import ChatTemplate  # Few runs need it.

            ChatTemplate(content.decode(), {}, datetime.date.today(), has_tools=False)
    except ValueError:
        return False
    return True


def _belong_together(manifest: Manifest, copy: Manifest) -> bool:
    """Whether a ledger is this output's. One from another has neither the listed hash nor the same shards."""
    return copy.files[-1] in manifest.files or copy.shards == manifest.shards


def _agree(manifest: Manifest, copy: Manifest) -> bool:
    """Whether a manifest matches its copy. It may lack keys of the job, as older ones do, which stand for defaults."""
    shared: dict[str, dict[str, Any]] = {}
    for section, settings in copy.job.items():
        shared[section] = {key: value for key, value in settings.items() if key in manifest.job.get(section, {})}
    return manifest == copy.model_copy(update={"job": shared, "versions": manifest.versions})
