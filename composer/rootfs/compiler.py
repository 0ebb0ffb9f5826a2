"""A root's host compiler: the choice among a system's packages, and whether it is complete."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from composer.errors import ComposerError
from composer.host.compilers import Compiler
from composer.plan.host_compiler import HostCompiler, c_driver_path, choose_host_compiler, limits_of
from composer.resolve.problem import Resolution
from composer.rootfs.lacking import Need, as_advice, distro_facts, package_fix
from composer.rootfs.model import RootTree, usr_merged
from composer.rootfs.system import BaseSystem
from composer.sources.model import Package
from composer.spec.facts import root_facts
from composer.spec.globs import glob_filter
from composer.spec.profile import Profile
from composer.versions import parse_version

# The version in the path of one of gcc's own files, since a root may hold several releases.
_GCC_RELEASE = re.compile(r"/(?:gcc/[^/]+|c\+\+)/([0-9]+)[0-9.]*/")


class PackagedCompiler(NamedTuple):
    compiler: Compiler
    package: Package


def choose_packaged_compiler(
    resolution: Resolution, system: BaseSystem, preferred: Sequence[Package] = ()
) -> tuple[HostCompiler, PackagedCompiler | None]:
    """Return nvcc's host compiler settings, and the compiler to add to the root, if any."""
    compilers = _PackagedCompilers(system)
    favourites = (compiler for compiler, package in compilers.packages.items() if package in preferred)
    host = choose_host_compiler(resolution, compilers, favourites)
    chosen = host.chosen or compilers.identify(host.path)
    return host, chosen and PackagedCompiler(chosen, compilers.packages[chosen])


def compiler_need(resolution: Resolution, system: BaseSystem) -> Need:
    """Return the packages of the compilers that nvcc supports, best first."""
    limits = limits_of(resolution)
    assert limits is not None
    facts = distro_facts(system)
    majors = range(limits.newest.get("gcc", 0), 0, -1)
    supported = [major for major in majors if limits.supports(Compiler("", "gcc", (major,)))]
    if not supported or not (facts.satisfy or any(_packaged_compilers(system))):
        return (facts.compiler,)
    return tuple(facts.versioned_compiler.render(major=major) for major in supported)


def add_compiler_aliases(tree: RootTree, compiler: Compiler) -> None:
    """Link cc and c++ (and gcc and g++), or make and CMake would find no compiler in a g++-11-only root."""
    directory, name = posixpath.split(compiler.path)
    c_name = c_driver_path(name)
    names = {"c++": name, "cc": c_name} | ({"g++": name, "gcc": c_name} if compiler.family == "gcc" else {})
    for alias, actual in names.items():
        if target := tree.resolve(f"{directory}/{actual}"):
            tree.add_link(f"usr/bin/{alias}", target)


def compiler_parts(tree: RootTree, compiler: Compiler) -> dict[str, str | None]:
    """Map the name of each file that compiling and linking need to its real path in the root, or None."""
    parts = root_facts().compiler_parts
    found = {posixpath.basename(compiler.path): tree.resolve(compiler.path)}
    for glob in (*parts.get("any", ()), *parts.get(compiler.family, ())):
        name = posixpath.basename(glob)
        paths = glob_filter([path for path in tree.entries if path.endswith(f"/{name}")], glob)
        own = (path for path in paths if not _is_of_another_release(path, compiler))
        found[name] = next(filter(None, map(tree.resolve, own)), None)
    return found


def _is_of_another_release(path: str, compiler: Compiler) -> bool:
    match = _GCC_RELEASE.search(path) if compiler.family == "gcc" else None
    return match is not None and int(match[1]) != compiler.version[0]


class _PackagedCompilers:
    """The compilers in a system's packages, known without running them."""

    def __init__(self, system: BaseSystem) -> None:
        self._system = system
        self.description = f"the packages of {system.label} have"
        self.packages = dict(sorted(_packaged_compilers(system), key=itemgetter(0), reverse=True))

    def requested(self, profile: Profile) -> str:
        name, system = profile.host_compiler, self._system
        top = system.installed.root.path if system.installed else ""
        wanted = self._identity(name.removeprefix(top) if "/" in name else f"usr/bin/{name}")
        paths = sorted(compiler.path for compiler in self.packages)
        if matches := [path for path in paths if wanted and self._identity(path) == wanted]:
            return min(matches, key=lambda path: posixpath.basename(path) != posixpath.basename(name))
        others = ", ".join(map(posixpath.basename, paths))
        message = f"{profile.label} names the host compiler {name}, which no package of {system.label}"
        hint = f"install it, or name one of: {others}" if others else "install it"
        if package := distro_facts(system).compiler_package.render(name=name):
            fix = package_fix(system, profile, [(package,)])
            hint = f"name one of: {others}; or {as_advice(fix)}" if others else fix
        raise ComposerError(f"{message} provides", hint)

    def _identity(self, path: str) -> str | None:
        """Return the path in a root of the file that `path` leads to."""
        if found := self._system.find_archived(path):
            return found.path
        installed = self._system.installed
        return installed.path_in_root(real) if installed and (real := installed.root.resolve(path)) else None

    def identify(self, path: str) -> Compiler | None:
        return next((compiler for compiler in self.packages if compiler.path == path), None)

    def default(self) -> Compiler | None:
        return self.identify(root_facts().default_compiler)

    def installed(self) -> Iterable[Compiler]:
        return self.packages


def _packaged_compilers(system: BaseSystem) -> Iterator[PackagedCompiler]:
    facts = root_facts()
    for name, package in sorted(system.packages.items()):
        for file in system.files(package) if name in facts.compiler_packages else ():
            for family, globs in facts.compilers.items():
                if usr_merged(file.path) in globs:
                    version = parse_version(package.version.rpartition(":")[2].partition("-")[0]) or (0,)
                    yield PackagedCompiler(Compiler(f"/{usr_merged(file.path)}", family, version), package)
