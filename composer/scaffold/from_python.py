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
from composer.spec.fields import Output, PackageFormat
from composer.versions import ANY, Constraint, dotted, parse_version


class Distribution:
    """An installed Python distribution, with the requirements and extras from its metadata."""

    def __init__(self, package: Package, neighbours: Mapping[str, Package]) -> None:
        self.package = package
        self.installed = neighbours
        """Every package installed in the same environment, by name."""
        try:
            paths = (file.path for file in package.files if re.fullmatch(r"[^/]+-info/METADATA", file.path))
            text = Path(package.root.host_path(next(paths, "METADATA"))).read_text("utf-8", "replace")
        except (OSError, ValueError) as error:
            raise ComposerError(f"cannot read the metadata of {package}: {error}", "reinstall it") from error
        headers = HeaderParser().parsestr(text)
        self.extras = [wheels.normalise_name(extra) for extra in headers.get_all("Provides-Extra", [])]
        self._requirements = list(filter(None, map(parse_requirement, headers.get_all("Requires-Dist", []))))

    def requirements(self, extra: str) -> list[Requirement]:
        """Return the requirements that `extra` adds, or the unconditional ones if it is empty."""
        return [
            req
            for req in self._requirements
            if self._marker_applies(req, extra) and not (extra and self._marker_applies(req, ""))
        ]

    def installed_extras(self) -> list[str]:
        """Return the extras whose requirements are all installed. Installers record no chosen extras."""
        return [
            extra
            for extra in self.extras
            if all(wheels.normalise_name(req.name) in self.installed for req in self.requirements(extra))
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
        if package := packages.get(wheels.normalise_name(name)):
            return Distribution(package, packages)
    return None


def distribution_dependencies(
    distribution: Distribution, extras: Iterable[str], inventory: Inventory
) -> list[NeededComponent]:
    """Infer dependencies from a distribution's requirements, or failing that from the libraries it links."""
    package = distribution.package
    named_extras = sorted(map(wheels.normalise_name, extras))
    for extra in named_extras:
        if extra not in distribution.extras:
            raise ComposerError(f"{package} has no extra '{extra}'", _extras_hint(distribution, inventory))
    deps = list(_walk_requirement(Requirement(package.name), distribution, inventory, True, set()))
    seen: set[tuple[str, str]] = set()
    for extra in named_extras or distribution.installed_extras():
        for requirement in distribution.requirements(extra):
            deps += _walk_requirement(requirement, distribution, inventory, bool(named_extras), seen)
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
        if any(
            any(_walk_requirement(req, distribution, inventory, True, set()))
            for req in distribution.requirements(extra)
        )
    ]
    return f"name an extra: {' or '.join(useful)}" if useful else "install its CUDA build, or leave out --for"


def _walk_requirement(
    requirement: Requirement,
    parent: Distribution,
    inventory: Inventory,
    is_required: bool,
    seen: set[tuple[str, str]],
) -> Iterator[NeededComponent]:
    """Yield the dependencies that a requirement implies, following installed dependencies.

    Stop at a package that a recipe names, because the recipe lists that package's dependencies.
    """
    name = wheels.normalise_name(requirement.name)
    installed = parent.installed.get(name)
    package = installed or Package(name, "", PackageFormat.WHEEL, parent.package.root, tuple)
    if match := next(find_matches([package], inventory.catalogue), None):
        reason = f"{parent.package.name} needs {name}{requirement.specifier}"
        yield from _match_dependencies(match, _to_constraint(requirement.specifier), reason, is_required)
        return
    extras = [
        extra
        for extra in ("", *sorted(map(wheels.normalise_name, requirement.extras)))
        if (name, extra) not in seen
    ]
    seen.update((name, extra) for extra in extras)
    if installed and extras:
        distribution = Distribution(installed, parent.installed)
        for extra in extras:
            for needed in distribution.requirements(extra):
                yield from _walk_requirement(needed, distribution, inventory, is_required, seen)


def _match_dependencies(
    match: PackageMatch, version: Constraint, reason: str, is_required: bool
) -> Iterator[NeededComponent]:
    """Yield a package's runtime outputs (ptxas, for nvcc's wheel), or its headers if it has none."""
    runtime_recipes = [recipe for recipe in match.recipes if recipe.outputs[Output.runtime].files]
    if match.owner in runtime_recipes:
        runtime_recipes = runtime_recipes[
            :1
        ]  # CUDA 11's runtime wheel also has libOpenCL, which is incidental
    level = Output.runtime if runtime_recipes else Output.dev
    cuda = next(iter(declared_cuda(match)), None)
    for recipe in runtime_recipes or match.recipes[:1]:
        shares_version = recipe is match.owner or recipe.is_release
        yield NeededComponent(
            recipe.name, level, reason, version if shares_version else ANY, cuda, is_required
        )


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
