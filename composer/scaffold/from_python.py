"""The components that an installed Python distribution needs, read without importing it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from composer.errors import ComposerError
from composer.inventory.inventory import Inventory
from composer.inventory.matching import PackageMatch, find_matches
from composer.inventory.versions import declared_cuda
from composer.scaffold.from_elf import NeededComponent, elf_dependencies
from composer.sources import wheels
from composer.sources.model import Package
from composer.sources.wheels import normalise_name
from composer.spec.fields import Output, PackageFormat
from composer.versions import ANY, Constraint, dotted, parse_version


class Distribution:
    """An installed Python distribution, with the requirements and extras from its metadata."""

    def __init__(self, package: Package, installed: Mapping[str, Package]) -> None:
        self.package = package
        self.installed = installed
        """Every package installed in the same environment, by name."""
        try:
            text = Path(package.root.host_path(wheels.metadata_path(package))).read_text("utf-8", "replace")
        except (OSError, ValueError) as error:
            raise ComposerError(f"cannot read the metadata of {package}: {error}", "reinstall it") from error
        headers = HeaderParser().parsestr(text)
        self.extras = [normalise_name(extra) for extra in headers.get_all("Provides-Extra", [])]
        self._requirements = list(filter(None, map(parse_requirement, headers.get_all("Requires-Dist", []))))

    def requirements(self, extra: str) -> list[Requirement]:
        """Return the requirements that `extra` adds, or the unconditional ones if it is empty."""
        applying = (req for req in self._requirements if self._marker_applies(req, extra))
        return [req for req in applying if not (extra and self._marker_applies(req, ""))]

    def installed_extras(self) -> list[str]:
        """Return the extras whose requirements are all installed. Installers record no chosen extras."""
        return [
            extra
            for extra in self.extras
            if all(normalise_name(req.name) in self.installed for req in self.requirements(extra))
        ]

    def _marker_applies(self, requirement: Requirement, extra: str) -> bool:
        environment = {"extra": extra}
        # The environment's Python need not be the one that runs composer.
        if match := re.search(r"/python(3\.\d+)t?/(?:site|dist)-packages$", self.package.root.path):
            environment |= {"python_version": match[1], "python_full_version": f"{match[1]}.0"}
        try:
            return requirement.marker is None or requirement.marker.evaluate(environment)
        except (ValueError, KeyError):
            return False


def parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None  # old releases have requirements that current installers reject


def find_distribution(name: str, environments: Iterable[Path]) -> Distribution | None:
    for environment in environments:
        packages = {package.name: package for package in wheels.read(environment).packages}
        if package := packages.get(normalise_name(name)):
            return Distribution(package, packages)
    return None


def distribution_dependencies(
    distribution: Distribution, extras: Iterable[str], inventory: Inventory
) -> list[NeededComponent]:
    """Infer dependencies from a distribution's requirements, or failing that from the libraries it links."""
    package = distribution.package
    named_extras = sorted(map(normalise_name, extras))
    for extra in named_extras:
        if extra not in distribution.extras:
            raise ComposerError(f"{package} has no extra '{extra}'", _extras_hint(distribution, inventory))
    deps = list(_Walk(inventory, is_required=True).follow([Requirement(package.name)], distribution))
    walk = _Walk(inventory, is_required=bool(named_extras))
    for extra in named_extras or distribution.installed_extras():
        deps += walk.follow(distribution.requirements(extra), distribution)
    # A build for conda or for a local toolkit requires no CUDA wheel, so inspect its libraries.
    libraries = (file.path for file in package.files if re.search(r"\.so(\.[0-9]+)*$", file.path))
    deps = deps or elf_dependencies([package.root.host_path(path) for path in libraries], inventory)
    if not deps:
        message = f"{package} does not depend on any package or library that a recipe provides"
        raise ComposerError(message, _extras_hint(distribution, inventory))
    return deps


def _extras_hint(distribution: Distribution, inventory: Inventory) -> str:
    useful = [
        f"--for '{distribution.package.name}[{extra}]'"
        for extra in distribution.extras
        if any(_Walk(inventory, is_required=True).follow(distribution.requirements(extra), distribution))
    ]
    return f"name an extra: {' or '.join(useful)}" if useful else "install its CUDA build, or leave out --for"


class _Walk:
    """A walk over installed requirements, which visits each extra of each distribution once."""

    def __init__(self, inventory: Inventory, *, is_required: bool) -> None:
        self._catalogue, self._is_required = inventory.catalogue, is_required
        self._seen: set[tuple[str, str]] = set()

    def follow(self, requirements: Iterable[Requirement], parent: Distribution) -> Iterator[NeededComponent]:
        """Yield the components needed. Stop at a package that a recipe names: it lists the rest."""
        for requirement in requirements:
            name = normalise_name(requirement.name)
            installed = parent.installed.get(name)
            package = installed or Package(name, "", PackageFormat.WHEEL, parent.package.root, tuple)
            if match := next(find_matches([package], self._catalogue), None):
                reason = f"{parent.package.name} needs {name}{requirement.specifier}"
                yield from self._components(match, _to_constraint(requirement.specifier), reason)
                continue
            extras = ["", *sorted(map(normalise_name, requirement.extras))]
            extras = [extra for extra in extras if (name, extra) not in self._seen]
            self._seen.update((name, extra) for extra in extras)
            if installed and extras:
                distribution = Distribution(installed, parent.installed)
                for extra in extras:
                    yield from self.follow(distribution.requirements(extra), distribution)

    def _components(self, match: PackageMatch, version: Constraint, reason: str) -> Iterator[NeededComponent]:
        """Yield a package's runtime outputs (ptxas, for nvcc's wheel), or its headers if it has none."""
        runtime = [recipe for recipe in match.recipes if recipe.outputs[Output.runtime].files]
        if match.owner in runtime:
            runtime = runtime[:1]  # CUDA 11's runtime wheel also has libOpenCL, which is incidental
        level = Output.runtime if runtime else Output.dev
        cuda = next(iter(declared_cuda(match)), None)
        for recipe in runtime or match.recipes[:1]:
            constraint = version if recipe is match.owner or recipe.is_release else ANY
            yield NeededComponent(recipe.name, level, reason, constraint, cuda, self._is_required)


def _to_constraint(specifiers: SpecifierSet) -> Constraint:
    """Convert PEP 440 specifiers to a constraint on three numbers: headers omit the fourth, the build."""
    constraint = ANY
    for specifier in specifiers:
        numbers = parse_version(specifier.version)
        # composer matches versions by prefix and PEP 440 matches exactly, so pad with zeros.
        if specifier.operator in ("==", "!=", "<=") and not specifier.version.endswith("*"):
            numbers += (0,) * (3 - len(numbers))
        if any(numbers):
            operator = {"===": "==", ">": ">="}.get(specifier.operator, specifier.operator)
            constraint &= Constraint.parse(operator + dotted(numbers))
    return constraint.widened(3)
