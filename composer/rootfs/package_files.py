"""A distribution's package files, seen as the system that installing them all would make.

Listing an archive takes as long as unpacking it, so a search lists only as many as it has to.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from composer.fs.sysroot import follow_listed_links
from composer.machine import library_directories
from composer.rootfs.installed import name_stem, read_os_release
from composer.rootfs.model import usr_merged
from composer.sources.archives.source import ArchiveRoot
from composer.sources.archives.streams import Member
from composer.sources.model import BadArchive, Package
from composer.spec.facts import root_facts
from composer.spec.globs import Globs


class PackagedFile(NamedTuple):
    package: Package
    member: Member
    links: Mapping[str, str]
    """The links that led to it, each with its target."""

    @property
    def path(self) -> str:
        """Return the file's path in a root."""
        return usr_merged(self.member.path)


class PackageFiles:
    """Archives of one format, at most one for each package name."""

    def __init__(self, packages: Iterable[Package]) -> None:
        self.packages = {package.name: package for package in packages}
        self._listed: set[Package] = set()
        self._files: dict[str, tuple[Package, Member]] = {}
        self._links = {name: f"usr/{name}" for name in root_facts().merged}
        self._alternatives = dict(reversed(alternatives(self.packages.values())))

    def named(self, names: Globs) -> list[Package]:
        return [package for name, package in self.packages.items() if name in names]

    def find(self, paths: Sequence[str], among: Iterable[Package] | None = None) -> PackagedFile | None:
        """Return the file that one of `paths` leads to.

        The search covers the archives that are listed already, and then those in `among`, by default all.
        """
        stem = name_stem(paths[0])
        pending = set(self.packages.values() if among is None else among) - self._listed
        likeliest = sorted(pending, key=lambda item: (stem not in item.name, _size(item), item.name))
        for package in chain([None], likeliest):
            if package:
                self.add_listing(package)
            if found := next(filter(None, map(self._resolve, paths)), None):
                return found
        return None

    def add_listing(self, package: Package) -> None:
        """Make a package's files known to later searches."""
        if package in self._listed:
            return
        self._listed.add(package)
        with suppress(BadArchive):  # an error only if the root needs that package
            for member in archive_root(package).archive.members.values():
                path = usr_merged(member.path)
                if not member.target:
                    self._files.setdefault(path, (package, member))
                elif path != link_target(member):
                    self._links.setdefault(path, link_target(member))

    def c_library(self) -> Package | None:
        found = self.find(library_paths("libc.so.6"), self.named(root_facts().libc_packages))
        return found.package if found else None

    def release(self) -> dict[str, str]:
        found = self.find(("usr/lib/os-release", "etc/os-release"), self.named(root_facts().release_packages))
        return read_os_release(unpacked_path(found.package, found.member) if found else None)

    def _resolve(self, path: str) -> PackagedFile | None:
        links = {}

        def read_link(step: str) -> str:
            target = None if step in self._files else self._links.get(step, self._alternatives.get(step))
            if target is None:
                return ""
            links[step] = target
            return f"/{target}"

        file = self._files.get(follow_listed_links(path, read_link) or "")
        return PackagedFile(*file, links) if file else None


def is_archive(package: Package) -> bool:
    return isinstance(package.root, ArchiveRoot)


def archive_root(package: Package) -> ArchiveRoot:
    assert isinstance(package.root, ArchiveRoot)
    return package.root


def members(package: Package) -> Iterator[Member]:
    return iter(archive_root(package).archive.members.values())


def unpacked_path(package: Package, member: Member) -> str:
    """Return the host path of a file in an archive, which is unpacked if need be."""
    root = archive_root(package)
    root.unpack()
    return root.host_path(member.path)


def link_target(member: Member) -> str:
    """Return the path in a root that a link leads to."""
    target = posixpath.join("/", posixpath.dirname(member.path), member.target)
    return usr_merged(posixpath.normpath(target).lstrip("/"))


def alternatives(packages: Iterable[Package]) -> list[tuple[str, str]]:
    """Return each link that the packages' install scripts would make and its target, best first."""
    listed = (item for package in packages for item in archive_root(package).metadata.alternatives)
    best_first = sorted(listed, key=lambda item: (-item.priority, item))
    return [(usr_merged(item.link), usr_merged(item.target)) for item in best_first]


def library_paths(soname: str) -> list[str]:
    return [f"{directory}/{soname}" for directory in library_directories()]


def _size(package: Package) -> int:
    with suppress(OSError):
        return archive_root(package).archive.path.stat().st_size
    return 0
