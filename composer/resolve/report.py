"""Explain a resolution: why it failed, what to warn about, and why each candidate was chosen."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.inventory.candidate import Candidate, ComponentFile
from composer.inventory.files import describe_fault, validate_overrides
from composer.inventory.inventory import find_unclaimed, unclaimed_findings
from composer.prefix.model import Alternative, Dependency, Explanation
from composer.resolve.conflicts import Conflict, Diagnosis
from composer.resolve.install_hint import InstallHint, build_install_hint, reinstall_command
from composer.resolve.problem import Choice, Problem, Resolution, highest_output, matches_lock
from composer.resolve.rules import framework_findings, known_bad_findings
from composer.sources.model import Package
from composer.spec.requests import Request
from composer.versions import dotted


class Unsatisfiable(ComposerError):
    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
        self.install_hint = build_install_hint(diagnosis)
        lines = [
            *_conflict_lines(diagnosis),
            *_footnote_lines(diagnosis, self.install_hint),
            *_lock_lines(diagnosis),
        ]
        super().__init__(
            "\n".join(lines), self.install_hint.command or _advice_for(self.install_hint.unfixable[0])
        )

    def details(self) -> dict[str, object]:
        conflicts = [
            {
                "component": conflict.recipe.name,
                "output": conflict.level.name,
                "needed_by": conflict.needed_by or None,
                "demands": [
                    {"wanted": summary, "by": origin or None}
                    for summary, origin in _origins_of(conflict).items()
                ],
                "found": [
                    {
                        "version": candidate.version_text,
                        "source": candidate.source.name,
                        "reason": reason or None,
                    }
                    for candidate, reason in conflict.rejected
                ],
            }
            for conflict in self.diagnosis.conflicts
        ]
        return {"conflicts": conflicts, "command": self.install_hint.command or None}


def _origins_of(conflict: Conflict) -> dict[str, str]:
    """Map the summary of each requirement behind the conflict to its first origin."""
    origins: dict[str, str] = {}
    for req in conflict.causes:
        if req.summary:
            origins.setdefault(req.summary, req.origin)
    return origins


def _conflict_lines(diagnosis: Diagnosis) -> Iterator[str]:
    by_dependent: dict[str, list[Conflict]] = defaultdict(list)
    for conflict in diagnosis.conflicts:
        by_dependent[_dependent_of(conflict, diagnosis)].append(conflict)
    for index, (dependent, conflicts) in enumerate(by_dependent.items()):
        if dependent and dependent not in diagnosis.kept and all(map(_is_secondary_conflict, conflicts)):
            names = ", ".join(conflict.recipe.name for conflict in conflicts)
            yield f"{dependent} also needs (missing or incompatible): {names}"
            continue
        opening = "it also asks for" if index else f"{diagnosis.problem.profile.label} asks for"
        yield f"{opening} {diagnosis.kept.get(dependent, dependent)}, which needs" if dependent else opening
        yield from _conflict_table(
            conflicts, str(diagnosis.kept.get(dependent, diagnosis.problem.profile.label))
        )


def _is_secondary_conflict(conflict: Conflict) -> bool:
    """Return True if the conflict exists only because the component that needs this one must be replaced."""
    reasons = conflict.causes
    return not conflict.is_contradictory and all(req.summary and not req.rule for req in reasons)


def _dependent_of(conflict: Conflict, diagnosis: Diagnosis) -> str:
    """Return the component to list the conflict under. A group's member goes under one that needs it."""
    request = diagnosis.problem.requests.get(conflict.recipe.name)
    if request and request.group:
        kept_requests = (name for name in diagnosis.problem.requests if name in diagnosis.kept)
        return next(
            (
                name
                for name in kept_requests
                if request.component in diagnosis.problem.closure.reachable_from(name)
            ),
            "",
        )
    return conflict.needed_by


def _conflict_table(conflicts: Sequence[Conflict], implied_origin: str) -> Iterator[str]:
    rows = [(conflict.recipe.name, "; ".join(_origins_of(conflict))) for conflict in conflicts]
    name_width, summary_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    for conflict, (name, summaries) in zip(conflicts, rows, strict=True):
        lead = f"  {name:{name_width}}  " + (f"{summaries:{summary_width}}   " if summary_width else "")
        lines = [
            f"found {candidate.version_text} in {candidate.source.name}" + (f": {reason}" if reason else "")
            for candidate, reason in conflict.rejected
        ] or ["not found"]
        origins = {summary: origin for summary, origin in _origins_of(conflict).items() if origin}
        if set(origins.values()) - {implied_origin}:
            lines += [f"({summary}: asked by {origin})" for summary, origin in origins.items()]
        for index, text in enumerate(lines):
            yield (" " * len(lead) if index else lead) + text


def _footnote_lines(diagnosis: Diagnosis, hint: InstallHint) -> Iterator[str]:
    inventory = diagnosis.problem.inventory
    if any(not conflict.rejected for conflict in diagnosis.conflicts) and not diagnosis.kept:
        yield f"looked in: {', '.join(source.name for source in inventory.sources) or 'no source at all'}"
    yield from (finding.message for finding in inventory.findings)
    rules = sorted({req.rule for conflict in diagnosis.conflicts for req in conflict.causes if req.rule})
    if rules:
        yield f"""to accept that anyway, put in the profile: allow = ["{'", "'.join(rules)}"]"""
    if hint.needs_new_source:
        yield "no source here can install all of that: add the environment that the fix uses to the sources"
    if hint.command:
        yield from (
            f"the fix does not cover {conflict.recipe.name}: {_advice_for(conflict)}"
            for conflict in hint.unfixable
        )


def _lock_lines(diagnosis: Diagnosis) -> Iterator[str]:
    problem = diagnosis.problem
    for name, locked in (problem.context.lock.components if problem.context.lock else {}).items():
        if name in problem.recipes and not any(
            matches_lock(candidate, locked) for candidate in problem.ranked(name)
        ):
            packages = ", ".join(locked.packages) or locked.source
            yield f"the lock has {name} {locked.version} ({packages}), which is no longer there"


def _advice_for(conflict: Conflict) -> str:
    name = conflict.recipe.name
    if conflict.is_contradictory:
        clauses = " and ".join(
            f"{summary} ({origin})" if origin else summary
            for summary, origin in _origins_of(conflict).items()
        )
        return (
            f"no {name} can be {clauses}: drop one of those requirements"
            if clauses
            else f"change what {name} clashes with"
        )
    return f"add a source whose {name} fits and has its {conflict.level.name} files, or ask for less"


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
    yield from validate_overrides(problem.profile.overrides, files)
    if held_back:
        message = f"the lock leaves out newly available files of {abbreviate_list(held_back, 6)}"
        fix = shlex.join(["composer", "lock", "--update", str(problem.profile.path)])
        yield Finding("lock-holds-back", "note", message, fix)
    yield from _unclaimed_file_findings(problem, chosen)
    yield from _newer_cuda_findings(problem, chosen)
    yield from framework_findings(problem.profile, problem.inventory.catalogue.rules)
    yield from known_bad_findings(problem.profile, problem.inventory.catalogue.rules, chosen)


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
    files = (file for file in find_unclaimed(problem.inventory, chosen) if file.package in used)
    return unclaimed_findings(files, "note", "list it in a recipe of your own, if the prefix needs it")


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
    used = {(file.package, file.listed.path) for file in choice.files}
    return problem.inventory.overlap_findings(lambda package, path: (package, path) in used)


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


def explain(resolution: Resolution, name: str) -> Explanation:
    problem = resolution.problem
    request = problem.requests.get(name)
    chain = problem.closure.chain(name)
    root = problem.requests[chain[0].component]
    winner = resolution.choices[name].candidate
    return Explanation(
        requested_as=(request.group or name) if request else None,
        chain=[*([root.group] if root.group else []), *map(str, chain)],
        needs=[
            Dependency(dependent.level.name, need.component, need.level.name)
            for dependent, need in problem.closure.needs()
            if dependent.component == name
        ],
        rivals=[
            Alternative(
                alternative.version_text,
                alternative.source.name,
                _why_not_chosen(alternative, winner, resolution),
            )
            for alternative in problem.inventory.candidates(name)
            if alternative is not winner
        ],
    )


def _why_not_chosen(alternative: Candidate, winner: Candidate, resolution: Resolution) -> str:
    problem = resolution.problem
    # Use the closure's order, so that nvcc is named as the origin before its dependencies are.
    others = {
        name: resolution.choices[name].candidate for name in problem.recipes if name != alternative.name
    }
    for req in problem.requirements_on(alternative.name, others):
        rejection = req.rejection(alternative)
        if rejection is not None:
            return (
                f"{rejection} ({req.origin})"
                if req.rule
                else rejection or f"{req.origin} wants {req.summary}"
            )
    default_order = problem.inventory.candidates(alternative.name)
    if default_order.index(alternative) < default_order.index(winner):
        return "the lock has the other; `composer lock --update` chooses afresh"
    if alternative.source is not winner.source:
        return f"it would do, but {winner.source.name} comes first among the sources"
    return (
        "it would do, but is older"
        if alternative.version < winner.version
        else "it would do, but is listed later"
    )
