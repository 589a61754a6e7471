"""Files by path or URL, on disk, in buckets and on the Hub, through fsspec."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, Any

import fsspec

from tokenmill.errors import SettingError

_EXTRAS = {"s3": "s3", "gs": "gcp"}
SCHEMES = ("s3", "gs", "hf")
_READ_AHEAD = 8 << 20


def scheme(url: str) -> str:
    """Empty for a local path."""
    return url.partition("://")[0] if "://" in url else ""


def locate(url: str) -> tuple[Any, str]:
    """The file system that holds `url`, and the path within it."""
    protocol = scheme(url)
    if not protocol:
        return fsspec.filesystem("file"), os.path.abspath(url)
    try:
        # A cached listing would hide the files that other workers write.
        options = {"use_listings_cache": False} if protocol in _EXTRAS else {}
        return fsspec.filesystem(protocol, **options), url.partition("://")[2].rstrip("/")
    except ImportError as error:
        raise SettingError(f"{protocol}:// paths need an extra. {install_hint(_EXTRAS[protocol])}") from error


def install_hint(extra: str) -> str:
    return f'Add it to the command that installed Tokenmill. In a checkout: pip install ".[{extra}]"'


def open_file(url: str) -> IO[bytes]:
    """For reading. A remote file is fetched in ranges, as far as it is read."""
    system, path = locate(url)
    file: IO[bytes] = system.open(path, "rb", block_size=_READ_AHEAD) if scheme(url) else open(path, "rb")  # noqa: SIM115
    return file


def read(url: str) -> bytes | None:
    """A whole file, or None if there is no such file."""
    system, path = locate(url)
    try:
        content: bytes = system.cat_file(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return content


def listing(folder: str) -> dict[str, int]:
    """The size of every file below a folder, by its path from there."""
    system, path = locate(folder)
    try:
        found = system.find(path, detail=True)
    except FileNotFoundError:
        return {}
    return {name[len(path) + 1 :]: info["size"] for name, info in found.items() if name.startswith(path + "/")}


def remove(urls: list[str]) -> None:
    for url in urls:
        system, path = locate(url)
        with contextlib.suppress(FileNotFoundError):
            system.rm_file(path)


class Draft:
    """A local file that takes its final name only when it is whole, so that no reader meets a partial one."""

    def __init__(self, url: str, drafts: str) -> None:
        """`drafts` is a folder on the same disk as `url`. A remote file is drafted in the system's temporary folder."""
        self._url = url
        self._folder = tempfile.mkdtemp(prefix="tokenmill-") if scheme(url) else drafts
        os.makedirs(self._folder, exist_ok=True)
        self.path = os.path.join(self._folder, uuid.uuid4().hex)

    def publish(self) -> None:
        system, path = locate(self._url)
        if scheme(self._url):
            system.put_file(self.path, path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(self.path, path)
        self.discard()

    def discard(self) -> None:
        remove([self.path])
        if scheme(self._url):
            shutil.rmtree(self._folder, ignore_errors=True)


@contextlib.contextmanager
def writing(url: str, drafts: str) -> Iterator[IO[bytes]]:
    """A file that appears at `url` if the block ends without an error."""
    draft = Draft(url, drafts)
    try:
        with open(draft.path, "wb") as file:
            yield file
        draft.publish()
    finally:
        draft.discard()
