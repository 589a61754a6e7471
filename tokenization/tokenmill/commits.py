"""Addresses on the Hub that are pinned to one commit.

A pinned address has `@@COMMIT` after the repository and any revision that the user gave, so the user's can be had back.
"""

import re

_REPOSITORY = r"hf://(?!buckets/)(?:datasets/|spaces/)?[^/@]+/[^/@]+"
_REVISION = r"@(?:refs/convert/[\w-]+|refs/pr/\d+|[^/@]+)"
_GIVEN = re.compile(rf"{_REPOSITORY}(?:{_REVISION})?")
_PINNED = re.compile(rf"(?P<repository>{_REPOSITORY})(?P<revision>{_REVISION})?@@(?P<commit>[0-9a-f]{{40}})(?=/|$)")


def repository_of(url: str) -> str | None:
    """The start of an address on the Hub, up to the end of any revision."""
    found = _GIVEN.match(url)
    return found[0] if found else None


def pinned(url: str, commit: str) -> str:
    return _GIVEN.sub(rf"\g<0>@@{commit}", url, count=1)


def as_given(url: str) -> str:
    """A pinned address as it was before."""
    return _PINNED.sub(r"\g<repository>\g<revision>", url, count=1) if url.startswith("hf://") else url


def at_commit(url: str) -> str:
    """A pinned address as the Hub's client takes it."""
    return _PINNED.sub(r"\g<repository>@\g<commit>", url, count=1)


def is_pinned(url: str) -> bool:
    return bool(_PINNED.match(url))


def parts_of(url: str) -> tuple[str, str, str, str]:
    """The kind of repository, its id, the commit and the file's path, of a pinned address."""
    found = _PINNED.match(url)
    assert found is not None
    *kind, owner, name = found["repository"].removeprefix("hf://").split("/")
    return kind[0].removesuffix("s") if kind else "model", f"{owner}/{name}", found["commit"], url[found.end() + 1 :]
