"""The splits that a corpus comes in, as the names of its files and folders tell."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tokenmill_beam.settings.paths import TRAIN, is_split_name
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.advice import as_yaml, paths_for
from tokenmill_beam.sources.finding.names import format_of, suffixes, without_shard_number
from tokenmill_beam.sources.finding.split_words import splits_named_in, words_in

Splits = Mapping[str, str | None]
"""What each file's name says, by its path from a root."""

_AS_ON_THE_HUB = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_OR = "_or_"


def split_in(name: str) -> str | None:
    """The split in a file's own name, or else in the nearest folder's. With two, it is such as `test_or_train`."""
    return next(filter(None, map(_split_of_part, reversed(name.split("/")))), None)


def is_clear(split: str | None) -> bool:
    return split is not None and _OR not in split


def splits_of(names: Collection[str]) -> dict[str, str | None]:
    """Each file's split. The Hub's shards carry their split's whole name, such as `train_sft` or `unsupervised`."""
    if all(format_of(name) == "html" for name in names):
        return _of_pages(names)
    shards = {name: found[1] for name in names if (found := _AS_ON_THE_HUB.search(name))}
    prefixes = set(shards.values())
    are_splits = len(prefixes) > 1 and any(map(split_in, prefixes)) and all(map(is_split_name, prefixes))
    if are_splits and len(shards) == len(names):
        return dict(shards)
    by_folder = {name: _outermost_split(name) for name in names}
    if len(set(filter(is_clear, by_folder.values()))) > 1:
        return {name: _within_folder_of(split, name) for name, split in by_folder.items()}
    own = {name: split_in(name) for name in names}
    # A folder that one of its files contradicts is no sure guide to the others.
    contrary = {split for name, split in own.items() if split and by_folder[name] not in (None, split)}
    unsure = [name for name, split in own.items() if contrary and split and _rests_on_one_folder(name)]
    return own | {name: _either([*contrary, own[name] or TRAIN]) for name in unsure}


def _of_pages(names: Collection[str]) -> dict[str, str | None]:
    """A site has pages such as testing.html, so splits are only folders at the top that hold all its pages."""
    tops = {name: _split_of_part(name.partition("/")[0]) if "/" in name else None for name in names}
    return tops if all(map(is_clear, tops.values())) else dict.fromkeys(names)


def are_mixed(splits: Collection[str | None]) -> bool:
    """Whether reading all as one would mix splits. Files of no split go with `train`."""
    return len({split or TRAIN for split in splits}) > 1


def refusal(what: str, by_root: Sequence[tuple[str, Splits]], everything: Sequence[str]) -> JobError:
    """The error for paths that would mix splits. It shows the map to write."""
    names = ", ".join(_in_order(split or TRAIN for _, splits in by_root for split in splits.values()))
    return JobError(
        "input.path",
        f"{what} several splits ({names}), which would all go into train. Name them:\n"
        f"  path: {map_of(by_root)}\n"
        f"Or to train on it all:\n  path: {{train: {as_yaml(everything)}}}",
    )


def map_of(by_root: Sequence[tuple[str, Splits]]) -> str:
    """A map of split to paths, as `input.path` takes it."""
    paths: dict[str, list[str]] = defaultdict(list)
    for root, splits in by_root:
        for split in {split or TRAIN for split in splits.values()}:
            paths[split] += paths_for(root, [name for name in splits if (splits[name] or TRAIN) == split])
    return "{" + ", ".join(f"{split}: {as_yaml(paths[split])}" for split in _in_order(paths)) + "}"


def _in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: (split != TRAIN, split))


def _split_of_part(part: str) -> str | None:
    return _either(splits_named_in(part)) or None


def _either(splits: Iterable[str]) -> str:
    return _OR.join(sorted({one for split in splits for one in split.split(_OR)}))


def _folder_splits(name: str) -> list[str]:
    return list(filter(None, map(_split_of_part, name.split("/")[:-1])))


def _outermost_split(name: str) -> str | None:
    return next(filter(is_clear, _folder_splits(name)), None)


def _rests_on_one_folder(name: str) -> bool:
    return len(_folder_splits(name)) == 1 and not _split_of_part(name.rpartition("/")[2])


def _within_folder_of(split: str | None, name: str) -> str | None:
    """A file's split where folders divide a corpus: `train/test_utils.txt` is train, `train/test.txt` unclear."""
    if split is None:
        return split_in(name)
    parts = without_shard_number(suffixes(name).stem).split("/")
    bare = [part for part in parts if len(words_in(part)) == 1]
    return _either([split, *filter(None, map(_split_of_part, bare))])
