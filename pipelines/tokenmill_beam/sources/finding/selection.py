"""Which of the files in a folder, or of those that match a glob, are read, and in which format."""

import json
from collections import Counter
from collections.abc import Mapping

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill.wording import some_of
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding import rules
from tokenmill_beam.sources.finding.advice import as_yaml, paths_for
from tokenmill_beam.sources.finding.names import EXTENSIONS, family, format_of, is_never_data, suffixes
from tokenmill_beam.sources.finding.rules import Formats, Sizes

_FIRST_LINE_BYTES = 1 << 20


def in_folder(url: str, found: Mapping[str, Stamp], chosen: str | None) -> Formats:
    sizes = _candidates(found)
    picked = rules.pick(sizes, chosen, lambda name: _is_like_lines(f"{url}/{name}"))
    _refuse_several_formats(url, picked)
    is_a_site = set(picked.values()) == {"html"}
    if is_a_site:
        picked |= {name: "html" for name in _candidates(found, "*.html") if format_of(name) == "html"}
    if not (is_a_site and chosen):
        _refuse_possible_data(url, sizes, picked)
    return picked


def among_matches(url: str, found: Mapping[str, Stamp], chosen: str | None, pattern: str) -> Formats:
    sizes = _candidates(found, pattern.rpartition("/")[2])
    picked = {name: format_ for name in sizes if (format_ := chosen or format_of(name))}
    _refuse_possible_data(url, sizes, picked)
    return picked


def refuse_twins(url: str, picked: Formats) -> None:
    if twins := rules.twins(picked):
        raise JobError(
            "input.path",
            f"{url} holds both {' and '.join(twins)}, so their records may be read twice. "
            "Remove one, or give a glob that takes one. To read both, list them",
        )


def _candidates(found: Mapping[str, Stamp], pattern: str = "") -> Sizes:
    filled = {name: stamp.size for name, stamp in found.items() if stamp.size}
    return {name: size for name, size in filled.items() if not is_never_data(name, pattern)}


def _refuse_several_formats(url: str, picked: Formats) -> None:
    if len(set(map(family, picked.values()))) < 2:
        return
    counts = ", ".join(f"{name} ({count:,})" for name, count in sorted(Counter(picked.values()).items()))
    if twins := rules.twins(picked):
        advice = f"{' and '.join(twins)} seem to hold the same records"
    else:
        advice = f"If none is a copy of another, {url}/**/* reads all"
    raise JobError("input.format", f"is needed to pick one of the formats in {url}: {counts}. {advice}")


def _is_like_lines(url: str) -> bool:
    """Whether a JSON file may hold records. A small description of the data is one value, and never compressed."""
    found = suffixes(url)
    if found.format == "jsonl" or found.is_compressed:
        return True
    with storage.open_file(url) as file:
        opening = file.read(_FIRST_LINE_BYTES)
    try:
        json.loads(opening)
    except ValueError:
        return True
    return False


def _refuse_possible_data(url: str, sizes: Sizes, picked: Formats) -> None:
    doubtful = rules.possible_data(sizes, picked)
    if not doubtful:
        return
    if not picked:
        known = ", ".join(f".{extension}" for extension in EXTENSIONS)
        raise JobError(
            "input.format",
            f"is needed, as the names in {url} don't tell it: {some_of(doubtful)}. "
            f"For extensions other than {known}, set input.format",
        )
    # The paths that are advised would list any twins, which is how a job asks for both.
    refuse_twins(url, picked | {name: format_ for name in doubtful if (format_ := format_of(name))})
    raise JobError(
        "input.path",
        f"{url} also holds {some_of(doubtful)}, which may be data and would not be read. "
        f"To read that too, set input.format, and:\n  path: {as_yaml(paths_for(url, [*picked, *doubtful]))}\n"
        f"To leave it out:\n  path: {as_yaml(paths_for(url, picked))}",
    )
