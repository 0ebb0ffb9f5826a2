"""Code shared by the readers of distro package databases, and the search for unowned files."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from composer import machine
from composer.findings import Finding
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.machine import library_directories
from composer.sources import model
from composer.sources.model import UNPRINTABLE, ListedFile, Package, SourceContents, damaged_metadata
from composer.spec.fields import PackageFormat

_HEADER_DIRECTORIES = ("usr/local/include", "usr/include")

Command = tuple[str, ...]
OwnedPaths = Callable[[], Iterable[str]]
"""A function that lists every path that a package owns under the root, perhaps with a leading slash."""


def is_native(architecture: str) -> bool:
    """Return True if this dpkg, rpm or pacman architecture name matches the host."""
    host = machine.host()
    return architecture in ("", "all", "any", "noarch", host.debian) or architecture.startswith(host.name)


@dataclass
class PackageDatabase:
    """The packages and findings that a reader has collected under one root."""

    root: Sysroot
    format: PackageFormat
    packages: list[Package] = field(default_factory=list)
    passed_over: list[tuple[Package, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, package: Package, architecture: str, skip_reason: str = "") -> None:
        if model.is_unprintable(package.name, package.version):
            self.findings.append(damaged_metadata(f"{str(package)!a} under {self.root.path}", UNPRINTABLE))
        elif reason := skip_reason if is_native(architecture) else model.wrong_architecture(architecture):
            self.passed_over.append((package, reason))
        else:
            self.packages.append(package)

    def contents(self, owned: OwnedPaths, installer: Command, reinstaller: Command = ()) -> SourceContents:
        sudo = ("sudo",) if os.geteuid() else ()
        launcher = sudo if self.root.path == "/" else (*sudo, "chroot", self.root.path)
        # Files from installer scripts or `make install` form one tree, for recipes' globs to match.
        files = partial(_find_unowned, self.root, owned)
        return SourceContents(
            (*self.packages, Package("unowned files", "", PackageFormat.TREE, self.root, files)),
            self.format,
            (*launcher, *installer),
            library_directories(),
            tuple(self.findings),
            tuple(self.passed_over),
            reinstaller=(*launcher, *reinstaller) if reinstaller else (),
        )


def _find_unowned(root: Sysroot, owned: OwnedPaths) -> list[ListedFile]:
    seen: set[str] = set()
    found: dict[str, str] = {}
    for directory in _HEADER_DIRECTORIES:
        found.update(_walk_files(root, directory, seen, deep=True))
    for directory in ("usr/local/lib64", "usr/local/lib", *library_directories()):
        found.update(_walk_files(root, directory, seen, deep=False))
        found.update(_walk_files(root, f"{directory}/stubs", seen, deep=False))
    top = root.path.rstrip("/")
    names = {real.rpartition("/")[2] for real in found.values()}
    # With a merged /usr, a package may list lib/x for what is found as usr/lib/x.
    unaliased = {path: real for path, real in found.items() if real == f"{top}/{path}"}
    owned_paths = {
        unaliased.get(path.lstrip("/")) or root.locate(path)
        for path in owned()
        if path.rpartition("/")[2] in names
    }
    # Compare link targets, because no package owns the links that ldconfig and update-alternatives make.
    return [ListedFile(path) for path, real in found.items() if real not in owned_paths]


def _walk_files(root: Sysroot, top: str, seen: set[str], *, deep: bool) -> Iterator[tuple[str, str]]:
    """Yield each file's path under the root, with its real path."""
    pending = [(top, root.resolve(top))]
    for relative, directory in pending:
        if directory is None or directory in seen:
            continue
        seen.add(directory)
        try:
            items = tracked.list_directory(directory)
        except OSError:
            continue
        for item in items:
            path = f"{relative}/{item.name}"
            if item.is_symlink():
                if (real := root.resolve(path)) and os.path.isfile(real):
                    yield path, real
            elif not item.is_dir():
                yield path, item.path
            elif deep:
                pending.append((path, item.path))
