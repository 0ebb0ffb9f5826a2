"""Package files that are not installed, presented as if they were installed together.

Each is unpacked into a directory of its own, yet a dev package's links lead into its runtime package.
So links are followed through the archives' listings, not on disk.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from composer import machine
from composer.fs import tracked
from composer.fs.sysroot import Sysroot, follow_listed_links
from composer.layout import is_prefix
from composer.sources import distro
from composer.sources.model import (
    BadArchive,
    ListedFile,
    Package,
    Relations,
    SourceContents,
    wrong_architecture,
)
from composer.spec.fields import PackageFormat
from composer.versions import parse_version

if TYPE_CHECKING:
    from composer.sources.archives.archive import Archive
    from composer.sources.archives.streams import ArchiveMetadata, Member

# Deep enough for a conda channel, and for a mirror of NVIDIA's COMPONENT/PLATFORM/ directories.
_SEARCH_DEPTH = 2
# micromamba 2 files a package under its channel's URL: SCHEME/HOST/CHANNEL/SUBDIR, or longer on a mirror.
_URL_SCHEMES, _URL_DEPTH = ("https", "http", "file", "oci", "s3"), 8
# A mirror has dozens of versions of a package, of which a build uses one.
_STAGED_VERSIONS = 3
_UNRECOGNISED = "it is neither a package nor named like one of NVIDIA's tarballs"
_DEPENDENCY_NAME = re.compile(r"[^\s<>=:]*")


def detect(path: Path) -> bool:
    return any(_find_archives(path, _SEARCH_DEPTH, is_top=True))


def is_mostly_archives(path: Path, new_directories: int = 0) -> bool:
    """Return True if a directory holds mostly archives, even if a few were unpacked in it."""
    try:
        files = sum(1 for _ in _find_archives(path, 0))
        directories = sum(tracked.is_dir(item.path) for item in tracked.list_directory(path))
        return files > 0 and files >= directories + new_directories
    except OSError:
        return False


def read(path: Path) -> SourceContents:
    archives, passed_over, findings = ArchiveSet(), [], []
    for archive in _find_archives(path, _SEARCH_DEPTH, is_top=True):
        try:
            meta = archive.metadata
        except BadArchive as error:
            if archive.path == path:
                raise
            findings.append(error.finding)
            continue
        if meta is None and archive.path == path:
            raise BadArchive(path, _UNRECOGNISED, "unpack it, and give the directory as the source")
        if meta is None:
            name, root = archive.path.name, Sysroot(path)
            package = Package(name, "", PackageFormat.REDIST, root, tuple, on_disk=False)
            passed_over.append((package, _UNRECOGNISED))
        elif distro.is_native(meta.architecture):
            archives.roots.append(ArchiveRoot(archive, meta, archives))
        else:
            package = _archive_package(ArchiveRoot(archive, meta, archives))
            passed_over.append((package, wrong_architecture(meta.architecture)))
    archives.roots.sort(key=_version_key, reverse=True)
    versions: Counter[tuple[PackageFormat, str]] = Counter()
    for root in archives.roots:
        versions[key := (root.metadata.format, root.metadata.name)] += 1
        root.archive.is_worth_staging &= versions[key] <= _STAGED_VERSIONS
    return SourceContents(
        tuple(map(_archive_package, archives.roots)),
        library_directories=machine.library_directories(),
        findings=tuple(findings),
        passed_over=tuple(passed_over),
    )


def _find_archives(path: Path, depth: int, *, is_top: bool = False) -> Iterator[Archive]:
    # Every first build imports this module, and few need the decompressors.
    from composer.sources.archives.archive import Archive, format_of

    if (file_format := format_of(path.name)) and tracked.is_file(path):
        tracked.stat(path)
        yield Archive(path, file_format)
    elif depth >= 0 and tracked.is_dir(path) and (is_top or os.access(path, os.R_OK)):
        # Skip a prefix beside the downloads: it has no archives, and every build would list it again.
        names = [] if is_prefix(path) else [item.name for item in tracked.list_directory(path)]
        if "info" in names and tracked.is_file(path / "info/index.json"):
            has_file = any(tracked.is_file(f"{path}{suffix}") for suffix in (".conda", ".tar.bz2"))
            yield from [_unpacked_package(path)] if is_top or not has_file else []
            return
        is_cache = depth > 0 and (path.name == "pkgs" or "urls.txt" in names)
        for name in names:
            if not name.startswith("."):
                below = _URL_DEPTH if is_cache and name in _URL_SCHEMES else depth - 1
                yield from _find_archives(path / name, below)


def _unpacked_package(path: Path) -> Archive:
    from composer.sources.archives.unpacked import INDEX, UnpackedArchive

    for name in (INDEX, "info/paths.json"):
        tracked.stat(path / name)
    return UnpackedArchive(path)


def _version_key(root: ArchiveRoot) -> tuple[tuple[int, ...], list[int], list[int]]:
    """Return a sort key: upstream version, packager's revision, then the build number in the file name."""
    version, name = root.metadata.version, root.archive.path.name
    build = re.findall(r"_([0-9]{1,18})(?:\.conda|\.tar\.bz2|)$", name)
    return parse_version(version), list(map(int, re.findall(r"[0-9]{1,18}", version))), list(map(int, build))


def _archive_package(root: ArchiveRoot) -> Package:
    meta = root.metadata
    identity = meta.name, meta.version, meta.format
    return Package(*identity, root, root.files, meta.depends, on_disk=False, read_relations=root.relations)


class ArchiveSet:
    """The archives of one source."""

    def __init__(self) -> None:
        self.roots: list[ArchiveRoot] = []
        self.unpacker: Callable[[Archive], str] | None = None
        """A function that unpacks an archive and returns its directory. If None, nothing is unpacked."""
        self.lister: Callable[[Sequence[Archive]], None] | None = None
        """A function that lists archives in such a way that `unpacker` need not read them again."""


class ArchiveRoot(Sysroot):
    """The sysroot of one archive. Until it is unpacked, `path` is the archive's, for use in messages."""

    def __init__(self, archive: Archive, metadata: ArchiveMetadata, archive_set: ArchiveSet) -> None:
        super().__init__(archive.path)
        self.archive, self.metadata, self.archive_set = archive, metadata, archive_set
        self.is_unpacked = self.is_listed = False

    def files(self) -> list[ListedFile]:
        if self.archive_set.lister and not self.is_listed:
            self.archive_set.lister([self.archive])
        members = self.archive.members
        self.is_listed = True
        return [
            ListedFile(path, member.digest, member.size) if member.digest else ListedFile(path)
            for path, member in members.items()
            if member.digest or follow_member_links(path, members.get) not in self._own_directories
        ]

    def relations(self) -> Relations:
        meta, needs = self.metadata, self.metadata.needs
        if meta.format == PackageFormat.WHEEL:
            from composer.sources.archives.formats import wheel_needs

            with self.archive.open() as file:
                needs = wheel_needs(file)
        return Relations(needs, meta.provides, meta.architecture, meta.licence)

    def unpack(self) -> None:
        if not self.is_unpacked and self.archive_set.unpacker:
            self.path, self.is_unpacked = self.archive_set.unpacker(self.archive), True
            tracked.stat(os.path.dirname(self.path))  # `composer gc` may free it

    def resolve(self, relative: str) -> str | None:
        owner, path = self.find_owner(relative)
        real = owner.host_path(path) if owner and owner.is_unpacked else None
        if real:
            tracked.stat(real)
        return real

    def relative(self, real: str) -> str:
        owner = next((root for root in self.archive_set.roots if real.startswith(f"{root.path}/")), self)
        return posixpath.relpath(real, owner.path)

    def find_owner(self, relative: str) -> tuple[ArchiveRoot | None, str]:
        """Return the archive that holds the file `relative` resolves to, and the file's path in it."""
        if (member := self.archive.members.get(relative)) and member.digest:
            return self, relative  # no member lies below a link
        last = self

        def find(path: str) -> Member | None:
            nonlocal last
            if path in last._own_directories:
                return None
            if path not in last.archive.members:
                last = last._sibling_with(path) or last
            return last.archive.members.get(path)

        path = follow_member_links(relative, find) or ""
        return (last if path in last.archive.members else None), path

    def find_loadable(self, relative: str) -> Iterator[tuple[Sysroot, str]]:
        """Yield the matching files here and in dependencies, which are unpacked only now that they matter."""
        for root in self._with_dependencies():
            with suppress(BadArchive):
                root.files()
            wanted = posixpath.normpath(relative)
            wanted = next((one.target for one in root.metadata.alternatives if one.link == wanted), wanted)
            owner, path = root.find_owner(wanted) if root.is_listed else (None, "")
            if owner and (owner is root or wanted in root.archive.members):
                owner.unpack()
                yield from ([(owner, owner.host_path(path))] if owner.is_unpacked else [])

    @cached_property
    def _own_directories(self) -> set[str]:
        return member_directories(self.archive.members)

    def _siblings(self) -> list[ArchiveRoot]:
        return [root for root in self.archive_set.roots if root.metadata.format == self.metadata.format]

    def _sibling_with(self, path: str) -> ArchiveRoot | None:
        def closeness(root: ArchiveRoot) -> tuple[bool, bool, float]:
            similarity = SequenceMatcher(None, root.archive.path.name, self.archive.path.name).ratio()
            return root.metadata.version == self.metadata.version, root.is_unpacked, similarity

        owners = (root for root in self._siblings() if root.is_listed and path in root.archive.members)
        return max(owners, key=closeness, default=None)

    def _with_dependencies(self) -> Iterator[ArchiveRoot]:
        found = [self]
        for dependent in found:
            yield dependent
            required = _dependency_names(dependent.metadata.depends)
            found += [
                root
                for root in self._siblings()
                if root not in found
                and required & _dependency_names((root.metadata.name, *root.metadata.provides))
            ]


def _dependency_names(relations: tuple[str, ...]) -> set[str]:
    return {match[0] for relation in relations if (match := _DEPENDENCY_NAME.match(relation))}


def follow_member_links(path: str, find: Callable[[str], Member | None]) -> str | None:
    """Resolve links in `path` among the members that `find` returns. Directories are not members."""
    return follow_listed_links(path, lambda step: member.target if (member := find(step)) else "")


def member_directories(members: Mapping[str, Member]) -> set[str]:
    found = {""}
    for path in members:
        while (path := posixpath.dirname(path)) not in found:
            found.add(path)
    return found
