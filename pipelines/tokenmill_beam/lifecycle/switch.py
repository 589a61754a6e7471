"""Putting a whole staged output in the place of an earlier one, so that at every moment one of the two loads.

The new shards have the names of the old, and no disk or bucket can swap many files at once. So the manifest and the
card first send readers to the staged shards. Then the shards are copied into place, and the two follow them there.
An append needs no such detour, as its shards have new names.
"""

import contextlib
from collections.abc import Mapping

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill_beam.lifecycle.decision import in_the_way
from tokenmill_beam.lifecycle.state import Switch, check_attempt
from tokenmill_beam.settings.paths import MANIFEST, STATE, WORK
from tokenmill_beam.store.finished import read_description, was_edited
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import Folder, Output, is_editable, is_reserved


def commit(output: Output, manifest: Manifest, interim: Mapping[str, bytes]) -> Switch:
    """Record the switch. From then on any run finishes it, whatever its job."""
    earlier = _earlier_files(output)
    paths = [file.path for file in manifest.all_files]
    listing = output.root.listing()
    strangers = [path for path in paths if path in listing and path not in earlier]
    for path in filter(is_editable, earlier):
        is_altered = path in listing and storage.sha256(f"{output.url}/{path}") != earlier[path]
        if is_altered and was_edited(output.root, path):
            strangers.append(path)
    if strangers:
        raise SettingError(f"{output.url} {in_the_way(strangers)} The new output is kept for the next run.")

    state = check_attempt(output)
    pointers = {MANIFEST: manifest.under(output.prefix).to_json(), **interim}
    if not state.is_append:
        for name, content in pointers.items():
            (output.work / "interim").write(name, content)
    staged = output.target.listing()
    switch = Switch(
        pointers=list(pointers),
        data=[path for path in paths if path in staged and path not in pointers],
        stale=sorted(filter(is_reserved, earlier.keys() - set(paths))),
    )
    state.model_copy(update={"switch": switch}).save(output)
    return switch


def carry_out(output: Output, switch: Switch) -> None:
    """Move the staged files into place.

    Every step can be done twice, so after a kill it all begins again. A staged file that is lost is for a repair.
    """
    root = output.root

    def copy(folder: Folder, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            root.copy_from(folder, name)

    for name in switch.pointers:
        copy(output.work / "interim", name)
    storage.remove(root.url, switch.stale)
    storage.in_parallel(lambda name: copy(output.target, name), switch.data, root.url)
    for name in reversed(switch.pointers):
        copy(output.target, name)
    clear_work(output)


def clear_work(output: Output) -> None:
    """Remove the work folder and the spools. The state goes first, so that it never speaks of files that are gone."""
    storage.remove(output.url, [STATE])
    storage.remove_all(output.spools.url)
    storage.remove_all(f"{output.url}/{WORK}")


def _earlier_files(output: Output) -> dict[str, str]:
    """The hash of each file of the output that is being replaced."""
    try:
        description = read_description(output.root)
    except DataError:
        return {}
    return {file.path: file.sha256 for file in description.manifest.all_files} if description else {}
