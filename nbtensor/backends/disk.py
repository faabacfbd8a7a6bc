"""The cache of compiled code on disk. It only ever saves time: an entry that cannot be trusted or kept is a miss."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from nbtensor import system

# Entries are spread over sixteen folders, each with these bounds, so that a write has few files to look through.
MOST_BYTES = 16 * 1024 * 1024
MOST_ENTRIES = 256
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("NBTENSOR_CACHE_DIR") or platformdirs.user_cache_dir("nbtensor")) / "kernels"


def key_of(*parts: str) -> str:
    """The name of the entry that depends on exactly these things."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load(key: str) -> bytes | None:
    path = folder() / key[0] / key
    try:
        with path.open("rb") as file:
            status, checksum, content = os.fstat(file.fileno()), file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    # An entry is machine code, so nobody else may have been able to write it.
    if not system.is_private(status) or checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def save(key: str, content: bytes) -> None:
    shelf = folder() / key[0]
    with suppress(OSError):
        shelf.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shelf.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=shelf)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            Path(draft).replace(shelf / key)
        finally:
            Path(draft).unlink(missing_ok=True)
        _drop_least_recently_used(shelf)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _drop_least_recently_used(shelf: Path) -> None:
    entries = sorted(((path.stat(), path) for path in shelf.iterdir()), key=lambda entry: -entry[0].st_mtime_ns)
    total = 0
    for count, (status, path) in enumerate(entries, 1):
        total += status.st_size
        if count > MOST_ENTRIES or total > MOST_BYTES:
            path.unlink(missing_ok=True)
