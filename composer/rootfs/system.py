"""The base system that a root takes its packages and host compiler from: the host, or another root."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from composer import log
from composer.elf.loader import Loader
from composer.errors import ComposerError
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.host.compilers import Compiler
from composer.plan.host_compiler import HostCompiler, c_driver_path, choose_host_compiler
from composer.plan.libraries import HostLibraries
from composer.resolve.problem import Resolution
from composer.rootfs.model import RootTree, usr_merged
from composer.sources.detect import load_reader, open_source
from composer.sources.model import ListedFile, Package, Relations, Source
from composer.spec.facts import root_facts
from composer.spec.fields import PACKAGE_DATABASES, PackageFormat
from composer.spec.profile import Profile, SourceSpec
from composer.versions import parse_version


class BaseSystem:
    """A sysroot with a dpkg, pacman or rpm database."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.root = Sysroot(source.path, confined=True)
        self.label = "this machine" if self.root.path == "/" else self.root.path
        packages = (package for package in source.contents.packages if package.format != PackageFormat.TREE)
        self.packages = {package.name: package for package in packages}
        self._loader = Loader(source.path)

    @classmethod
    def from_path(cls, path: Path) -> BaseSystem | None:
        """Open the system at `path`, or return None if it has no package database."""
        kind = next((kind for kind in PACKAGE_DATABASES if load_reader(kind).detect(path)), None)
        return cls(open_source(SourceSpec(path, str(path), kind))) if kind else None

    @classmethod
    def from_sources(cls, sources: Sequence[Source]) -> BaseSystem:
        """Return the first source that is a complete system (a CUDA-only one has no libc), else the host."""
        for system in (cls(source) for source in sources if source.kind in PACKAGE_DATABASES):
            if system.find_library("libc.so.6"):
                return system
            log.debug("not using %s as the base system: it has no libc", system.label)
        if host := cls.from_path(Path("/")):
            return host
        message = "a root is made of installed packages, and this machine has no dpkg, rpm or pacman database"
        raise ComposerError(message, "add a system root with a package database to the sources")

    def files(self, package: Package) -> tuple[ListedFile, ...]:
        try:
            return package.files
        except (OSError, ValueError) as error:
            raise self._damaged_record_error(package, error) from error

    def paths(self, package: Package) -> list[str]:
        """Return the package's paths, or [] if its record is damaged, so that a search can continue."""
        try:
            return [file.path for file in package.files]
        except (OSError, ValueError):
            return []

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
            real_paths = filter(None, map(self.root.resolve, spellings))
            return list(filter(None, map(self.owner, dict.fromkeys(real_paths))))[:1]
        return self._providers_by_name.get(name, [])

    def owner(self, real: str) -> Package | None:
        """Return the package that owns a real path, reading the likeliest packages' file lists first."""
        name = posixpath.basename(real)
        stem = re.split(r"[^a-z+]", name.lower())[0]
        for package in sorted(self.packages.values(), key=lambda item: (stem not in item.name, item.name)):
            if any(package.root.locate(path) == real for path in self.paths(package) if path.endswith(name)):
                return package
        return None

    def find_library(self, soname: str) -> str | None:
        """Return the path, inside the system, at which its loader finds `soname`."""
        found = self._loader.find(soname, list_hidden=False).found
        return found.path if found else None

    def path_in_root(self, real: str) -> str:
        """Convert the real path of one of this system's files to its path in a root."""
        return usr_merged(real[len(self.root.path) :].lstrip("/"))

    def install_hint(self, names: Iterable[str]) -> str:
        return " ".join((*self.source.contents.installer, *names))

    @cached_property
    def release(self) -> dict[str, str]:
        return os_release(self.root)

    @cached_property
    def _providers_by_name(self) -> dict[str, list[Package]]:
        provided = defaultdict(list)
        for _, package in sorted(self.packages.items()):
            for name in self.relations(package).provides:
                provided[name].append(package)
        return dict(provided)

    def _damaged_record_error(self, package: Package, error: Exception) -> ComposerError:
        message = f"cannot read the record of {package.name} on {self.label}: {error}"
        return ComposerError(message, "reinstall that package")


class SystemLibraries(HostLibraries):
    """The libraries that a prefix can rely on when it will run on a system other than the host."""

    def __init__(self, system: BaseSystem, *, or_host: bool = False) -> None:
        """With `or_host`, fall back to the host: the root's owner can still install what it lacks."""
        super().__init__()
        self._system, self._or_host = system, or_host

    def find(self, soname: str) -> str | None:
        if path := self._system.find_library(soname):
            return self._system.root.resolve(path)
        return super().find(soname) if self._or_host else None


class PackagedCompiler(NamedTuple):
    compiler: Compiler
    package: Package


def os_release(root: Sysroot) -> dict[str, str]:
    real = root.resolve("etc/os-release") or root.resolve("usr/lib/os-release")
    text = optional_text(Path(real)) if real else ""
    return dict(re.findall(r"""^(\w+)=["']?(.*?)["']?[ \t]*$""", text, re.MULTILINE))


def choose_packaged_compiler(
    resolution: Resolution, system: BaseSystem, preferred: Sequence[Package] = ()
) -> tuple[HostCompiler, PackagedCompiler | None]:
    """Return nvcc's host compiler settings, and the compiler to add to the root, if any."""
    compilers = _PackagedCompilers(system)
    favourites = (compiler for compiler, package in compilers.packages.items() if package in preferred)
    host = choose_host_compiler(resolution, compilers, favourites)
    chosen = host.chosen or compilers.identify(host.path)
    return host, chosen and PackagedCompiler(chosen, compilers.packages[chosen])


def add_compiler_aliases(tree: RootTree, compiler: Compiler) -> None:
    """Link cc and c++ (and gcc and g++), or make and CMake would find no compiler in a g++-11-only root."""
    directory, name = posixpath.split(compiler.path)
    c_name = c_driver_path(name)
    names = {"c++": name, "cc": c_name} | ({"g++": name, "gcc": c_name} if compiler.family == "gcc" else {})
    for alias, actual in names.items():
        if target := tree.resolve(f"{directory}/{actual}"):
            tree.add_link(f"usr/bin/{alias}", target)


class _PackagedCompilers:
    """The compilers in a system's packages, known without running them."""

    def __init__(self, system: BaseSystem) -> None:
        self._system = system
        self.description = f"the packages of {system.label} have"
        self.packages = dict(sorted(_installed_compilers(system), key=itemgetter(0), reverse=True))

    def requested(self, profile: Profile) -> str:
        name, root = profile.host_compiler, self._system.root
        real = root.resolve(name.removeprefix(root.path) if "/" in name else f"usr/bin/{name}")
        paths = sorted(compiler.path for compiler in self.packages)
        if matches := [path for path in paths if real and root.resolve(path) == real]:
            return min(matches, key=lambda path: posixpath.basename(path) != posixpath.basename(name))
        others = ", ".join(map(posixpath.basename, paths))
        message = f"{profile.label} names the host compiler {name}, which no package on {self._system.label}"
        hint = f"install it, or name one of: {others}" if others else "install it"
        raise ComposerError(f"{message} provides", hint)

    def identify(self, path: str) -> Compiler | None:
        return next((compiler for compiler in self.packages if compiler.path == path), None)

    def default(self) -> Compiler | None:
        return self.identify(root_facts().default_compiler)

    def installed(self) -> Iterable[Compiler]:
        return self.packages


def _installed_compilers(system: BaseSystem) -> Iterator[PackagedCompiler]:
    facts = root_facts()
    for name, package in sorted(system.packages.items()):
        for file in system.files(package) if name in facts.compiler_packages else ():
            for family, globs in facts.compilers.items():
                if usr_merged(file.path) in globs:
                    version = parse_version(package.version.rpartition(":")[2].partition("-")[0]) or (0,)
                    yield PackagedCompiler(Compiler(f"/{usr_merged(file.path)}", family, version), package)
