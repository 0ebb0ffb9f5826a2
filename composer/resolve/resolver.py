"""Choose the best consistent set of candidates for a profile, unpacking archives as needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from composer import log
from composer.errors import InvalidInput
from composer.inventory.candidate import Candidate
from composer.inventory.inventory import Inventory
from composer.inventory.matching import find_matches
from composer.project.following import Frameworks
from composer.project.packages import fetch_command
from composer.resolve.conflicts import diagnose
from composer.resolve.frameworks import FrameworkNeeds
from composer.resolve.graph import Closure, full_graph
from composer.resolve.problem import (
    Choice,
    Context,
    Problem,
    Resolution,
    expand_requests,
    highest_output,
    matches_lock,
)
from composer.resolve.refusal import NothingSelected, Unsatisfiable
from composer.resolve.report import resolution_findings
from composer.resolve.rules import check_allowed, usable_majors
from composer.sources.model import Package, Source
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.requests import Request

if TYPE_CHECKING:
    from composer.sources.archives.archive import Archive
    from composer.sources.archives.source import ArchiveRoot
    from composer.store.store import Unpacker

Solved = tuple[Problem, Mapping[str, Candidate]]


def resolve(
    profile: Profile, inventory: Inventory, lock: Lock | None = None, frameworks: Frameworks | None = None
) -> Resolution:
    """Return the best consistent set of components for `profile`, or raise `Unsatisfiable`."""
    inventory = inventory.with_overrides(profile.overrides).with_lock(lock)
    requests = expand_requests(profile, inventory)
    check_allowed(profile, inventory.catalogue.rules)
    required = [request for request in requests if not request.optional]
    optional = [request for request in requests if request.optional]
    frameworks = frameworks or Frameworks()
    needs, catalogue = FrameworkNeeds(frameworks, inventory), inventory.catalogue
    problems = [
        Problem(Context(profile, inventory, lock, major, full_graph(catalogue, major), needs), required)
        for major in usable_majors(
            profile, catalogue.rules, _majors_to_try(profile, inventory, requests, needs), needs
        )
    ]
    solutions = [
        _add_optional((problem, solution), optional)
        for problem in problems
        if (solution := problem.solve()) is not None
    ]
    if not solutions:
        raise Unsatisfiable(diagnose(problems))
    problem, chosen = min(solutions, key=lambda solved: _rank_solution(solved, [*required, *optional]))
    choices = {name: Choice(chosen[name], problem.closure.levels[name]) for name in sorted(chosen)}
    if not profile.is_automatic and not any(choice.files for choice in choices.values()):
        raise NothingSelected(problem)
    log.debug("chose CUDA %d; %d of %d majors had a solution", problem.major, len(solutions), len(problems))
    findings = (*inventory.findings, *frameworks.findings, *resolution_findings(problem, choices, optional))
    return Resolution(problem, choices, findings)


def _majors_to_try(
    profile: Profile, inventory: Inventory, requests: Sequence[Request], frameworks: FrameworkNeeds
) -> list[int]:
    """Return the CUDA majors worth trying, newest first, including any that is newer than the recipes."""
    catalogue, known = inventory.catalogue, inventory.catalogue.newest_releases
    names = Closure(full_graph(catalogue, max(known)), requests).levels
    built = {major for name in names for found in inventory.candidates(name) for major in found.cuda[:1]}
    requested = [request.version for request in requests if catalogue.recipes[request.component].is_release]
    named = {major for constraint in (profile.cuda, *requested) for major in constraint.low[:1]}
    majors = sorted({*known, *built, *named, *(frameworks.majors or ())}, reverse=True)
    majors = [major for major in majors if profile.cuda.overlaps((major,))]
    if not majors:
        hint = f"use one of: {', '.join(map(str, known))}"
        raise InvalidInput(f"{profile.label} asks for CUDA {profile.cuda}, and no such CUDA is known", hint)
    return majors


def _add_optional(solved: Solved, optional: Sequence[Request]) -> Solved:
    """Add each optional component that fits, with as many of its outputs as it has.

    None of them changes the choice for a component that the profile requires.
    """
    problem, chosen = solved
    fixed = {name: chosen[name] for name in problem.requests}
    for request in optional:
        highest = highest_output(request, problem.lock)
        if not highest or not problem.inventory.candidates(request.component):
            continue
        recipe = problem.catalogue.recipes[request.component]
        for level in filter(recipe.has_content, reversed(highest.implied)):
            requests = [*problem.requests.values(), replace(request, level=level)]
            larger = Problem(problem.context, requests)
            if (found := larger.solve(fixed)) is not None:
                problem, chosen = larger, found
                break
    return problem, chosen


def _rank_solution(solved: Solved, requests: Sequence[Request]) -> list[float]:
    problem, chosen = solved
    names = [request.component for request in requests]
    ranks = [problem.ranked(name).index(chosen[name]) if name in chosen else float("inf") for name in names]
    breaks_lock = problem.lock is not None and any(
        not matches_lock(chosen[name], locked) if name in chosen else name in names
        for name, locked in problem.lock.components.items()
    )
    # With no framework to follow, the CUDA wheels in the project's environment still outrank the machine's.
    sources = [problem.inventory.sources.index(found.source) for found in chosen.values() if found.cuda]
    nearest = min(sources, default=float("inf")) if problem.profile.is_automatic else 0
    return [breaks_lock, nearest, *ranks, -problem.major]


def resolve_with_archives(
    profile: Profile,
    inventory: Inventory,
    resolve: Callable[[Inventory], Resolution],
    unpacker: Unpacker,
    *,
    files: bool = True,
) -> Resolution:
    """Resolve and unpack the chosen archives, repeating until nothing new is unpacked.

    Without `files`, an archive is unpacked only if its metadata does not identify it.
    """
    for root in _archive_roots(_all_packages(inventory)).values():
        root.archive_set.unpacker = unpacker
        root.archive_set.lister = unpacker.list_archives if files else None
    if files:
        unpacker.list_archives(_archives_to_list(profile, inventory))
    else:
        from composer.sources.archives.parallel import list_all

        list_all(_archives_to_list(profile, inventory))
    while True:
        try:
            resolution = resolve(inventory)
        except Unsatisfiable as refusal:
            _raise_archive_error(inventory, refusal)
            if not any(conflict.rejected for conflict in refusal.diagnosis.conflicts):
                raise  # no archive has what is missing, so unpacking cannot help
            names = refusal.diagnosis.problem.closure.levels
            candidates = (candidate for name in names for candidate in inventory.candidates(name))
            unidentified = (found for found in candidates if found.levels and _is_unidentified(found))
            if not _unpack_choices((Choice(found, max(found.levels)) for found in unidentified), unpacker):
                raise
        else:
            choices = resolution.choices.values()
            needed = (choice for choice in choices if files or _is_unidentified(choice.candidate))
            if not _unpack_choices(needed, unpacker):
                return resolution
        log.debug("resolving again, with the archives that were unpacked")
        inventory = Inventory([_mark_unpacked(source) for source in inventory.sources], inventory.catalogue)


def _archives_to_list(profile: Profile, inventory: Inventory) -> list[Archive]:
    """Return the archives that `resolve` is sure to list, one at a time, for `_majors_to_try`."""
    catalogue = inventory.catalogue
    graph = full_graph(catalogue, max(catalogue.newest_releases))
    names = Closure(graph, expand_requests(profile, inventory)).levels
    matches = (match for matches in inventory.all_matches.values() for match in matches)
    needed = (match.package for match in matches if any(recipe.name in names for recipe in match.recipes))
    return [root.archive for root in _archive_roots(needed).values()]


def _all_packages(inventory: Inventory) -> list[Package]:
    return [package for source in inventory.sources for package in source.contents.packages]


def _archive_roots(packages: Iterable[Package]) -> dict[Package, ArchiveRoot]:
    # Imported late, because it loads every decompressor and most profiles have no archives.
    from composer.sources.archives.source import ArchiveRoot

    return {package: package.root for package in packages if isinstance(package.root, ArchiveRoot)}


def _is_unidentified(candidate: Candidate) -> bool:
    """Return True if only the files show the version or CUDA variant, as for a part of Arch's `cuda`."""
    packaging = candidate.recipe.packages.get(candidate.repository)
    has_own_package = packaging and any(package.name in packaging.match for package in candidate.packages)
    return not (has_own_package and candidate.version and (candidate.cuda or not candidate.recipe.cuda))


def _unpack_choices(choices: Iterable[Choice], unpacker: Unpacker) -> bool:
    """Unpack the chosen archives. Return True if any was new, so the caller must resolve again."""
    files = [file for choice in choices for file in choice.candidate.all_files if file.level <= choice.level]
    roots = _archive_roots(file.package for file in files)
    any_new = any(not file.package.on_disk for file in files)
    unpacker.prepare([root.archive for root in roots.values() if not root.is_unpacked])
    for root in roots.values():
        root.unpack()
    # Link targets come last, so that a link prefers an archive that was chosen anyway.
    for file in files:
        owner = roots[file.package].find_owner(file.listed.path)[0] if file.package in roots else None
        if owner and not owner.is_unpacked:
            owner.unpack()
            any_new = True
    return any_new


def _mark_unpacked(source: Source) -> Source:
    listed = source.contents.packages
    unpacked = {package for package, root in _archive_roots(listed).items() if root.is_unpacked}
    packages = tuple(replace(package, on_disk=True) if package in unpacked else package for package in listed)
    return replace(source, contents=replace(source.contents, packages=packages))


def _raise_archive_error(inventory: Inventory, refusal: Unsatisfiable) -> None:
    """Raise the error of a rejected archive behind a conflict: it needs a new download, not an install."""
    unresolved = {conflict.recipe for conflict in refusal.diagnosis.conflicts}
    roots = _archive_roots(_all_packages(inventory))
    for match in find_matches(list(roots), inventory.catalogue):
        if (error := roots[match.package].archive.error) and unresolved.intersection(match.recipes):
            profile = refusal.diagnosis.problem.profile
            if roots[match.package].archive.path.parent == profile.packages:
                error.fetch = fetch_command(profile)
            raise error from refusal
