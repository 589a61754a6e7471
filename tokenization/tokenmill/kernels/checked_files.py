"""The files of this machine's cache. Each begins with a checksum, and appears whole or not at all.

One that is damaged, or that can't be written, costs the time to make it again and nothing else.
"""

import contextlib
import os
import uuid
from pathlib import Path

import xxhash

_CHECKSUM_BYTES = xxhash.xxh3_128().digest_size


def read(path: Path) -> memoryview | None:
    """What `write` was given, or None if the file is missing or is not exactly as it was written."""
    try:
        content = memoryview(path.read_bytes())
    except OSError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(path, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return payload


def write(path: Path, payload: bytes, most_bytes: int | None = None) -> None:
    """Write a file with a checksum. Once its folder holds more than `most_bytes`, those used longest ago go."""
    with contextlib.suppress(OSError):
        _write_whole(path, payload)
        if most_bytes is not None:
            _forget_the_oldest(path.parent, most_bytes)


def _write_whole(path: Path, payload: bytes) -> None:
    """Write a file through a draft, so that any number of processes may write it at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(_checksum(path, payload) + payload)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _forget_the_oldest(folder: Path, most_bytes: int) -> None:
    files = [(path, path.stat()) for path in folder.iterdir()]
    total = 0
    for path, status in sorted(files, key=lambda file: -file[1].st_mtime):
        total += status.st_size
        if total > most_bytes:
            path.unlink()


def _checksum(path: Path, payload: bytes | memoryview) -> bytes:
    """A checksum of the payload and the name, so that one file never passes for another."""
    checksum = xxhash.xxh3_128(path.name.encode())
    checksum.update(payload)
    return checksum.digest()
