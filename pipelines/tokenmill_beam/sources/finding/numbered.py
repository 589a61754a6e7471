"""Shards whose names tell how many there are, such as `train-00001-of-00003.parquet`."""

from collections import defaultdict
from collections.abc import Mapping

from tokenmill.storage import Stamp
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.advice import as_yaml, paths_for
from tokenmill_beam.sources.finding.names import SHARD_NUMBER, format_of, is_never_data
from tokenmill_beam.sources.finding.rules import Formats


def refuse_gaps(url: str, found: Mapping[str, Stamp], picked: Formats) -> None:
    """Refuse a folder with an empty or missing shard, which is most often a download that broke off."""
    if fault := gap_in({name: stamp.size for name, stamp in found.items()}, picked):
        raise JobError(
            "input.path",
            f"{url}/{fault}. Fetch it. Or to read a subset on purpose, give a pattern or a list:\n"
            f"  path: {as_yaml(paths_for(url, picked))}",
        )


def gap_in(sizes: Mapping[str, int], picked: Formats, may_be_a_range: bool = False) -> str | None:
    """A phrase for the first shard that is empty or missing. In a range, that is only one between two others."""
    return _empty_shard(sizes, picked) or _missing_shard(picked, may_be_a_range)


def _empty_shard(sizes: Mapping[str, int], picked: Formats) -> str | None:
    formats = set(map(format_of, picked))
    empty = [name for name, size in sizes.items() if not size and not is_never_data(name)]
    shards = [name for name in empty if SHARD_NUMBER.search(name) and format_of(name) in formats]
    return f"{min(shards)} is empty" if shards else None


def _missing_shard(picked: Formats, may_be_a_range: bool) -> str | None:
    series: dict[tuple[str, str], set[int]] = defaultdict(set)
    for name in sorted(picked):
        if found := SHARD_NUMBER.search(name):
            series[name[: found.start("number")], found["count"]].add(int(found["number"]))
    for (start, count), numbers in series.items():
        first = 1 if int(count) in numbers else 0
        wanted = range(min(numbers), max(numbers)) if may_be_a_range else range(first, first + int(count))
        missing = next((number for number in wanted if number not in numbers), None)
        if missing is not None:
            return f"{start}{missing:0{len(count)}}-of-{count} is missing"
    return None
