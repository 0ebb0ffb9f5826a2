"""Ask the clients which package files supply the components that a profile lacks."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from composer import log
from composer.errors import ComposerError, InvalidInput
from composer.fetch.client import NotServed, Offer, requirement_name
from composer.fetch.downloads import Downloads
from composer.fs.sysroot import Sysroot
from composer.inventory.matching import find_matches
from composer.project.distribution import parse_requirement
from composer.resolve.downloads import Route
from composer.sources.model import Package
from composer.sources.wheels import normalise_name
from composer.spec.catalogue import Catalogue
from composer.spec.fields import PackageFormat


class Selection(NamedTuple):
    batches: list[list[Offer]]
    """The files to get, grouped so that one run of a client can download each group."""
    unserved: dict[str, NotServed]
    """Why a component cannot be had."""


def select_files(
    routes: Mapping[str, Sequence[Route]],
    downloads: Downloads,
    catalogue: Catalogue,
    builds: Mapping[str, int],
) -> Selection:
    """Take each component's first route that is served. `builds` limits conda's build numbers."""
    selection, from_conda = Selection([], {}), {}
    for name, ways in routes.items():
        for route in ways:
            if route.format == PackageFormat.CONDA:
                from_conda[name] = route
                break
            try:
                selection.batches.extend([offer] for offer in _find_wheels(route, downloads))
                break
            except NotServed as error:
                log.debug("no wheel for %s: %s", name, error)
                selection.unserved[name] = error
    solver = _CondaSolver(downloads, catalogue, builds)
    failures = solver.add_to(selection.batches, from_conda) if from_conda else {}
    for name in from_conda.keys() - failures.keys():
        selection.unserved.pop(name, None)
    for name, failure in failures.items():
        earlier = f"{wheel.message}\n" if (wheel := selection.unserved.get(name)) else ""
        selection.unserved[name] = NotServed(earlier + failure.message, failure.hint)
    return selection


def _requirements(route: Route) -> list[str]:
    locked = route.locked
    return (
        [*route.requirements, *(f"{name}=={locked.pinned(name)}" for name in locked.packages)]
        if locked
        else [*route.requirements]
    )


def _find_wheels(route: Route, downloads: Downloads) -> list[Offer]:
    locked = route.locked.packages if route.locked else {}
    requirements = _requirements(route)
    wanted = list(map(_wheel_requirement, requirements))
    offers = [Offer(PackageFormat.WHEEL, name, version) for name, version in locked.items()]
    if offers and all(map(downloads.file_of, offers)):
        return offers
    offers = downloads.client(PackageFormat.WHEEL).find(requirements)
    for one, offer in product(wanted, offers):
        if normalise_name(one.name) == offer.name and not one.specifier.contains(offer.version, True):
            message = f"the client chose {offer}, which does not meet {one}"
            raise ComposerError(message, "remove the override of that package from the client's settings")
    return offers


def _wheel_requirement(text: str) -> Requirement:
    requirement_name(text)
    if (requirement := parse_requirement(text)) is None:
        raise InvalidInput(f"'{text}' is not a wheel's name and version", "correct the lock or the recipe")
    return requirement


def _depends(name: str, solved: Mapping[str, Offer]) -> list[str]:
    """Return a package's dependencies among the `solved`: all of them, if the client does not tell."""
    depends = solved[name].depends if name in solved else ()
    return [other for other in (solved if depends is None else depends) if other in solved]


class _CondaSolver(NamedTuple):
    downloads: Downloads
    catalogue: Catalogue
    builds: Mapping[str, int]

    def add_to(self, batches: list[list[Offer]], routes: Mapping[str, Route]) -> dict[str, NotServed]:
        """Add the components' packages to `batches`, and return the errors of those that are not served."""
        try:
            batches.append(self._solve(routes))
            return {}
        except NotServed as error:
            named = [name for name, route in routes.items() if route.requirements or route.locked]
            if len(named) == 1:
                return dict.fromkeys(routes, error)
        # One may be at fault, or a lock may have components that no one conda environment can hold.
        brought = {name: route for name, route in routes.items() if name not in named}
        results = ((name, self.add_to(batches, {name: routes[name], **brought})) for name in named)
        return {name: errors[name] for name, errors in results if errors}

    def _solve(self, routes: Mapping[str, Route]) -> list[Offer]:
        specs = dict.fromkeys(spec for route in routes.values() for spec in self._specs(route))
        solved = {offer.name: offer for offer in self.downloads.client(PackageFormat.CONDA).find(list(specs))}
        packages = [Package(name, "", PackageFormat.CONDA, Sysroot(Path("/")), tuple) for name in solved]
        known = {match.package.name: match.recipes for match in find_matches(packages, self.catalogue)}
        locked = {name for route in routes.values() if route.locked for name in route.locked.packages}
        unlocked = {name for name, route in routes.items() if not route.locked}
        kept = [name for name in known if name in locked or any(one.name in unlocked for one in known[name])]
        # Other components are there already. What no recipe knows may be a library that the host lacks.
        for name in kept:
            kept += (other for other in _depends(name, solved) if other not in (*known, *kept))
        # An application needs all that it depends on but for CUDA, whichever recipes know those.
        own = (route for name, route in routes.items() if self.catalogue.recipes[name].application)
        whole = list(dict.fromkeys(requirement_name(spec) for route in own for spec in _requirements(route)))
        of_cuda = {name for name, recipes in known.items() if recipes[0].cuda}
        for name in whole:
            whole += (other for other in _depends(name, solved) if other not in (*of_cuda, *whole))
        return [solved[name] for name in dict.fromkeys((*kept, *whole)) if name in solved]

    def _specs(self, route: Route) -> list[str]:
        locked = route.locked.packages if route.locked else {}
        specs = _requirements(route)
        if route.locked and route.locked.cuda:
            specs.append(f"cuda-version={route.locked.cuda}")
        return [
            f"{name}[version='=={locked[name]}',build_number='<{self.builds[name]}']"
            if (name := requirement_name(spec)) in self.builds and name in locked
            else spec
            for spec in specs
        ]
