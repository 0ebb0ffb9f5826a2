"""A reproducible tar stream, which depends only on a root's entries and one timestamp."""

import os
import tarfile
from collections.abc import Iterator, Mapping

from composer.errors import ComposerError
from composer.roots.model import RootEntry

TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_CHUNK_SIZE = 1 << 20
_TAR_TYPES = {"directory": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def tar_stream(entries: Mapping[str, RootEntry], time: int) -> Iterator[bytes]:
    for path, entry in entries.items():
        yield tar_header(path, entry, time)
        yield from entry_chunks(entry)
        yield tar_padding(entry.size)
    yield TAR_END


def tar_size(entries: Mapping[str, RootEntry], time: int) -> int:
    """Return the size of the tar stream, without reading any file."""
    return len(TAR_END) + sum(
        len(tar_header(path, entry, time)) + entry.size + len(tar_padding(entry.size))
        for path, entry in entries.items()
    )


def tar_header(path: str, entry: RootEntry, time: int) -> bytes:
    """Return a tar header. The owner is 0:0 with no name, since a reader would look a name up locally."""
    info = tarfile.TarInfo(path)
    info.type = _TAR_TYPES.get(entry.kind, tarfile.REGTYPE)
    info.mode, info.mtime, info.size, info.linkname = entry.mode, time, entry.size, entry.target
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def tar_padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def entry_chunks(entry: RootEntry) -> Iterator[bytes]:
    if entry.kind != "file":
        yield entry.content
        return
    with open(entry.source, "rb", buffering=0) as file:
        modified, remaining = os.fstat(file.fileno()).st_mtime_ns, entry.size
        while remaining and (chunk := file.read(min(remaining, _CHUNK_SIZE))):
            remaining -= len(chunk)
            yield chunk
        # The size is already in the header, so a file that shrank or grew cannot be corrected.
        if remaining or file.read(1) or os.fstat(file.fileno()).st_mtime_ns != modified:
            message = f"{entry.source} changed during the export"
            raise ComposerError(message, "try again when no package is being installed")
