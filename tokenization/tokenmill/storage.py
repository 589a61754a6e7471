"""Files by path or URL, on disk, in buckets and on the Hub, through fsspec."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from tokenmill.errors import DataError, SettingError

_EXTRAS = {"s3": "s3", "gs": "gcp"}
_READ_AHEAD = 8 << 20


def scheme(url: str) -> str:
    """Empty for a local path."""
    return url.partition("://")[0] if "://" in url else ""


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path)
    return path.rstrip("/") if scheme(path) else os.path.abspath(os.path.expanduser(path))


def locate(url: str) -> tuple[Any, str]:
    """The file system that holds `url`, and the path within it."""
    import fsspec

    protocol = scheme(url)
    if not protocol:
        return fsspec.filesystem("file"), os.path.abspath(url)
    try:
        # A cached listing would hide the files that other workers write.
        options = {"use_listings_cache": False} if protocol in _EXTRAS else {}
        return fsspec.filesystem(protocol, **options), url.partition("://")[2].rstrip("/")
    except ImportError as error:
        raise SettingError(f"{protocol}:// paths need an extra. {install_hint(_EXTRAS[protocol])}") from error


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tokenmill")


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


def describe_all(folder: str) -> dict[str, dict[str, Any]]:
    """What fsspec knows of every file below a folder, by its path from there."""
    system, path = locate(folder)
    try:
        found = system.find(path, detail=True)
    except FileNotFoundError:
        return {}
    files = {name: info for name, info in found.items() if name.startswith(path + "/") and not name.endswith("/")}
    return {name[len(path) + 1 :]: info for name, info in files.items()}


def listing(folder: str) -> dict[str, int]:
    """The size of every file below a folder, by its path from there."""
    return {name: info["size"] for name, info in describe_all(folder).items()}


def remove(folder: str, names: Iterable[str]) -> None:
    """Remove files below a folder, and the subfolders that this leaves empty."""
    (system, path), names = locate(folder), list(names)
    if scheme(folder):
        if names:
            system.rm([f"{path}/{name}" for name in names])
        return
    for name in names:
        Path(path, name).unlink(missing_ok=True)
    for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with contextlib.suppress(OSError):
            Path(path, parent).rmdir()


def remove_all(folder: str) -> None:
    system, path = locate(folder)
    with contextlib.suppress(FileNotFoundError):
        system.rm(path, recursive=True)


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keep other processes out of a local folder. The lock is on the folder itself, and ends with this process."""
    if scheme(folder):
        yield
        return
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DataError(f"another run is writing to {folder}. Wait for it, or stop it first.") from None
        except OSError:
            pass  # Like buckets, some network file systems have no such lock.
        yield
    finally:
        os.close(descriptor)


class Draft:
    """A local file that takes its final name only when it is whole, so that no reader meets a partial one."""

    def __init__(self, url: str, drafts: str) -> None:
        """`drafts` is a folder on the same disk as `url`. A remote file is drafted in the system's temporary folder."""
        self._url = url
        folder = tempfile.gettempdir() if scheme(url) else drafts
        os.makedirs(folder, exist_ok=True)
        self.path = os.path.join(folder, f"tokenmill-{uuid.uuid4().hex}")
        self.discard = weakref.finalize(self, Path(self.path).unlink, missing_ok=True)

    def publish(self) -> None:
        system, path = locate(self._url)
        if scheme(self._url):
            system.put_file(self.path, path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(self.path, path)
        self.discard()


def write(url: str, content: bytes | memoryview, drafts: str) -> None:
    """A file that appears whole or not at all."""
    if scheme(url):
        system, path = locate(url)
        system.pipe_file(path, bytes(content))
        return
    draft = Draft(url, drafts)
    Path(draft.path).write_bytes(content)
    draft.publish()


def sha256(url: str) -> str:
    with open_file(url) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()
