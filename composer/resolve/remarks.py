"""Warnings and notes about a successful resolution."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from composer.findings import Finding, abbreviate_list
from composer.resolve import frameworks, known_bad, overrides
from composer.resolve.candidate import Candidate, ComponentFile
from composer.resolve.members import describe_fault
from composer.resolve.preferences import highest_output
from composer.resolve.problem import Problem
from composer.resolve.repair import reinstall_command
from composer.resolve.resolution import Choice
from composer.resolve.unclaimed import find_unclaimed
from composer.sources.model import Package
from composer.spec.versions import dotted
from composer.spec.wishes import Request


def resolution_findings(
    problem: Problem, choices: Mapping[str, Choice], optional: Sequence[Request]
) -> Iterator[Finding]:
    for name, choice in choices.items():
        yield from _unusable_file_findings(problem, choice)
        yield from _overlap_findings(problem, choice)
        if choice.candidate.recipe.cuda and not choice.candidate.cuda:
            message = f"cannot determine which CUDA {choice.candidate} was built for"
            yield Finding("cuda-unknown", "warning", message, "use a package, whose metadata says which")
        if not choice.files and name in problem.requests:
            message = f"{name} has no {choice.level.name} files, so it adds nothing to the prefix"
            yield Finding("empty-output", "note", message, "ask for its dev output")
    held_back = list(_held_back_by_lock(problem, choices, optional))
    for request in optional:
        if request.component not in held_back:
            yield from _optional_findings(problem, choices, request)
    chosen = {name: choice.candidate for name, choice in choices.items()}
    files = {file.place: (choice.candidate, file) for choice in choices.values() for file in choice.files}
    yield from overrides.validate_overrides(problem.profile.overrides, files)
    if held_back:
        message = f"the lock leaves out newly available files of {abbreviate_list(held_back, 6)}"
        fix = shlex.join(["composer", "lock", "--update", str(problem.profile.path)])
        yield Finding("lock-holds-back", "note", message, fix)
    yield from _unclaimed_file_findings(problem, chosen)
    yield from _newer_cuda_findings(problem, chosen)
    yield from frameworks.framework_findings(problem.profile, problem.inventory.catalogue.rules)
    yield from known_bad.known_bad_findings(problem.profile, problem.inventory.catalogue.rules, chosen)


def _held_back_by_lock(
    problem: Problem, choices: Mapping[str, Choice], optional: Sequence[Request]
) -> Iterator[str]:
    """Yield the optional components that would be included, or have more outputs, without the lock."""
    requests = list(problem.requests.values())
    fixed = {name: choice.candidate for name, choice in choices.items() if name in problem.requests}
    for request in optional:
        if highest_output(request, problem.context.lock) != request.level and problem.ranked(
            request.component
        ):
            others = {name: candidate for name, candidate in fixed.items() if name != request.component}
            if Problem(problem.context, [*requests, request]).solve(others):
                yield request.component


def _unclaimed_file_findings(problem: Problem, chosen: Mapping[str, Candidate]) -> Iterator[Finding]:
    used = {package for candidate in chosen.values() for package in candidate.packages}
    by_package: dict[Package, list[str]] = defaultdict(list)
    for file in find_unclaimed(problem.inventory, chosen):
        if not file.reason and file.package in used:
            by_package[file.package].append(file.path)
    for package, paths in by_package.items():
        message = f"no output claims {abbreviate_list(paths, 2)} of {package}, so the prefix omits it"
        yield Finding("file-unclaimed", "note", message, "list it in a recipe of your own, if you need it")


def _newer_cuda_findings(problem: Problem, chosen: Mapping[str, Candidate]) -> Iterator[Finding]:
    newest = max(problem.inventory.catalogue.newest_releases.values())
    release = max(
        (candidate.version[:2] for candidate in chosen.values() if candidate.recipe.sets_release), default=()
    )
    release = max(release, *(candidate.cuda[:1] for candidate in chosen.values()))
    if release > newest:
        message = f"CUDA {dotted(release)} is newer than composer's tables, which end at {dotted(newest)}"
        yield Finding("cuda-newer", "note", f"{message}: its architectures and bad versions may differ")


def _unusable_file_findings(problem: Problem, choice: Choice) -> Iterator[Finding]:
    faulty: dict[Package, list[ComponentFile]] = defaultdict(list)
    for file in choice.candidate.all_files:
        if file.fault and file.level <= choice.level:
            faulty[file.package].append(file)
    places = {file.place for file in choice.files}
    for package, files in faulty.items():
        message = describe_fault(files[0]) + (f", and {len(files) - 1} more like it" if files[1:] else "")
        if all(_prefix_supplies(file.place, places) for file in files):
            message += "; the prefix supplies that name itself"
        fix = reinstall_command([package], choice.candidate.source, problem.inventory)
        yield Finding("file-gone", "warning", message, fix)


def _overlap_findings(problem: Problem, choice: Choice) -> Iterator[Finding]:
    """Report which package's file is on disk where two packages list the same path."""
    used = {(file.package, file.listed.path) for file in choice.files}
    for loser, paths in problem.inventory.overwritten.items():
        by_winner: dict[Package, list[str]] = defaultdict(list)
        for path, winner in paths.items():
            if (loser, path) in used or (winner, path) in used:
                by_winner[winner].append(os.path.basename(path))
        for winner, names in by_winner.items():
            message = (
                f"{winner} and {loser} both list {abbreviate_list(names, 2)}; on disk is {winner.name}'s"
            )
            yield Finding("packages-overlap", "note", message)


def _prefix_supplies(place: str, places: set[str]) -> bool:
    return place in places or (
        place.endswith(".so") and any(other.startswith(f"{place}.") for other in places)
    )


def _optional_findings(
    problem: Problem, choices: Mapping[str, Choice], request: Request
) -> Iterator[Finding]:
    name = request.component
    candidates = problem.inventory.candidates(name)
    if name in choices:
        choice = choices[name]
        if request.level and (missing := choice.candidate.why_missing(request.level)):
            message = f"{choice.candidate} gives only its {choice.level.name} files: {missing.reason}"
            yield Finding("optional-partial", "note", message)
    elif any(candidate.levels for candidate in candidates):
        message = f"left out {name}, which is optional: {candidates[0]} is incompatible or lacks a dependency"
        how = (
            f'ask for it: {name} = "{request.version}"'
            if request.group
            else f"remove optional = true from {name}"
        )
        yield Finding("optional-skipped", "note", message, f"to see why, {how}")
    elif not request.group:
        yield Finding("optional-skipped", "note", f"left out {name}, which is optional and not installed")
