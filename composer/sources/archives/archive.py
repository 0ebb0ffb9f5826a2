"""A package file: its metadata, its listing and its extraction."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from composer import progress
from composer.sources.archives import conda, deb, pacman, rpm, tarball, wheel
from composer.sources.archives.cache import CacheEntry, json_digest
from composer.sources.archives.checks import Sink, validate_members
from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, Member
from composer.sources.archives.streams import CORRUPT_ARCHIVE_ERRORS, DAMAGE_TOO, size_limit
from composer.sources.model import UNPRINTABLE, BadArchive, is_unprintable

# pacman must precede conda and tarball, because its suffixes end with theirs.
_FORMATS = (
    deb.DEB_FORMAT,
    rpm.RPM_FORMAT,
    wheel.WHEEL_FORMAT,
    pacman.PACMAN_FORMAT,
    conda.CONDA_FORMAT,
    tarball.TARBALL_FORMAT,
)
_PROGRESS_MIN_SIZE = 10**7


def format_of(name: str) -> ArchiveFormat | None:
    return next((file_format for file_format in _FORMATS if name.endswith(file_format.suffixes)), None)


class Archive:
    """A package file. Any problem with it raises BadArchive."""

    def __init__(self, path: Path, file_format: ArchiveFormat) -> None:
        self.path = path
        self._format = file_format
        self.error: BadArchive | None = None

    @cached_property
    def metadata(self) -> ArchiveMetadata | None:
        with self._open() as file:
            cache_entry = CacheEntry(self.path, "label")
            if (fields := cache_entry.read()) is None:
                fields = list(self._format.read_metadata(file, self.path.name) or ())
                cache_entry.write(fields)
            if fields and is_unprintable(*fields[1:3]):
                raise ValueError(UNPRINTABLE)
        return ArchiveMetadata._make((*fields[:4], *map(tuple, fields[4:]))) if fields else None

    @cached_property
    def members(self) -> Mapping[str, Member]:
        with self._open() as file:
            cache_entry = CacheEntry(self.path, "members")
            if (rows := cache_entry.read()) is None:
                rows = self._read_members(file, "", lambda _, blocks: deque(blocks, maxlen=0).clear())
                cache_entry.write(rows)
        return {member.path: member for member in map(Member._make, rows)}

    @cached_property
    def address(self) -> str:
        """Return a digest of all members, so that equal content has one address however it was packed."""
        return json_digest(list(self.members.values()))

    def extract(self, sink: Sink) -> None:
        expected = list(self.members.values())
        with self._open() as file:
            if self._read_members(file, f"unpacking {self.path.name}", sink) != expected:
                CacheEntry(self.path, "members").discard()
                raise ValueError("it changed while it was being read")

    def _read_members(self, file: IO[bytes], title: str, sink: Sink) -> list[Member]:
        size = os.fstat(file.fileno()).st_size
        items = self._format.read_members(file, self.path.name)
        if not title and size < _PROGRESS_MIN_SIZE:
            return validate_members(items, size_limit(file), sink)
        with progress.task(title or f"reading {self.path.name}", size) as report:

            def reported(blocks: Iterator[bytes]) -> Iterator[bytes]:
                for block in blocks:
                    report(file.tell())
                    yield block

            return validate_members(
                items, size_limit(file), lambda path, blocks: sink(path, reported(blocks))
            )

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self.error:
            raise self.error
        try:
            with open(self.path, "rb") as file:
                yield file
        except (OSError, *CORRUPT_ARCHIVE_ERRORS, *DAMAGE_TOO) as error:
            self.error = BadArchive(self.path, _describe_error(error))
            raise self.error from error


def _describe_error(error: Exception) -> str:
    text = (error.strerror if isinstance(error, OSError) else "") or str(error)
    if isinstance(error, EOFError) or text in ("unexpected end of data", "a header is cut short"):
        return "it is truncated"
    if type(error) is ValueError or isinstance(error, PermissionError):
        return text
    return f"it is truncated or damaged ({text})"
