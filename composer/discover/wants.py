"""The requests that a starter profile should make, with the reason for each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from composer.discover.survey import usable_outputs
from composer.errors import ComposerError
from composer.resolve.inventory import Inventory
from composer.spec.level import Output
from composer.spec.versions import ANY, Constraint

TOOLKIT = "toolkit"


@dataclass(frozen=True)
class NeededComponent:
    """A component for the profile to request, inferred from a program, a distribution or the machine."""

    component: str
    level: Output
    reason: str = ""
    version: Constraint = ANY
    cuda: int | None = None
    is_required: bool = True
    """False for a guess, which is left out if it cannot be satisfied."""
    libraries: tuple[str, ...] = ()
    """The names that a program will ask the loader for."""


def machine_dependencies(inventory: Inventory) -> list[NeededComponent]:
    """Return the installed toolkit components and the libraries built on them, all as optional."""
    recipes = inventory.catalogue.recipes
    members = {*recipes[TOOLKIT].members, *recipes[TOOLKIT].optional_members}
    return [
        NeededComponent(name, Output.dev, is_required=False)
        for name, recipe in recipes.items()
        # Skip the parts of a CUDA release that the toolkit group deliberately omits, such as compat.
        if (name in members or (recipe.cuda and not recipe.is_release))
        and recipe.has_content(Output.dev)
        and any(map(usable_outputs, inventory.candidates(name)))
    ]


def merge_dependencies(deps: Iterable[NeededComponent]) -> list[NeededComponent]:
    """Merge the dependencies into one per component. An optional one never narrows a required one."""
    by_component: dict[str, list[NeededComponent]] = defaultdict(list)
    for dep in deps:
        by_component[dep.component].append(dep)
    return [_intersect(_prefer_required(group)) for _, group in sorted(by_component.items())]


def implied_cuda_major(deps: Sequence[NeededComponent], subject: str) -> int | None:
    """Return the CUDA major that the dependencies imply, if any. Raise ComposerError if they disagree."""
    tied = _prefer_required([dep for dep in deps if dep.cuda])
    reasons = {dep.cuda: dep.reason for dep in reversed(tied)}
    if len(reasons) > 1:
        conflict = " and ".join(sorted(f"CUDA {major} ({reason})" for major, reason in reasons.items()))
        hint = "a prefix has one CUDA major: " + (
            "rebuild or reinstall it for one"
            if tied[0].is_required
            else f"name an extra, as {subject}[EXTRA]"
        )
        raise ComposerError(f"{subject} needs both {conflict}", hint)
    return next(iter(reasons), None)


def _prefer_required(deps: list[NeededComponent]) -> list[NeededComponent]:
    return [dep for dep in deps if dep.is_required] or deps


def _intersect(deps: Sequence[NeededComponent]) -> NeededComponent:
    version = ANY
    for dep in deps:
        version &= dep.version
    if version.is_empty:
        reasons = "; ".join(dict.fromkeys(dep.reason for dep in deps))
        raise ComposerError(
            f"no {deps[0].component} can meet all of: {reasons}", "install compatible versions"
        )
    return replace(
        next((dep for dep in deps if dep.version == version), deps[0]),
        level=max(dep.level for dep in deps),
        version=version,
        libraries=tuple(dict.fromkeys(name for dep in deps for name in dep.libraries)),
    )
