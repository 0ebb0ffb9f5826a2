"""A package file: its metadata, its validated listing and its extraction."""

import hashlib
import json
import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from composer import log, progress
from composer.errors import is_raised_in
from composer.fs import cache
from composer.fs.tracked import stamp
from composer.sources.archives.formats import FORMATS
from composer.sources.archives.scripts import Alternative
from composer.sources.archives.streams import (
    BLOCK_SIZE,
    CORRUPT_ARCHIVE_ERRORS,
    ArchiveFormat,
    ArchiveMetadata,
    Member,
    MemberKind,
    RawMember,
    bomb_error,
    size_limit,
)
from composer.sources.model import UNPRINTABLE, BadArchive, is_unprintable
from composer.spec.facts import tarball_facts, toolkit_facts
from composer.spec.fields import PackageFormat

# Increment this whenever a reader would list the same file differently.
_CACHE_TOPIC = "archives-2"
_PROGRESS_MIN_SIZE = 10**7
_MAX_MEMBERS = 500_000
_MAX_NAME_LENGTH, _MAX_PATH_LENGTH = 255, 2048

Sink = Callable[[str, Iterator[bytes]], None]
"""A function that takes a file's validated path and consumes all of its content."""


def format_of(name: str) -> ArchiveFormat | None:
    return next((file_format for file_format in FORMATS if name.endswith(file_format.suffixes)), None)


class Archive:
    """A package file. Any problem with it raises BadArchive."""

    def __init__(self, path: Path, file_format: ArchiveFormat) -> None:
        self.path = path
        self._format = file_format
        self._file = path
        """The file that is opened, and whose timestamps say if the cached listing is current."""
        self.error: BadArchive | None = None

    @cached_property
    def metadata(self) -> ArchiveMetadata | None:
        with self.open() as file:
            cache_entry = _CacheEntry(self._file, "metadata-2")
            if (fields := cache_entry.read()) is None:
                fields = list(self._format.read_metadata(file, self.path.name) or ())
                cache_entry.write(fields)
            if fields and is_unprintable(*fields[1:3]):
                raise ValueError(UNPRINTABLE)
        if not fields:
            return None
        meta = ArchiveMetadata._make(fields)  # from JSON, which has only lists and plain strings
        return meta._replace(
            format=PackageFormat(meta.format),
            depends=tuple(meta.depends),
            provides=tuple(meta.provides),
            needs=tuple(map(tuple, meta.needs)),
            alternatives=tuple(map(Alternative._make, meta.alternatives)),
        )

    @cached_property
    def members(self) -> Mapping[str, Member]:
        with self.open() as file:
            cache_entry = _CacheEntry(self._file, "members")
            if (rows := cache_entry.read()) is None:
                log.debug("listing %s, which is not in the cache", self.path)
                rows = self._read_members(file, "", lambda _, blocks: deque(blocks, maxlen=0).clear())
                cache_entry.write(rows)
        return {member.path: member for member in map(Member._make, rows)}

    @cached_property
    def address(self) -> str:
        """Return a digest of all members, so that equal content has one address however it was packed."""
        return _json_digest(list(self.members.values()))

    def extract(self, sink: Sink) -> None:
        expected = list(self.members.values())
        with self.open() as file:
            if self._read_members(file, f"unpacking {self.path.name}", sink) != expected:
                _CacheEntry(self._file, "members").discard()
                raise ValueError("it changed while it was being read")

    def _read_members(self, file: IO[bytes], title: str, sink: Sink) -> list[Member]:
        size = os.fstat(file.fileno()).st_size
        items, limit = self._format.read_members(file, self.path.name), size_limit(file)
        if not title and size < _PROGRESS_MIN_SIZE:
            return validate_members(items, limit, sink)
        with progress.task(title or f"reading {self.path.name}", size) as report:

            def reported(blocks: Iterator[bytes]) -> Iterator[bytes]:
                for block in blocks:
                    report(file.tell())
                    yield block

            return validate_members(items, limit, lambda path, blocks: sink(path, reported(blocks)))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the open file. Damage that the block finds is raised as BadArchive, now and from then on."""
        if self.error:
            raise self.error
        try:
            with open(self._file, "rb") as file:
                yield file
        except (OSError, TypeError, AttributeError, *CORRUPT_ARCHIVE_ERRORS) as error:
            if _is_bug(error):
                raise
            self.error = BadArchive(self.path, _describe_error(error))
            raise self.error from error


def _is_bug(error: Exception) -> bool:
    """Return True for a programming error, unless corrupt data made tarfile or zipfile raise it."""
    return isinstance(error, (TypeError, AttributeError)) and not is_raised_in(error, "tarfile", "zipfile")


def _describe_error(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "it is truncated"
    text = (error.strerror if isinstance(error, OSError) else "") or str(error)
    is_explained = type(error) is ValueError or isinstance(error, PermissionError)
    return text if is_explained else f"it is truncated or damaged ({text})"


def validate_members(items: Iterable[RawMember], limit: int, sink: Sink) -> list[Member]:
    """Pass each file to `sink` and return the members, sorted. Raise ValueError at the first unsafe one."""
    members: dict[str, Member] = {}
    for count, item in enumerate(items):
        path = _safe_path(item.path)
        limit -= item.size
        if limit < 0:
            raise bomb_error(f"with its member {item.path} it unpacks")
        if count >= _MAX_MEMBERS:
            raise ValueError(f"it has over {_MAX_MEMBERS} members, like a decompression bomb")
        if item.kind == MemberKind.OTHER:
            continue  # directories are made as needed, and devices never
        if item.kind == MemberKind.HARDLINK and path in members and path == _safe_path(item.target):
            continue  # how GNU tar stores a file that it was given twice
        if not path or path in members:
            raise ValueError(f"it has the member {path} twice" if path else "a member has no name")
        if item.content:
            members[path] = Member(path, _hash_into(item.content, path, sink), item.size, item.executable)
        elif item.kind == MemberKind.LINK:
            members[path] = Member(path, target=_safe_link_target(path, item.target))
        elif original := members.get(_safe_path(item.target)):
            members[path] = original._replace(path=path)
        else:
            raise ValueError(f"its member {item.path} is a hard link to {item.target}, which is missing")
    _check_parents(members)
    return sorted(members.values())


def _safe_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise ValueError(f"its member {name} would land outside the store")
    if "\0" in name or len(name) > _MAX_PATH_LENGTH or any(len(part) > _MAX_NAME_LENGTH for part in parts):
        raise ValueError(f"its member {name[:100]!r} has an invalid file name")
    return "/".join(parts)


def _safe_link_target(path: str, target: str) -> str:
    """Validate a link's target. An absolute one is allowed: it is relative to the package's root."""
    if len(target) > _MAX_PATH_LENGTH:
        raise ValueError(f"its member {path} is a link whose target is too long")
    resolved = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    if not target or resolved.split("/")[0] == "..":
        raise ValueError(f"its member {path} is a link to {target or 'nothing'}, outside the store")
    return target


def _hash_into(content: IO[bytes], path: str, sink: Sink) -> str:
    digest = hashlib.sha256()

    def blocks() -> Iterator[bytes]:
        while block := content.read(BLOCK_SIZE):
            digest.update(block)
            yield block

    sink(path, blocks())
    return f"sha256:{digest.hexdigest()}"


def _check_parents(members: dict[str, Member]) -> None:
    for path in members:
        parent = path
        while parent := posixpath.dirname(parent):
            if parent in members:
                message = f"its member {path} would be written through {parent}, which is not a directory"
                raise ValueError(message)


def _json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class _CacheEntry:
    """A cached JSON value about a file, valid until the file changes. Cache failures only cost time."""

    def __init__(self, archive: Path, topic: str) -> None:
        facts = tarball_facts(), toolkit_facts().tree.markers  # a user's data changes how a tarball is read
        self._stamp = f"{stamp(os.stat(archive))} {_json_digest(facts)}".encode()
        self._key = f"{topic} of {archive}"

    def read(self) -> Any:
        recorded, _, value = (cache.load(_CACHE_TOPIC, self._key) or b"").partition(b"\n")
        return json.loads(value) if recorded == self._stamp else None

    def write(self, value: object) -> None:
        cache.save(_CACHE_TOPIC, self._key, self._stamp + b"\n" + json.dumps(value).encode())

    def discard(self) -> None:
        cache.discard(_CACHE_TOPIC, self._key)
