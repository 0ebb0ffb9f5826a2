"""Archive member types, and size-limited reading of compressed data. Truncated data raises EOFError."""

import bz2
import gzip
import io
import lzma
import os
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from composer.enums import StrEnum
from composer.sources.archives.scripts import Alternative
from composer.spec.fields import PackageFormat

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

CORRUPT_ARCHIVE_ERRORS = (
    *(ValueError, EOFError, LookupError, tarfile.TarError, zipfile.BadZipFile),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError),
    # zipfile raises these for an encrypted member, a method that it lacks, and a bad offset.
    *(RuntimeError, NotImplementedError, OverflowError),
)
BLOCK_SIZE = 1 << 20
_MAX_METADATA_SIZE = 16 << 20
# Real packages unpack to a few times their size; a decompression bomb of zeros to a thousand times.
_BASE_SIZE_LIMIT, _MAX_RATIO = 64 << 20, 100
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\x28\xb5\x2f\xfd": zstd.open}
_DECOMPRESSORS |= {b"\xfd7zXZ\0": lzma.open, b"\x5d\0\0": lzma.open}


class MemberKind(StrEnum):
    FILE = "file"
    LINK = "link"
    HARDLINK = "hardlink"
    OTHER = "other"


_TAR_LINKS = {tarfile.SYMTYPE: MemberKind.LINK, tarfile.LNKTYPE: MemberKind.HARDLINK}


class RawMember(NamedTuple):
    """A member as read from the archive, not yet validated."""

    path: str
    kind: MemberKind
    size: int = 0
    executable: bool = False
    target: str = ""
    content: IO[bytes] | None = None
    """A file's content, valid until the next member is read."""


class Member(NamedTuple):
    """A validated member: a file with its digest, or a link with its target."""

    path: str
    digest: str = ""
    size: int = 0
    executable: bool = False
    target: str = ""


class ArchiveMetadata(NamedTuple):
    format: PackageFormat
    name: str
    version: str
    architecture: str = ""
    depends: tuple[str, ...] = ()
    """Dependencies in the format's syntax. Each starts with a package name or a provided name."""
    provides: tuple[str, ...] = ()
    """The provided names, without versions."""
    licence: str = ""
    """The licence that an rpm or a pacman package declares."""
    needs: tuple[tuple[str, ...], ...] = ()
    """The names in the dependencies, as in `Relations`. A wheel's are read only on demand."""
    alternatives: tuple[Alternative, ...] = ()


class ArchiveFormat(NamedTuple):
    suffixes: tuple[str, ...]
    read_metadata: Callable[[IO[bytes], str], ArchiveMetadata | None]
    """A function of the open file and its name that returns the metadata, or None for a non-package."""
    read_members: Callable[[IO[bytes], str], Iterator[RawMember]]


def size_limit(file: IO[bytes]) -> int:
    """Return the largest size that the archive `file` may unpack to."""
    return _BASE_SIZE_LIMIT + _MAX_RATIO * os.fstat(file.fileno()).st_size


def bomb_error(what: str) -> ValueError:
    return ValueError(f"{what} to over {_MAX_RATIO} times the archive's size, like a decompression bomb")


def substream(stream: IO[bytes], size: int) -> IO[bytes]:
    """Return a reader of the next `size` bytes of `stream`. It raises EOFError if there are fewer."""
    return io.BufferedReader(_LimitedReader(stream, size, is_exact=True))


def decompressed(stream: IO[bytes], limit: int) -> IO[bytes]:
    """Decompress by magic number, since a browser may decompress a download and keep its name."""
    buffered = io.BufferedReader(_LimitedReader(stream, limit, is_exact=False))
    start = buffered.peek(6)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    return io.BufferedReader(_LimitedReader(opener(buffered), limit, is_exact=False)) if opener else buffered


class _LimitedReader(io.RawIOBase):
    def __init__(self, stream: IO[bytes], size: int, is_exact: bool) -> None:
        self._stream, self._remaining, self._is_exact = stream, size, is_exact

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._remaining) if self._is_exact else len(buffer))
        if self._is_exact and self._remaining and not data:
            raise EOFError
        self._remaining -= len(data)
        if self._remaining < 0:
            raise bomb_error("it unpacks")
        buffer[: len(data)] = data
        return len(data)


def drain(stream: IO[bytes]) -> None:
    """Read to the end, where a compressor keeps its checksum."""
    while stream.read(BLOCK_SIZE):
        pass


def tar_members(stream: IO[bytes], limit: int = 0) -> Iterator[RawMember]:
    """Yield a tar's members. Pass the `size_limit` of the outer file if `stream` is only a part of one."""
    uncompressed = decompressed(stream, limit or size_limit(stream))
    source: Any = _TarInput(uncompressed)
    with tarfile.open(fileobj=source, mode="r|", tarinfo=_StrictTarInfo, bufsize=1 << 17) as archive:
        for info in archive:
            if info.isreg():
                executable, content = bool(info.mode & stat.S_IXUSR), archive.extractfile(info)
                yield RawMember(info.name, MemberKind.FILE, info.size, executable, content=content)
            else:
                yield RawMember(info.name, _TAR_LINKS.get(info.type, MemberKind.OTHER), target=info.linkname)
    drain(uncompressed)


class _TarInput(NamedTuple):
    """A stream for tarfile, which stops at the end marker. So to reach the end means truncation."""

    stream: IO[bytes]

    def read(self, size: int) -> bytes:
        if data := self.stream.read(size):
            return data
        raise EOFError


class _StrictTarInfo(tarfile.TarInfo):
    """A TarInfo that rejects a broken header, which tarfile treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise ValueError("a tar header is damaged") from error
        except tarfile.SubsequentHeaderError as error:  # type: ignore[attr-defined]
            raise EOFError from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads these into memory whole.
        if self.type in (b"x", b"g", b"X", b"L", b"K") and self.size > _MAX_METADATA_SIZE:
            raise ValueError("a tar header is implausibly large")
        return super()._proc_member(archive)  # type: ignore[misc]


def read_small_text(item: RawMember) -> str:
    """Return the text of a small metadata member."""
    if item.content is None or item.size > _MAX_METADATA_SIZE:
        raise ValueError(f"{item.path} is too large or is not a regular file")
    return os.fsdecode(item.content.read(item.size))


def find_text(items: Iterator[RawMember], path: str) -> str | None:
    return next((read_small_text(item) for item in items if item.path.removeprefix("./") == path), None)
