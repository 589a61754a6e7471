"""Which files are data, going by their names and sizes. Folders and archives share these rules."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from tokenmill_beam.sources.finding import names

Sizes = Mapping[str, int]
"""The sizes of the files that may be data, by their paths from the folder or within the archive."""
Formats = dict[str, str]
"""The format of each file that is read."""

MOST_BYTES_BESIDE_DATA = 100_000


def pick(sizes: Sizes, chosen: str | None, is_like_lines: Callable[[str], bool] = lambda name: True) -> Formats:
    """Choose the files to read. `is_like_lines` tells a .json file of records from a description of the data."""
    formats = {name: format_ for name in sizes if (format_ := names.format_of(name))}
    others = {format_ for name, format_ in formats.items() if not names.is_titled_as_a_note(name)}
    if others and "text" not in (*others, chosen):
        formats = {name: format_ for name, format_ in formats.items() if format_ != "text"}
    if chosen is None:
        # Beside other data, an archive may be where that came from.
        return {name: format_ for name, format_ in formats.items() if format_ != names.ARCHIVE} or formats
    if chosen not in formats.values():
        return dict.fromkeys([name for name in sizes if not names.is_beside_data(name)] or sizes, chosen)
    kin = {name: format_ for name, format_ in formats.items() if names.family(format_) == names.family(chosen)}
    return {name: format_ for name, format_ in kin.items() if format_ == chosen or is_like_lines(name)}


def possible_data(sizes: Sizes, picked: Formats) -> list[str]:
    """The files that are not read, though nothing says that they are no data, or data in another format."""
    others = sorted(name for name in sizes if name not in picked and names.format_of(name) in (None, names.ARCHIVE))
    if set(picked.values()) == {"html"}:
        others = [name for name in others if not names.is_part_of_a_site(name)]
    size_read = sum(sizes[name] for name in picked)
    size_left = sum(sizes[name] for name in others)
    if not picked or size_left > max(size_read, MOST_BYTES_BESIDE_DATA):
        return others
    return [name for name in others if not names.is_beside_data(name)]


def twins(picked: Formats) -> tuple[str, str] | None:
    """Two files with the same records in two forms, as when a file was unpacked or converted beside itself."""
    return _of_one_stem(picked) or _unpacked(picked) or _sharded(picked)


def _of_one_stem(picked: Formats) -> tuple[str, str] | None:
    by_stem: dict[tuple[str, str | None], str] = {}
    for name in sorted(picked):
        found = names.suffixes(name)
        # Where a job reads every file as text, a.txt and a.json are two documents.
        twin = by_stem.setdefault((found.stem, found.format if picked[name] == "text" else None), name)
        if twin != name:
            return twin, name
    return None


def _unpacked(picked: Formats) -> tuple[str, str] | None:
    archives = {found.stem: name for name in sorted(picked) if (found := names.suffixes(name)).is_archive}
    folders = {str(parent) for name in picked for parent in PurePosixPath(name).parents} if archives else ()
    return next(((f"{stem}/", name) for stem, name in archives.items() if stem in folders), None)


def _sharded(picked: Formats) -> tuple[str, str] | None:
    """A whole file and a shard of the same name, such as train.jsonl and data/train-00000-of-00001.parquet."""
    if len(set(picked.values())) == 1:
        return None
    stems = {name: names.suffixes(name).stem.rpartition("/")[2] for name in sorted(picked)}
    whole = {stem: name for name, stem in stems.items() if names.without_shard_number(stem) == stem}
    for name, stem in stems.items():
        twin = whole.get(names.without_shard_number(stem))
        if twin and stem not in whole and names.family(picked[twin]) != names.family(picked[name]):
            return twin, name
    return None
