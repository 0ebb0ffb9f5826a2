"""The on-disk cache, and file digests. A damaged or unreadable entry is a miss, never an error."""

import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from composer.dirs import cache_directory

_MAX_ENTRIES = {"plans": 64, "nothing-lacking": 64, "comparisons": 64}


def load(topic: str, key: str) -> bytes | None:
    """Return the cached bytes, or None on a miss."""
    try:
        # O_NONBLOCK, in case the path is a FIFO.
        with open(os.open(_entry_path(topic, key), os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            status = os.fstat(stream.fileno())
            # A plan decides what a prefix runs, so never trust another user's entry in a shared cache.
            if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
                return None
            header, content = stream.readline(), stream.read()
    except OSError:
        return None
    return content if header == _entry_header(key, content) else None


def save(topic: str, key: str, content: bytes) -> None:
    path = _entry_path(topic, key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        # Write in place, so a kill leaves no temporary file: a partial entry fails its checksum.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as stream:
            stream.writelines((_entry_header(key, content), content))
        if topic in _MAX_ENTRIES:
            entries = path.parent.glob("[0-9a-f]" * len(path.name))
            newest_first = sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)
            for entry in newest_first[_MAX_ENTRIES[topic] :]:
                os.unlink(entry)


def discard(topic: str, key: str) -> None:
    with suppress(OSError):
        _entry_path(topic, key).unlink()


def _entry_path(topic: str, key: str) -> Path:
    return cache_directory() / topic / fast_checksum(os.fsencode(key))


def _entry_header(key: str, content: bytes) -> bytes:
    return f"{fast_checksum(content)} {key!a}\n".encode()


def fast_checksum(content: bytes) -> str:
    """Return a checksum that detects accidents only. Loading OpenSSL would add 5% to a no-op build."""
    return f"{zlib.crc32(content):08x}{zlib.adler32(content):08x}"


def file_digest(path: str, algorithm: str = "sha256") -> str:
    import hashlib

    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return f"{algorithm}:{digest.hexdigest()}"
