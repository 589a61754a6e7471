"""Table formats, whose Parquet files also hold rows that were deleted or never committed."""

from collections.abc import Iterable

from tokenmill import storage
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.names import format_of

ADVICE = "Only its log tells which rows are current, and its files also hold others. Export it to plain Parquet first"

_MARKERS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}
_ICEBERG = "an Iceberg table"
_LEVELS_ABOVE = 2
_MOST_REMOTE_FOLDERS = 200


def refuse_tables(root: str, names: Iterable[str]) -> None:
    """Refuse Parquet files of a table, given by their paths from a root. Its top may lie below, or a little above."""
    parquet = [name for name in names if format_of(name) == "parquet"]
    if not parquet:
        return
    folders = sorted(_possible_tops(root, parquet), key=len)
    if storage.scheme(root):
        folders = folders[:_MOST_REMOTE_FOLDERS]
    for folder, kind in zip(folders, storage.in_parallel(_kind_of_table, folders, root), strict=True):
        if kind:
            raise JobError("input.path", f"{folder} is {kind}. {ADVICE}")


def table_marked_by(name: str) -> str | None:
    """The kind of table whose log a file belongs to."""
    folders = name.split("/")[:-1]
    if folders[-1:] == ["metadata"] and name.endswith(".metadata.json"):
        return _ICEBERG
    return next((_MARKERS[folder] for folder in folders if folder in _MARKERS), None)


def _possible_tops(root: str, names: Iterable[str]) -> set[str]:
    """The folders that may be a table's top. A partition's folder, such as `lang=en`, is never one."""
    folders = {root}
    for parts in {tuple(name.split("/")[:-1]) for name in names}:
        folders.update("/".join((root, *parts[:depth])) for depth in range(1, len(parts) + 1))
    # A dataset on the Hub has nothing above it.
    above = root
    levels = 0 if storage.scheme(root) == "hf" else _LEVELS_ABOVE
    while levels and "/" in above.rpartition("://")[2]:
        above, _, name = above.rpartition("/")
        folders.add(above)
        if "=" not in name:
            levels -= 1
    return {folder for folder in folders if folder and "=" not in folder.rpartition("/")[2]}


def _kind_of_table(folder: str) -> str | None:
    try:
        for marker, kind in _MARKERS.items():
            if storage.is_folder(f"{folder}/{marker}"):
                return kind
        is_like_iceberg = storage.is_folder(f"{folder}/metadata") and storage.is_folder(f"{folder}/data")
        if is_like_iceberg and any(name.endswith(".metadata.json") for name in storage.listing(f"{folder}/metadata")):
            return _ICEBERG
    except OSError as error:
        # A job may have no right to look above its input. gcsfs says so in words only.
        if not isinstance(error, PermissionError) and not str(error).startswith("Forbidden"):
            raise
    return None
