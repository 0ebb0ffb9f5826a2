"""The packages that make up an application: those that its recipe names, and their dependencies."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from composer.inventory.matching import find_matches
from composer.sources.metadata import conda_build
from composer.sources.model import Package, Source
from composer.spec.catalogue import Catalogue
from composer.spec.fields import DISTRO_FORMATS, PackageFormat
from composer.spec.lock import LockedComponent
from composer.spec.recipe import Packaging
from composer.versions import ANY, Constraint, parse_version

_REBUILD = re.compile(r"\+b[0-9]+$")
_CONDA_SPEC = re.compile(r"\s*([^\s<>=!~\[]*)\s*([^\s\[]*)")


class PackageClosure(NamedTuple):
    own: list[Package]
    """The named packages and their parts, which the programs and libraries in the prefix come from."""
    others: list[Package]
    """For conda, the rest of what those depend on."""
    missing: list[str]


class PackagePool:
    """The packages of one format that an application can draw on, best first."""

    def __init__(
        self, packages: Sequence[Package], catalogue: Catalogue, locked: LockedComponent | None
    ) -> None:
        self._catalogue, self._locked = catalogue, locked
        self._by_name: dict[str, list[Package]] = defaultdict(list)
        for package in packages:
            self._by_name[package.name].append(package)

    def closure(self, named: Sequence[Package], packaging: Packaging) -> PackageClosure:
        """Follow the dependencies of the `named` packages.

        conda's are followed to the end, as an environment would hold them. A distro's would lead to much of
        the system, so only the recipe's `parts` count, and those of the same version, such as cmake-data.
        """
        head = named[0]
        found = {package.name: package for package in named}
        closure = PackageClosure(list(named), [], [])
        pending = list(named)
        for dependent in pending:
            for names, versions in _dependencies(dependent):
                if not found.keys().isdisjoint(names) or self._is_cuda(names[0], head):
                    continue
                package = next(filter(None, (self._best(name, versions, head) for name in names)), None)
                name = package.name if package else names[0]
                is_part = name in packaging.parts or any(
                    package and _is_same_version(package, one) for one in named
                )
                if package is None:
                    is_needed = is_part or head.format == PackageFormat.CONDA or name == f"{head.name}-data"
                    closure.missing.extend([name] if is_needed and name not in closure.missing else [])
                elif name not in found and (is_part or head.format == PackageFormat.CONDA):
                    found[name] = package
                    pending.append(package)
                    (closure.own if is_part else closure.others).append(package)
        return closure

    def dependencies_of(self, packages: Sequence[Package]) -> list[Package]:
        """Return the other packages that these depend on directly."""
        needs = (
            (name, versions) for one in packages for names, versions in _dependencies(one) for name in names
        )
        found = (self._best(name, versions, packages[0]) for name, versions in needs)
        return [package for package in dict.fromkeys(found) if package and package not in packages]

    def best_build(self, packages: Sequence[Package]) -> Package:
        """Return the one that the lock names, or else the first."""
        if not (locked := self._locked) or len(packages) == 1:
            return packages[0]
        same = [package for package in packages if locked.packages.get(package.name) == package.version]
        exact = (
            one for one in same if one.name in locked.builds and conda_build(one) == locked.builds[one.name]
        )
        return next(exact, (same or packages)[0])

    def _best(self, name: str, versions: Constraint, head: Package) -> Package | None:
        packages = self._by_name.get(name) or (
            self._providers.get(name) if head.format == PackageFormat.RPM else ()
        )
        if not packages:
            return None
        # A directory may hold several versions. An environment's only one fits, however it is numbered.
        fitting = [one for one in packages if versions.admits(parse_version(one.version))] or list(packages)
        if head.format != PackageFormat.CONDA:
            fitting.sort(key=lambda one: not _is_same_version(one, head))
        return self.best_build(fitting)

    def _is_cuda(self, name: str, head: Package) -> bool:
        """Return True for a package of a CUDA component, which the profile and not a dependency chooses."""
        matches = find_matches([Package(name, "", head.format, head.root, tuple)], self._catalogue)
        return any(match.owner and match.owner.cuda for match in matches)

    @cached_property
    def _providers(self) -> Mapping[str, list[Package]]:
        """Map virtual names to packages. rpm names most dependencies so, as in libmpi.so.40()(64bit)."""
        providers = defaultdict(list)
        for package in (package for packages in self._by_name.values() for package in packages):
            with suppress(ValueError):
                for name in package.read_relations().provides:
                    providers[name].append(package)
        return providers


def pool_for(source: Source, sources: Sequence[Source], package_format: PackageFormat) -> list[Package]:
    """Return a source's packages of one format. A distro's may rely on those of the other sources."""
    searched = dict.fromkeys([source, *(sources if package_format in DISTRO_FORMATS else ())])
    return [one for place in searched for one in place.contents.packages if one.format == package_format]


def _is_same_version(package: Package, other: Package) -> bool:
    """Compare versions without Debian's mark of a rebuild, which a package of data does not get."""
    return _REBUILD.sub("", package.version) == _REBUILD.sub("", other.version)


def _dependencies(package: Package) -> Iterator[tuple[tuple[str, ...], Constraint]]:
    """Yield each dependency's alternative names, with the versions that it accepts."""
    if package.format == PackageFormat.CONDA:
        for spec in filter(None, map(_CONDA_SPEC.match, package.depends)):
            if not spec[1].startswith("__"):  # a virtual package, which stands for the machine
                yield (spec[1],), _conda_versions(spec[2])
    elif package.format != PackageFormat.WHEEL:
        yield from ((names, ANY) for names in package.read_relations().needs if names)


def _conda_versions(text: str) -> Constraint:
    try:
        return Constraint.parse(text.replace("a0", ""))
    except ValueError:
        return ANY
