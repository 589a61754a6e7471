"""The splits that a corpus comes in, as the names of its files and folders tell."""

import fnmatch
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from tokenmill_beam.job.paths import TRAIN, is_split_name
from tokenmill_beam.job.values import JobError

_KEYWORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
# A keyword is a word of its own, also in camelCase.
_KEYWORD = re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{'|'.join(_KEYWORDS)})(?![a-z])")
_AS_ON_THE_HUB = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_MOST_LISTED = 3


def split_in(name: str) -> str | None:
    """That of the first folder or file name with a keyword. It is "" if the name has those of two splits."""
    for part in name.split("/"):
        splits = {_KEYWORDS[keyword.lower()] for keyword in _KEYWORD.findall(part)}
        if splits:
            return splits.pop() if len(splits) == 1 else ""
    return None


def splits_of(names: Collection[str]) -> dict[str, str | None]:
    """The Hub's shards carry their split's whole name, such as `train_sft` or `unsupervised`."""
    shards = {name: found[1] for name in names if (found := _AS_ON_THE_HUB.search(name))}
    prefixes = set(shards.values())
    are_splits = len(prefixes) > 1 and any(map(split_in, prefixes)) and all(map(is_split_name, prefixes))
    if are_splits and len(shards) == len(names):
        return dict(shards)
    return {name: split_in(name) for name in names}


def are_mixed(splits: Collection[str | None]) -> bool:
    """Whether reading all as one would mix splits. Files of no split go with `train`."""
    return len({split or TRAIN for split in splits}) > 1


def refusal(what: str, splits: Mapping[str, str | None], everything: Sequence[str]) -> JobError:
    """It shows the map to write. The splits are by URL."""
    urls = defaultdict(list)
    for url in sorted(splits):
        urls[splits[url] or TRAIN].append(url)
    ordered = sorted(urls, key=lambda split: (split != TRAIN, split))
    entries = ", ".join(f"{split}: {_spelled(urls[split], splits)}" for split in ordered)
    return JobError(
        "input.path",
        f"{what} several splits ({', '.join(ordered)}), which would all go into train. Name them:\n"
        f"  path: {{{entries}}}\n"
        f"Or to train on it all:\n  path: {{train: {_as_yaml(everything)}}}",
    )


def _spelled(urls: Sequence[str], all_urls: Collection[str]) -> str:
    """A few files are listed. For more, a glob or a folder serves if it takes no others."""
    if len(urls) <= _MOST_LISTED:
        return _as_yaml(urls)
    start = os.path.commonprefix(urls)  # noqa: RUF071 (It may end within a name.)
    end = os.path.commonprefix([url[len(start) :][::-1] for url in urls])[::-1]  # noqa: RUF071
    crosses_folders = any("/" in url[len(start) :] for url in urls)
    pattern = f"{start}*" if crosses_folders else f"{start}*{end}"
    if set(fnmatch.filter(all_urls, pattern)) == set(urls):
        return _as_yaml([start.removesuffix("/") if crosses_folders and start.endswith("/") else pattern])
    return _as_yaml(urls[:_MOST_LISTED]).removesuffix("]") + f", ... and {len(urls) - _MOST_LISTED:,} more]"


def _as_yaml(paths: Sequence[str]) -> str:
    return json.dumps(paths[0] if len(paths) == 1 else list(paths), ensure_ascii=False)
