"""How a corpus differs from the one that an earlier run read."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from tokenmill import storage
from tokenmill.commits import as_given
from tokenmill.storage import Stamp
from tokenmill.wording import some_of
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import RangeRead, still_holds
from tokenmill_beam.sources.finding.files import InputFile, without_shared_folder

_MOST_PREFIXES = 8


class InputChanges(NamedTuple):
    """How some files differ from those of an earlier run. It is false if they are the same."""

    new: Sequence[str] = ()
    """The names of the files that have come since."""
    others: Sequence[str] = ()
    """A phrase for each file that is gone or has changed."""

    def __bool__(self) -> bool:
        return bool(self.new or self.others)

    def __str__(self) -> str:
        return some_of(sorted([*self.others, *(f"{name} is new" for name in self.new)]))


class KnownFile(NamedTuple):
    """An input file as an earlier run found it."""

    name: str
    format: str
    stamp: Stamp
    split: str = TRAIN
    partition: tuple[str | None, ...] = ()
    source: int = 0

    @classmethod
    def of(cls, file: InputFile) -> "KnownFile":
        return cls(file.name, file.format, file.stamp, file.split, file.partition, file.source)

    @classmethod
    def portable(cls, file: InputFile) -> "KnownFile":
        """The file without its times if it is local, as they would make two outputs of the same content differ."""
        return cls.of(file if storage.scheme(file.url) else file._replace(stamp=Stamp(file.size, "")))


def changed_files(
    known: Iterable[KnownFile],
    reads: Iterable[RangeRead],
    files: Sequence[InputFile],
    *,
    was_read: Callable[[InputFile], bool] = lambda file: False,
    was_checked: Callable[[InputFile], bool] = lambda file: False,
) -> InputChanges:
    """The files that are new, gone or changed. Only files whose stamp is another are read.

    `was_read` tells the files on which the earlier work rests even if there is no read of them.
    """
    now = {file.name: file for file in files}

    changes = {}
    doubtful: dict[str, InputFile] = {}
    for earlier in known:
        file = now.pop(earlier.name, None)
        if file is None:
            changes[earlier.name] = "is gone"
        elif file.split != earlier.split:
            changes[file.name] = f"was in {earlier.split}"
        elif file.source != earlier.source:
            changes[file.name] = "was in another source"
        elif (file.size, file.format, file.partition) != (earlier.stamp.size, earlier.format, earlier.partition):
            changes[file.name] = "changed"
        elif not (file.stamp == earlier.stamp and file.stamp.version) and not was_checked(file):
            doubtful[file.name] = file

    ranges: dict[tuple[str, int], list[RangeRead]] = defaultdict(list)
    for read in reads if doubtful else ():
        if read.file in doubtful:
            ranges[read.file, read.start].append(read)
    unread = doubtful.keys() - {name for name, _ in ranges}
    changes |= {name: "may have changed" for name in unread if was_read(doubtful[name])}
    holds = storage.in_parallel(lambda key: still_holds(doubtful[key[0]].url, ranges[key]), ranges, files[0].url)
    changes |= {name: "changed" for (name, _), is_same in zip(ranges, holds, strict=True) if not is_same}
    return InputChanges(sorted(now), [f"{name} {change}" for name, change in sorted(changes.items())])


def named_as_before(known: Iterable[KnownFile], files: Sequence[InputFile]) -> Sequence[InputFile]:
    """The files under their earlier names. Renamed or moved files give the same rows while they keep their order."""
    renamed = []
    for file, earlier in zip_longest(files, known):
        if file is None or earlier is None or file.size != earlier.stamp.size:
            return files
        renamed.append(file if file.name == earlier.name else file._replace(name=earlier.name))
    return renamed


def likely_prefixes(known: Iterable[KnownFile], files: Sequence[InputFile]) -> list[str]:
    """What may have come before the known files' names. Another path can move the root that they start from."""
    sizes = {file.name: file.size for file in files}
    first = next(iter(known)).name
    candidates = [name.removesuffix(first) for name in sizes if name == first or name.endswith(f"/{first}")]
    fitting = (one for one in candidates if all(sizes.get(one + file.name) == file.stamp.size for file in known))
    return list(islice(fitting, _MOST_PREFIXES)) or candidates[:1] or [""]


def content_fingerprint(reads: Iterable[RangeRead]) -> str:
    """A hash of the final reads of a whole corpus."""
    return hashlib.sha256("".join(read.digest for read in reads).encode()).hexdigest()


def stamp_fingerprint(files: Sequence[InputFile]) -> str:
    """A hash of the files' names, sizes and versions. It is all that format version 1 knows of its input."""
    names = without_shared_folder([as_given(file.url) for file in files])
    facts: list[object] = [
        (name, file.size, file.stamp.version, file.format) for name, file in zip(names, files, strict=True)
    ]
    if any(file.split != TRAIN for file in files):
        facts.append(tuple(file.split for file in files))
    if any(file.source for file in files):
        facts.append(tuple(file.source for file in files))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def changes_by_stamps(fingerprint: str | None, files: Sequence[InputFile]) -> InputChanges:
    """The changes since an earlier run of which only the `stamp_fingerprint` is known."""
    return InputChanges(others=[] if fingerprint == stamp_fingerprint(files) else ["their names, sizes or times"])
