"""A package file: its metadata, its validated listing and its extraction."""

import hashlib
import json
import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from composer import log, progress
from composer.errors import is_raised_in
from composer.fs import cache
from composer.fs.tracked import stamp, try_stat
from composer.sources.archives.bounds import MemberCounter, OverLimit, bomb_error, size_limit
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
)
from composer.sources.model import UNPRINTABLE, BadArchive, is_unprintable
from composer.spec.facts import tarball_facts, toolkit_facts
from composer.spec.fields import PackageFormat
from composer.spec.limits import MAX_ARCHIVE_DEPTH

# Increment this whenever a reader would list the same file differently.
_CACHE_TOPIC = "archives-3"
_PROGRESS_MIN_SIZE = 10**7
READING, UNPACKING = "reading", "unpacking"
_MAX_NAME_LENGTH, _MAX_PATH_LENGTH = 255, 2048

_Part = TypeVar("_Part")
Sink = Callable[[str, Iterator[bytes]], None]
"""A function that takes a file's validated path and consumes all of its content."""
Report = Callable[[int], None]
"""A function that takes the number of the archive's bytes read so far."""


def format_of(name: str) -> ArchiveFormat | None:
    return next((file_format for file_format in FORMATS if name.endswith(file_format.suffixes)), None)


def reading_task(verb: str, subject: str, size: int) -> AbstractContextManager[Report]:
    """Return a progress task, which is silent if it only lists something small."""
    if verb == READING and size < _PROGRESS_MIN_SIZE:
        return nullcontext(lambda _: None)
    return progress.task(f"{verb} {subject}", size)


class Archive:
    """A package file. Any problem with it raises BadArchive."""

    def __init__(self, path: Path, file_format: ArchiveFormat) -> None:
        self.path = path
        self._format = file_format
        self._file = path
        """The file that is opened, and whose timestamps say if the cached listing is current."""
        self.error: BadArchive | None = None
        self.is_worth_staging = True
        """Whether to write its files while listing it, on the chance that it is chosen."""
        # Not a cached_property, which before Python 3.12 lets only one thread in at a time.
        self._members: dict[str, Member] | None = None

    @property
    def size(self) -> int:
        return status.st_size if (status := try_stat(self._file)) else 0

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

    @property
    def members(self) -> Mapping[str, Member]:
        if self._members is None and not self.has_listing():
            with self.task(READING) as report:
                self.ensure_listed(report)
        assert self._members is not None
        return self._members

    @cached_property
    def address(self) -> str:
        """Return a digest of all members, so that equal content has one address however it was packed."""
        return _json_digest(list(self.members.values()))

    def has_listing(self) -> bool:
        """Return True if `members` is known, here or in the cache, without reading the archive."""
        if self._members is None:
            with self.open():
                if (rows := _CacheEntry(self._file, "members").read()) is not None:
                    self._members = {member.path: member for member in map(Member._make, rows)}
        return self._members is not None

    def ensure_listed(self, report: Report) -> None:
        if not self.has_listing():
            self.read(lambda _, blocks: deque(blocks, maxlen=0).clear(), report)

    def read(self, sink: Sink, report: Report) -> None:
        """Pass every file to `sink`. The first reading makes the listing, and a later one must match it."""
        with self.open() as file:
            cache_entry = _CacheEntry(self._file, "members")
            if self._members is None:
                log.debug("listing %s, which is not in the cache", self.path)

            def reported(parts: Iterator[_Part]) -> Iterator[_Part]:
                for part in parts:
                    report(file.tell())
                    yield part

            items = reported(self._format.read_members(file, self.path.name))
            rows = validate_members(
                items, self._size_limit(file), lambda path, data: sink(path, reported(data))
            )
            if self._members is None:
                cache_entry.write(rows)
                self._members = {member.path: member for member in rows}
            elif rows != list(self._members.values()):
                cache_entry.discard()
                raise ValueError("it changed while it was being read")

    def task(self, verb: str) -> AbstractContextManager[Report]:
        return reading_task(verb, self.path.name, self.size)

    def _size_limit(self, file: IO[bytes]) -> int:
        return size_limit(file)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the open file. Damage that the block finds is raised as BadArchive, now and from then on."""
        if self.error:
            raise self.error
        try:
            with open(self._file, "rb") as file:
                yield file
        except (OSError, TypeError, AttributeError, MemoryError, *CORRUPT_ARCHIVE_ERRORS) as error:
            if _is_bug(error):
                raise
            self.error = _refusal(self.path, error)
            raise self.error from error


def _is_bug(error: Exception) -> bool:
    """Return True for a programming error, unless corrupt data made tarfile or zipfile raise it."""
    return isinstance(error, (TypeError, AttributeError)) and not is_raised_in(error, "tarfile", "zipfile")


def _refusal(path: Path, error: Exception) -> BadArchive:
    if isinstance(error, MemoryError):
        return BadArchive(path, "there is not enough memory to read it", "allow more memory, or remove it")
    if isinstance(error, OverLimit):
        return BadArchive(path, str(error), "remove it, or unpack it and give the directory as the source")
    return BadArchive(path, _describe_error(error))


def _describe_error(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "it is truncated"
    text = (error.strerror if isinstance(error, OSError) else "") or str(error)
    is_explained = type(error) is ValueError or isinstance(error, PermissionError)
    return text if is_explained else f"it is truncated or damaged ({text})"


def validate_members(items: Iterable[RawMember], limit: int, sink: Sink) -> list[Member]:
    """Pass each file to `sink` and return the members, sorted. Raise ValueError at the first unsafe one."""
    members: dict[str, Member] = {}
    directories, counter = {""}, MemberCounter()
    for item in items:
        path = _safe_path(item.path)
        limit -= item.size
        if limit < 0:
            raise bomb_error(f"with its member {item.path} it unpacks")
        if item.kind != MemberKind.OTHER:
            counter.add(path, item.target)
        directory = path if item.kind == MemberKind.OTHER else posixpath.dirname(path)
        while directory not in directories:
            counter.add(directory)
            directories.add(directory)
            directory = posixpath.dirname(directory)
        if item.kind == MemberKind.OTHER:
            continue  # directories are made as needed, and devices never
        if item.kind == MemberKind.HARDLINK and path in members and path == _safe_path(item.target):
            continue  # how GNU tar stores a file that it was given twice
        if not path or path in members:
            raise ValueError(f"it has the member {path} twice" if path else "a member has no name")
        if item.content:
            members[path] = Member(
                path, _hash_into(item.content, item.size, path, sink), item.size, item.executable
            )
        elif item.kind == MemberKind.LINK:
            members[path] = Member(path, target=_safe_link_target(path, item.target))
        elif original := members.get(_safe_path(item.target)):
            counter.add_text(original.target)
            members[path] = original._replace(path=path)
        else:
            raise ValueError(f"its member {item.path} is a hard link to {item.target}, which is missing")
    if not directories.isdisjoint(members):
        _check_parents(members)
    return sorted(members.values())


def _safe_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise ValueError(f"its member {name} would land outside the store")
    if len(parts) > MAX_ARCHIVE_DEPTH:
        raise OverLimit("it has a path that is over {} levels deep", "MAX_ARCHIVE_DEPTH")
    encoded = os.fsencode(name)
    if (
        "\0" in name
        or len(encoded) > _MAX_PATH_LENGTH
        or max(map(len, encoded.split(b"/"))) > _MAX_NAME_LENGTH
    ):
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


def _hash_into(content: IO[bytes], size: int, path: str, sink: Sink) -> str:
    digest = hashlib.sha256()

    def blocks() -> Iterator[bytes]:
        remaining = size
        while block := content.read(BLOCK_SIZE):
            digest.update(block)
            remaining -= len(block)
            yield block
        if remaining:
            raise ValueError(f"its member {path} does not have its stated size")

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
