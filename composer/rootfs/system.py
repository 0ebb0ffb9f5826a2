"""The base system that a root takes its packages from: installed packages, package files, or both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from composer import log
from composer.errors import ComposerError
from composer.plan.libraries import HostLibraries
from composer.rootfs.installed import InstalledSystem, os_release
from composer.rootfs.package_files import PackagedFile, PackageFiles, is_archive, library_paths, unpacked_path
from composer.sources.model import BadArchive, ListedFile, Package, Relations, Source
from composer.spec.facts import root_facts
from composer.spec.fields import DISTRO_FORMATS, PACKAGE_DATABASES, PackageFormat, SourceKind
from composer.versions import Numbers, parse_version


class BaseSystem:
    """The packages of one format. Where several sources have a name, the first one's package counts."""

    def __init__(
        self,
        installed: InstalledSystem | None,
        sources: Sequence[Source] = (),
        package_format: PackageFormat | None = None,
    ) -> None:
        """Combine `installed`, which comes last unless it is among `sources`, with their package files."""
        self.installed = installed
        self.format = installed.source.contents.format if installed else package_format
        self.archive_sources = [source for source in sources if self.format in _archive_formats(source)]
        self.is_host_implied = installed is not None and installed.source not in sources
        self.packages: dict[str, Package] = {}
        for source in (*sources, *([installed.source] if installed else ())):
            if source in self.archive_sources or (installed and source is installed.source):
                for package in source.contents.packages:  # archives are listed newest first
                    if package.format == self.format:
                        self.packages.setdefault(package.name, package)
        self.archives = PackageFiles(filter(is_archive, self.packages.values()))
        labels = [source.name for source in self.archive_sources] + ([installed.label] if installed else [])
        self.label = " and ".join(filter(None, (", ".join(labels[:-1]), *labels[-1:])))

    def files(self, package: Package) -> tuple[ListedFile, ...]:
        try:
            return package.files
        except BadArchive:
            raise
        except (OSError, ValueError) as error:
            raise self._damaged_record_error(package, error) from error

    def relations(self, package: Package) -> Relations:
        try:
            return package.read_relations()
        except ValueError as error:
            raise self._damaged_record_error(package, error) from error

    def providers(self, name: str) -> list[Package]:
        """Return the packages that provide a package name, a virtual name or a file path."""
        if name in self.packages:
            return [self.packages[name]]
        if name.startswith("/") and name not in self._providers_by_name:
            spellings = (name, name.removeprefix("/usr"), f"/usr{name}")
            if found := self.find_archived(*spellings):
                return [found.package]
            return list(self._installed_owners(spellings))[:1]
        return self._providers_by_name.get(name, [])

    def find_archived(self, *paths: str) -> PackagedFile | None:
        """Return the file that one of `paths` leads to, if a package file is to supply it."""
        if not self.archives.packages:
            return None
        if self.installed and any(map(self.installed.root.resolve, paths)):
            # Spare the listing of archives, but for one that replaces the file's installed package.
            return self.archives.find(paths, filter(is_archive, self._installed_owners(paths)))
        return self.archives.find(paths)

    def find_library(self, soname: str) -> str | None:
        """Return the path, inside the system, at which its loader finds `soname`."""
        if self.installed and (path := self.installed.find_library(soname)):
            return path
        paths = library_paths(soname)
        found = self.archives.find(paths)
        return next((f"/{path}" for path in paths if found and self.archives.find([path], ())), None)

    def real_path(self, path: str) -> str | None:
        """Return the host path of a file, unpacking it if need be."""
        if found := self.find_archived(path):
            return unpacked_path(found.package, found.member)
        return self.installed.root.resolve(path) if self.installed else None

    @cached_property
    def release(self) -> dict[str, str]:
        return os_release(self.installed.root) if self.installed else self.archives.release()

    @cached_property
    def glibc(self) -> Numbers:
        """Return the release of the C library, which tells apart a distribution's releases."""
        package = self.archives.c_library()
        if not package and self.installed and (path := self.installed.find_library("libc.so.6")):
            package = next(self._installed_owners([path]), None)
        return parse_version(package.version)[:2] if package else ()

    def is_like(self, other: InstalledSystem | None) -> bool:
        """Return True unless `other` is known to be another distribution or another release."""
        if other is None or other.source.contents.format != self.format:
            return False
        return self.glibc in ((), BaseSystem(other).glibc)

    def _installed_owners(self, paths: Sequence[str]) -> Iterator[Package]:
        """Yield the packages of the installed files among `paths`, or the archives that replace them."""
        if installed := self.installed:
            real_paths = dict.fromkeys(filter(None, map(installed.root.resolve, paths)))
            yield from (self.packages[owner.name] for owner in map(installed.owner, real_paths) if owner)

    @cached_property
    def _providers_by_name(self) -> dict[str, list[Package]]:
        provided = defaultdict(list)
        for package in sorted(self.packages.values(), key=lambda item: (not is_archive(item), item.name)):
            for name in self.relations(package).provides:
                provided[name].append(package)
        return dict(provided)

    def _damaged_record_error(self, package: Package, error: Exception) -> ComposerError:
        label = self.installed.label if self.installed else self.label
        message = f"cannot read the record of {package.name} on {label}: {error}"
        return ComposerError(message, "reinstall that package")


def choose_base_system(sources: Sequence[Source], wanted: Sequence[str] = ()) -> BaseSystem:
    """Return the system of the first source with a C library (CUDA alone has none), else of the host.

    `wanted` are the packages that the profile names.
    """
    listed = next(_complete_systems(sources), None)
    earlier = sources[: sources.index(listed.source)] if listed else sources
    formats = dict.fromkeys(kind for source in earlier for kind in _archive_formats(source))
    alone = [BaseSystem(None, sources, kind) for kind in formats]
    if files := next((system for system in alone if system.glibc), None):
        # Debian's packages do not depend on a shell, so without one the files were not meant as a system.
        has_shell = files.archives.named(root_facts().shell_packages)
        installed = listed or (None if has_shell else host_system())
        return BaseSystem(installed, sources) if files.is_like(installed) else files
    if installed := listed or host_system():
        system = BaseSystem(installed, sources)
        lacking = [name for name in wanted if alone and not system.providers(name)]
        # Files of another distribution cannot be mixed in. Choose them, to say what else they need.
        return next((files for files in alone if files.packages.keys() & lacking), system)
    if alone:
        return alone[0]
    message = "a root is made of a distribution's packages, and this machine has no dpkg, rpm or pacman"
    hint = "add a directory of .deb, .rpm or .pkg.tar.zst files, or a system's root, to the sources"
    raise ComposerError(f"{message} database", hint)


def host_system() -> InstalledSystem | None:
    return InstalledSystem.from_path(Path("/"))


def _complete_systems(sources: Sequence[Source]) -> Iterator[InstalledSystem]:
    for system in (InstalledSystem(source) for source in sources if source.kind in PACKAGE_DATABASES):
        if system.find_library("libc.so.6"):
            yield system
        else:
            log.debug("not using %s as the base system: it has no libc", system.label)


def _archive_formats(source: Source) -> list[PackageFormat]:
    packages = source.contents.packages if source.kind == SourceKind.ARCHIVES else ()
    return [kind for kind in DISTRO_FORMATS if any(package.format == kind for package in packages)]


class SystemLibraries(HostLibraries):
    """The libraries that a prefix can rely on when it will run on a system other than the host."""

    def __init__(self, system: BaseSystem, *, or_host: bool = False) -> None:
        """With `or_host`, fall back to the host: the root's owner can still install what it lacks."""
        super().__init__()
        self._system, self._or_host = system, or_host

    def find(self, soname: str) -> str | None:
        if path := self._system.find_library(soname):
            return self._system.real_path(path)
        return super().find(soname) if self._or_host else None
