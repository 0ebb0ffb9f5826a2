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
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from composer.enums import StrEnum
from composer.sources.archives.bounds import MemberCounter, OverLimit, bomb_error, check_index, size_limit
from composer.sources.archives.scripts import Alternative
from composer.spec.fields import PackageFormat
from composer.spec.limits import MAX_TAR_HEADER_BYTES, MAX_WINDOW_BYTES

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
BLOCK_SIZE = 1 << 18
_MAX_METADATA_SIZE = 16 << 20
_TAR_BUFFER_SIZE = 1 << 17
_MAX_GLOBAL_PAX_FIELDS = 64
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# What liblzma needs besides its dictionary is far less than the margin.
_LZMA_MEMORY = MAX_WINDOW_BYTES + (1 << 20)
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.DecompressionParameter.window_log_max: MAX_WINDOW_BYTES.bit_length() - 1
}
# Neither library has an error code for a window that is over the limit.
_WINDOW_ERRORS = ("Memory usage limit", "requires too much memory")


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


def substream(stream: IO[bytes], size: int) -> IO[bytes]:
    """Return a reader of the next `size` bytes of `stream`. It raises EOFError if there are fewer."""
    return io.BufferedReader(_LimitedReader(stream, size, is_exact=True))


def decompressed(stream: IO[bytes], limit: int) -> IO[bytes]:
    """Decompress by magic number, since a browser may decompress a download and keep its name."""
    buffered = io.BufferedReader(_LimitedReader(stream, limit, is_exact=False))
    start = buffered.peek(6)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    return io.BufferedReader(_LimitedReader(opener(buffered), limit, is_exact=False)) if opener else buffered


class _LzmaReader:
    """Like `lzma.open`, which has no limit on memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._blocks = self._decompress(stream)
        self._block = io.BytesIO()

    def read(self, size: int) -> bytes:
        if not (data := self._block.read(size)):
            self._block = io.BytesIO(next(filter(None, self._blocks), b""))
            data = self._block.read(size)
        return data

    @staticmethod
    def _decompress(stream: IO[bytes]) -> Iterator[bytes]:
        data = stream.read(BLOCK_SIZE)
        while data.startswith(_LZMA_MAGICS):  # streams may be concatenated, and what follows them is ignored
            decompressor = lzma.LZMADecompressor(memlimit=_LZMA_MEMORY)
            while not decompressor.eof:
                if decompressor.needs_input and not (data := data or stream.read(BLOCK_SIZE)):
                    raise EOFError
                yield decompressor.decompress(data, _TAR_BUFFER_SIZE)
                data = b""
            data = (decompressor.unused_data + stream.read(io.DEFAULT_BUFFER_SIZE)).lstrip(b"\0")


_LZMA_MAGICS = (b"\xfd7zXZ\0", b"\x5d\0\0")
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": partial(zstd.open, options=_ZSTD_OPTIONS),
    **dict.fromkeys(_LZMA_MAGICS, _LzmaReader),
}


class _LimitedReader(io.RawIOBase):
    def __init__(self, stream: IO[bytes], size: int, is_exact: bool) -> None:
        self._stream, self._remaining, self._is_exact = stream, size, is_exact

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(min(len(buffer), self._remaining) if self._is_exact else len(buffer))
        except (lzma.LZMAError, zstd.ZstdError) as error:
            if any(words in str(error) for words in _WINDOW_ERRORS):
                raise OverLimit("its compression window is over {} bytes", "MAX_WINDOW_BYTES") from error
            raise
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


@contextmanager
def open_zip(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """Open a zip whose central directory and members can be read in bounded memory."""
    # ZipFile loads the whole directory at once, and has no public way to ask for its size first.
    if end_record := zipfile._EndRecData(file):  # type: ignore[attr-defined]
        check_index(*end_record[4:6])
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.compress_type not in _ZIP_METHODS:  # of the others, zipfile does not limit the output
                raise ValueError(f"its member {info.filename[:100]} is neither stored nor deflated")
        yield archive


def tar_members(stream: IO[bytes], limit: int = 0) -> Iterator[RawMember]:
    """Yield a tar's members. Pass the `size_limit` of the outer file if `stream` is only a part of one."""
    uncompressed, counter = decompressed(stream, limit or size_limit(stream)), MemberCounter()
    source: Any = _TarInput(uncompressed)
    with tarfile.open(fileobj=source, mode="r|", tarinfo=_StrictTarInfo, bufsize=_TAR_BUFFER_SIZE) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            source.next_header = archive.offset
            counter.add(info.name, info.linkname)
            if len(archive.pax_headers) > _MAX_GLOBAL_PAX_FIELDS:
                raise ValueError("a tar header is implausibly large")
            if info.isreg():
                executable, content = bool(info.mode & stat.S_IXUSR), archive.extractfile(info)
                yield RawMember(info.name, MemberKind.FILE, info.size, executable, content=content)
            else:
                yield RawMember(info.name, _TAR_LINKS.get(info.type, MemberKind.OTHER), target=info.linkname)
    drain(uncompressed)


class _TarInput:
    """A stream for tarfile, which stops at the end marker. So to reach the end means truncation."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.next_header = 0
        """The next member's offset. tarfile keeps its long names, pax fields and sparse map in memory."""

    def read(self, size: int) -> bytes:
        if self._position > self.next_header + MAX_TAR_HEADER_BYTES:
            raise OverLimit("a tar header is over {} bytes", "MAX_TAR_HEADER_BYTES")
        if not (data := self._stream.read(size)):
            raise EOFError
        self._position += len(data)
        return data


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


def read_small_text(item: RawMember) -> str:
    """Return the text of a small metadata member."""
    if item.content is None or item.size > _MAX_METADATA_SIZE:
        raise ValueError(f"{item.path} is too large or is not a regular file")
    return os.fsdecode(item.content.read(item.size))


def find_text(items: Iterator[RawMember], path: str) -> str | None:
    return next((read_small_text(item) for item in items if item.path.removeprefix("./") == path), None)
