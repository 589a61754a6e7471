"""Which of the files in a folder, or of those that match a glob, are read, and in which format."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill.wording import some_of
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.finding.names import (
    ARCHIVE,
    EXTENSIONS,
    family,
    format_of,
    is_beside_data,
    is_never_data,
    suffixes,
)

Formats = dict[str, str]
"""For each file that is read, by its path from the folder."""

_MOST_BYTES_BESIDE_DATA = 100_000
_FIRST_LINE_BYTES = 1 << 20


def in_folder(url: str, found: Mapping[str, Stamp], chosen: str | None) -> Formats:
    candidates = {name: stamp for name, stamp in found.items() if stamp.size and not is_never_data(name)}
    formats = {name: format_of(name) for name in candidates}
    if chosen is None:
        picked = _by_extension(url, formats)
    elif chosen in formats.values():
        picked = _of_format(url, formats, chosen)
    else:
        return dict.fromkeys(candidates, chosen)
    others = [name for name, format_ in formats.items() if name not in picked and format_ in (None, ARCHIVE)]
    _refuse_possible_data(url, candidates, picked, others)
    return picked


def among_matches(url: str, found: Mapping[str, Stamp], chosen: str | None) -> Formats:
    candidates = {
        name: stamp for name, stamp in found.items() if stamp.size and not is_never_data(name, was_asked_for=True)
    }
    if chosen:
        return dict.fromkeys(candidates, chosen)
    picked = {name: format_ for name in candidates if (format_ := format_of(name))}
    _refuse_possible_data(url, candidates, picked, [name for name in candidates if name not in picked])
    return picked


def refuse_twins(url: str, picked: Formats) -> None:
    """The same records in two forms, as when a file was unpacked or converted beside itself."""
    folders = {str(parent) for name in picked for parent in PurePosixPath(name).parents} if _any_archive(picked) else ()
    by_stem: dict[tuple[str, str | None], str] = {}
    for name in sorted(picked):
        found = suffixes(name)
        # Where a job reads every file as text, a.txt and a.json are two documents.
        twin = by_stem.setdefault((found.stem, found.format if picked[name] == "text" else None), name)
        if found.is_archive and found.stem in folders:
            twin = f"{found.stem}/"
        if twin != name:
            raise JobError(
                "input.path",
                f"{url} holds both {twin} and {name}, so their records may be read twice. "
                "Remove one, or give a glob that takes one. To read both, list them",
            )


def _any_archive(picked: Formats) -> bool:
    return any(suffixes(name).is_archive for name in picked)


def _by_extension(url: str, formats: Mapping[str, str | None]) -> Formats:
    picked = {name: format_ for name, format_ in formats.items() if format_ and format_ != ARCHIVE}
    if len(set(map(family, picked.values()))) > 1:
        counts = ", ".join(f"{name} ({count:,})" for name, count in sorted(Counter(picked.values()).items()))
        raise JobError(
            "input.format", f"is needed to pick one of the formats in {url}: {counts}. To read all, give {url}/**/*"
        )
    # Beside other data, an archive may be where that came from.
    return picked or {name: ARCHIVE for name, format_ in formats.items() if format_ == ARCHIVE}


def _of_format(url: str, formats: Mapping[str, str | None], chosen: str) -> Formats:
    picked = {}
    for name, format_ in formats.items():
        is_kin = format_ is not None and family(format_) == family(chosen)
        if format_ and (format_ == chosen or (is_kin and _is_like_lines(f"{url}/{name}"))):
            picked[name] = format_
    return picked


def _is_like_lines(url: str) -> bool:
    """As against a small description of the data, which is one value and never compressed."""
    found = suffixes(url)
    if found.format == "jsonl" or found.is_compressed or found.is_archive:
        return True
    with storage.open_file(url) as file:
        opening = file.read(_FIRST_LINE_BYTES)
    try:
        json.loads(opening)
    except ValueError:
        return True
    return False


def _refuse_possible_data(url: str, found: Mapping[str, Stamp], picked: Formats, others: list[str]) -> None:
    doubtful = [name for name in others if not is_beside_data(name)]
    size_read = sum(found[name].size for name in picked)
    size_left = sum(found[name].size for name in others)
    if not picked or size_left > max(size_read, _MOST_BYTES_BESIDE_DATA):
        doubtful = others
    if not doubtful:
        return
    known = ", ".join(f".{extension}" for extension in EXTENSIONS)
    if not picked:
        raise JobError(
            "input.format",
            f"is needed, as the names in {url} don't tell it: {some_of(sorted(doubtful))}. "
            f"For extensions other than {known}, set input.format",
        )
    example = min(picked)
    ending = example.removeprefix(suffixes(example).stem)
    raise JobError(
        "input.path",
        f"{url} also holds {some_of(sorted(doubtful))}, which may be data and would not be read. "
        f"To read that too, give {url}/**/* and set input.format. To leave it out, give {url}/**/*{ending}",
    )
