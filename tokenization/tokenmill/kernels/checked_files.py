"""The files of this machine's cache. Each begins with a checksum, and appears whole or not at all."""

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
    return payload if content[:_CHECKSUM_BYTES] == _checksum(path, payload) else None


def write(path: Path, payload: bytes) -> None:
    """Any number of processes may write the same file at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(_checksum(path, payload) + payload)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, payload: bytes | memoryview) -> bytes:
    """It covers the name too, so that one file never passes for another."""
    checksum = xxhash.xxh3_128(path.name.encode())
    checksum.update(payload)
    return checksum.digest()
