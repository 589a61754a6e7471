"""Files by path or URL, on disk, in buckets and on the Hub, through fsspec.

Every path is literal. fsspec's `rm`, `copy` and `cat` read brackets and stars as patterns, so only its calls for
one file are used.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

from tokenmill.commits import at_commit, is_pinned
from tokenmill.errors import DataError, SettingError
from tokenmill.remote import hub
from tokenmill.remote.files import RemoteFile
from tokenmill.remote.patience import PatientFileSystem, patiently

T = TypeVar("T")
R = TypeVar("R")

_EXTRAS = {"s3": "s3", "gs": "gcp"}
_FUTURES_AT_ONCE = 4096
_REQUESTS_AT_ONCE = 32
_VERSION_KEYS = ("ETag", "generation", "blob_id", "mtime")


class Stamp(NamedTuple):
    """What a file system says of a file. While it stays the same, so does the content."""

    size: int
    version: str
    """An object's version in a bucket. On disk the modification time, which programs can set back."""
    inode: int = 0
    changed: int = 0
    """The inode's change time on disk, which no program can set. Like its number, it differs between copies."""


def scheme(url: str) -> str:
    """A URL's scheme, which is empty for a local path."""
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
        system = PatientFileSystem(_file_system_class(protocol)(**options))
        return system, at_commit(url).partition("://")[2].rstrip("/")
    except ImportError as error:
        raise SettingError(f"{protocol}:// paths need an extra. {install_hint(_EXTRAS[protocol])}") from error


def _file_system_class(protocol: str) -> Any:
    import fsspec

    # By default gcsfs gives an experimental class, which calls a second API that no emulator has.
    wants_experiment = os.environ.get("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "").lower() in ("true", "1")
    if protocol == "gs" and not wants_experiment:
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem
    return fsspec.get_filesystem_class(protocol)


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tokenmill")


def install_hint(extra: str) -> str:
    return f'Add it to the command that installed Tokenmill. In a checkout: pip install -e ".[{extra}]"'


def in_parallel(action: Callable[[T], R], items: Iterable[T], url: str) -> list[R]:
    """Map over files at `url`, with as many threads as keep a bucket's connections, or this machine's cores, busy."""
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE if scheme(url) else os.cpu_count())
    try:
        items = iter(items)
        results: list[R] = []
        # A future takes two kilobytes, so those of a million files are not made at once.
        while some := list(islice(items, _FUTURES_AT_ONCE)):
            results += pool.map(action, some)
        return results
    finally:
        pool.shutdown(cancel_futures=True)


def fetch_each(read_one: Callable[[T], R], items: Iterable[T], url: str) -> list[R]:
    """Map over files at `url`, side by side only for a bucket. It is for a worker, which has its core already."""
    return in_parallel(read_one, items, url) if scheme(url) else list(map(read_one, items))


def open_file(url: str, known: Stamp | None = None) -> IO[bytes]:
    """Open a file for reading. A remote one is fetched in ranges, and its `known` stamp saves asking for its size."""
    if not scheme(url):
        return open(url, "rb")
    if known is None:
        system, path = locate(url)
        known = stamp_of(system.info(path))
    identity = (url, known.version or uuid.uuid4())
    return cast(IO[bytes], RemoteFile(partial(read_range, url), known.size, identity))


def read(url: str) -> bytes | None:
    """A whole file, or None if there is no such file."""
    system, path = locate(url)
    try:
        content: bytes = system.cat_file(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return content


def read_range(url: str, start: int, end: int) -> bytes:
    if start == end:
        return b""
    if is_pinned(url):
        return hub.read_range(url, start, end)
    if scheme(url):
        system, path = locate(url)
        return cast(bytes, system.cat_file(path, start=start, end=end))
    descriptor = os.open(url, os.O_RDONLY)  # A file object would take longer than the read, for a tiny file.
    try:
        content = os.pread(descriptor, end - start, start)
    finally:
        os.close(descriptor)
    is_cut_short = 0 < len(content) < end - start  # One call gives at most 2 GiB.
    return content + read_range(url, start + len(content), end) if is_cut_short else content


def sha256(url: str) -> str:
    return checksum(url, hashlib.sha256)


def checksum(url: str, algorithm: Callable[[], Any]) -> str:
    with open_file(url) as file:
        return str(hashlib.file_digest(cast(Any, file), algorithm).hexdigest())


def is_folder(url: str) -> bool:
    """Whether it is a folder. fsspec's `isdir` would answer any error with no, so a no is checked."""
    system, path = locate(url)
    try:
        return bool(system.isdir(path) or system.info(path)["type"] == "directory")
    except (FileNotFoundError, NotADirectoryError):
        return False


def commit_of(url: str) -> str:
    """The commit at which a repository on the Hub, or a revision of one, stands now."""
    from huggingface_hub import HfApi

    system, path = locate(url)
    found = system.resolve_path(path)
    api = HfApi(endpoint=system.endpoint, token=system.token)
    return str(patiently(api.repo_info, found.repo_id, repo_type=found.repo_type, revision=found.revision).sha)


def stamp(url: str) -> Stamp | None:
    """A file's stamp, or None if there is no such file."""
    try:
        if scheme(url):
            system, path = locate(url)
            return stamp_of(system.info(path))
        status = os.stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_size, str(status.st_mtime_ns), status.st_ino, status.st_ctime_ns)


def stamp_of(info: dict[str, Any]) -> Stamp:
    """A stamp from what fsspec knows of a remote file."""
    versions = (str(info[key]) for key in _VERSION_KEYS if info.get(key))
    return Stamp(int(info["size"]), next(versions, ""))


def listing(folder: str) -> dict[str, Stamp]:
    """Every file below a folder, by its path from there."""
    if not scheme(folder):
        return {path[len(folder) + 1 :]: found for path in _local_files(folder) if (found := stamp(path))}
    system, path = locate(folder)
    try:
        infos = system.find(path, detail=True)
    except FileNotFoundError:
        return {}
    names = (name for name in infos if name.startswith(f"{path}/") and not name.endswith("/"))
    return {name[len(path) + 1 :]: stamp_of(infos[name]) for name in names}


def _local_files(folder: str) -> Iterator[str]:
    """Yield the files below a folder. A link to a folder is not followed, and counts as a file."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, subfolders, names in os.walk(folder, onerror=fail):
        yield from (os.path.join(parent, name) for name in names)
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in subfolders))


def remove(folder: str, names: Iterable[str]) -> None:
    """Remove files below a folder, and the subfolders that this leaves empty."""
    system, path = locate(folder)
    names = list(names)

    def remove_one(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            system.rm_file(f"{path}/{name}")

    in_parallel(remove_one, names, folder)
    if scheme(folder):
        return
    subfolders = {parent for name in names for parent in Path(name).parents[:-1]}
    for subfolder in sorted(subfolders, reverse=True):
        with contextlib.suppress(OSError):
            Path(path, subfolder).rmdir()


def remove_all(folder: str) -> None:
    if scheme(folder):
        remove(folder, listing(folder))
    else:
        shutil.rmtree(folder, ignore_errors=True)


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
        """Begin a draft in `drafts`, on the same disk as `url`, or for a remote file in the temporary folder."""
        self.url = url
        folder = tempfile.gettempdir() if scheme(url) else drafts
        os.makedirs(folder, exist_ok=True)
        self.path = os.path.join(folder, f"tokenmill-{uuid.uuid4().hex}")
        self.discard = weakref.finalize(self, Path(self.path).unlink, missing_ok=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[str]:
        """Give the path to write to. An error in a write, such as a full disk, names no file, so this adds it."""
        try:
            yield self.path
        except OSError as error:
            if error.errno is None or error.filename:
                raise
            place = self.path if scheme(self.url) else self.url
            raise OSError(error.errno, os.strerror(error.errno), place) from error

    def publish(self) -> None:
        system, path = locate(self.url)
        if scheme(self.url):
            system.put_file(self.path, path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(self.path, path)
        self.discard()


def write(url: str, content: bytes | memoryview, drafts: str) -> None:
    """Write a file that appears whole or not at all."""
    if scheme(url):
        system, path = locate(url)
        system.pipe_file(path, bytes(content))
        return
    draft = Draft(url, drafts)
    with draft.writing() as path:
        Path(path).write_bytes(content)
    draft.publish()


def copy(url: str, target: str, drafts: str) -> None:
    """Copy a file within one disk or bucket. The copy appears whole or not at all, and on most disks takes no space."""
    if scheme(url):
        system, path = locate(url)
        system.cp_file(path, locate(target)[1])
        return
    draft = Draft(target, drafts)
    with draft.writing() as path:
        try:
            os.link(url, path)
        except OSError:  # Not every file system has hard links.
            shutil.copyfile(url, path)
    draft.publish()
