"""What a profile lacks beyond what it cannot do without: what its lock names, and what its project needs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from composer.errors import ComposerError
from composer.inventory.candidate import Candidate
from composer.resolve.conflicts import Diagnosis, diagnose
from composer.resolve.constraints import Requirement, release_groups
from composer.resolve.graph import full_graph
from composer.resolve.problem import Context, Problem, expand_requests, highest_output, is_as_locked
from composer.resolve.rules import usable_majors
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.fields import DISTRO_FORMATS, Output, PackageFormat, SourceKind
from composer.spec.lock import Lock, LockedComponent
from composer.spec.recipe import Recipe
from composer.versions import ANY, Constraint, parse_version

FETCHED_FORMATS = (PackageFormat.WHEEL, PackageFormat.CONDA)


def diagnose_lock(context: Context, *, exact: bool = False) -> Diagnosis | None:
    """Diagnose the profile with each component held to the lock, or return None if no lock applies.

    An entry that the profile or an installed framework now rules out is stale, and holds nothing. Unless
    `exact`, one from a distro or a tree holds only the version, since this machine may be of another kind.
    """
    lock = context.lock
    if lock is None or (locked_context := _in_locked_major(context, lock)) is None:
        return None
    requests = [
        replace(request, level=level)
        for request in expand_requests(context.profile, context.inventory)
        if (level := highest_output(request, lock) if request.optional else request.level)
        and (request.component in lock.components or not request.optional)
    ]
    problem = Problem(locked_context, requests)
    entries = _current_entries(problem, lock)
    held = problem.with_requirements(
        _require_locked(problem.recipes[name], locked, problem.catalogue, exact)
        for name, locked in entries.items()
    )
    diagnosis = diagnose([held])
    return diagnosis if entries and not diagnosis.contradictory else None


def _in_locked_major(context: Context, lock: Lock) -> Context | None:
    majors = (major for locked in lock.components.values() for major in parse_version(locked.cuda))
    major = next(majors, context.major)
    profile, catalogue = context.profile, context.inventory.catalogue
    try:
        is_usable = usable_majors(profile, catalogue.rules, [major], context.frameworks)
    except ComposerError:
        return None
    if not (is_usable and profile.cuda.overlaps((major,))):
        return None
    return replace(context, major=major, graph=full_graph(catalogue, major))


def _current_entries(problem: Problem, lock: Lock) -> dict[str, LockedComponent]:
    entries = {name: locked for name, locked in lock.components.items() if name in problem.recipes}
    stale = {name for name, locked in entries.items() if _is_ruled_out(problem, name, locked)}
    stale.update(*(group for group in release_groups(problem.closure) if stale.intersection(group)))
    return {name: locked for name, locked in entries.items() if name not in stale}


def _is_ruled_out(problem: Problem, name: str, locked: LockedComponent) -> bool:
    version = parse_version(locked.version)
    present = [found for found in problem.inventory.candidates(name) if is_as_locked(found, locked)]
    # A rule's `versions` are only its suggestion, so it takes the files to tell.
    return any(
        any(not req.accepts(found) for found in present) if req.rule else not req.versions.admits(version)
        for req in problem.requirements[name]
    )


def _require_locked(
    recipe: Recipe, locked: LockedComponent, catalogue: Catalogue, exact: bool
) -> Requirement:
    versions = Constraint.under(parse_version(locked.version))
    if recipe.cuda and recipe.cuda.is_also_release and not versions.overlaps(parse_version(locked.cuda)):
        versions = ANY  # CCCL's own number, as a tree gives it, which no package has
    formats = {catalogue.repositories[name].format for name in locked_repositories(recipe, locked, catalogue)}
    needs_packages = exact or not formats.isdisjoint(FETCHED_FORMATS)

    def rejection(candidate: Candidate) -> str | None:
        fits = is_as_locked(candidate, locked) if needs_packages else versions.admits(candidate.version)
        return None if fits else ""

    return Requirement(recipe.name, "the lock", locked.version, rejection, versions, locked=locked)


def locked_repositories(recipe: Recipe, locked: LockedComponent | None, catalogue: Catalogue) -> list[str]:
    """Return the repositories that a component's locked packages can be from. A lock does not say."""
    if not (locked and locked.packages) or locked.source == SourceKind.TREE:
        return []
    if any("_cuda" in version for version in locked.packages.values()):
        return []  # a tarball's variant
    # Several repositories have an `nccl`, but only a distro's version has a revision.
    has_revision = any("-" in version for version in locked.packages.values())
    if recipe.application:
        formats = (
            DISTRO_FORMATS
            if has_revision
            else (PackageFormat.CONDA if locked.builds else PackageFormat.WHEEL,)
        )
        packagings = (
            item for item in recipe.packages.items() if catalogue.repositories[item[0]].format in formats
        )
        return [
            name
            for name, packaging in packagings
            if any(package in packaging.match for package in locked.packages)
        ]
    return [
        name
        for name, packaging in recipe.packages.items()
        if (catalogue.repositories[name].format in DISTRO_FORMATS) == has_revision
        and all(package in packaging.match or package in packaging.shared for package in locked.packages)
    ]


def diagnose_project_needs(problem: Problem, without: Collection[str] = ()) -> Diagnosis:
    """Diagnose the problem with the optional components that the project needs made required."""
    needs = _project_needs(problem)
    requests = {name: request for name, request in problem.requests.items() if not request.optional}
    for request in expand_requests(problem.profile, problem.inventory):
        name, highest = request.component, highest_output(request, problem.lock)
        if request.optional and highest and name in needs and name not in without:
            requests[name] = replace(request, level=min(highest, needs[name]))
    return diagnose([Problem(problem.context, list(requests.values()))])


def _project_needs(problem: Problem) -> Mapping[str, Output]:
    """Return what followed frameworks load and, if the prefix compiles, what their headers include."""
    compiler = toolkit_facts().compiler.component
    needs = dict.fromkeys(problem.frameworks.loaded_components(problem.major), Output.runtime)
    if problem.profile.is_automatic or compiler in problem.recipes:
        included = (name for framework in problem.frameworks.followed for name in framework.facts.includes)
        needs |= dict.fromkeys((compiler, *included), Output.dev)
    return needs
