"""Choose the best consistent set of candidates for a profile, or say why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from composer.errors import ComposerError, InvalidInput
from composer.resolve import frameworks, known_bad, preferences
from composer.resolve.candidate import Candidate
from composer.resolve.conflicts import diagnose
from composer.resolve.graph import Closure, full_graph
from composer.resolve.inventory import Inventory
from composer.resolve.problem import Context, Problem
from composer.resolve.refusal import Unsatisfiable
from composer.resolve.remarks import resolution_findings
from composer.resolve.requests import expand_requests
from composer.resolve.resolution import Choice, Resolution
from composer.spec.level import Output
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.wishes import Request

Solved = tuple[Problem, Mapping[str, Candidate]]


def resolve(profile: Profile, inventory: Inventory, lock: Lock | None = None) -> Resolution:
    """Return the best consistent set of components for `profile`, or raise `Unsatisfiable`."""
    inventory = inventory.with_overrides(profile.overrides)
    requests = expand_requests(profile, inventory)
    known_bad.check_allowed(profile, inventory.catalogue.rules)
    required = [request for request in requests if not request.optional]
    optional = [request for request in requests if request.optional]
    problems = [
        Problem(Context(profile, inventory, lock, major, full_graph(inventory.catalogue, major)), required)
        for major in _majors_to_try(profile, inventory, requests)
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
    if not any(choice.files for choice in choices.values()):
        hint = "ask for the dev output, or for a component that is installed and not optional"
        raise ComposerError(f"{profile.label} selects no file at all", hint)
    return Resolution(
        problem, choices, (*inventory.findings, *resolution_findings(problem, choices, optional))
    )


def _majors_to_try(profile: Profile, inventory: Inventory, requests: Sequence[Request]) -> list[int]:
    """Return the CUDA majors worth trying, newest first, including any that is newer than the recipes."""
    known = inventory.catalogue.newest_releases
    roots = {request.component: request.level or Output.dev for request in requests}
    names = Closure(full_graph(inventory.catalogue, max(known)), roots).levels
    found = {
        major for name in names for candidate in inventory.candidates(name) for major in candidate.cuda[:1]
    }
    requested = [
        request.version for request in requests if inventory.catalogue.recipes[request.component].is_release
    ]
    named = {major for constraint in (profile.cuda, *requested) for major in constraint.low[:1]}
    majors = sorted(
        (major for major in {*known, *found, *named} if profile.cuda.overlaps((major,))), reverse=True
    )
    if not majors:
        hint = f"use one of: {', '.join(map(str, known))}"
        raise InvalidInput(f"{profile.label} asks for CUDA {profile.cuda}, and no such CUDA is known", hint)
    return frameworks.usable_majors(profile, inventory.catalogue.rules, majors)


def _add_optional(solved: Solved, optional: Sequence[Request]) -> Solved:
    """Add each optional component that fits, with as many of its outputs as it has.

    None of them changes the choice for a component that the profile requires.
    """
    problem, chosen = solved
    fixed = {name: chosen[name] for name in problem.requests}
    for request in optional:
        highest = preferences.highest_output(request, problem.context.lock)
        if not highest or not problem.inventory.candidates(request.component):
            continue
        recipe = problem.inventory.catalogue.recipes[request.component]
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
    return [_breaks_lock(solved, names), *ranks, -problem.major]


def _breaks_lock(solved: Solved, requested: Sequence[str]) -> bool:
    problem, chosen = solved
    lock = problem.context.lock
    return lock is not None and any(
        not preferences.matches_lock(chosen[name], locked) if name in chosen else name in requested
        for name, locked in lock.components.items()
    )
