"""The error for a profile that no set of candidates satisfies, as text and as data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from composer.errors import ComposerError
from composer.project.packages import fetch_command
from composer.resolve.conflicts import Conflict, Diagnosis
from composer.resolve.constraints import Requirement
from composer.resolve.downloads import can_fetch
from composer.resolve.install_hint import InstallHint, build_install_hint
from composer.resolve.lacking import diagnose_lock
from composer.resolve.problem import Problem, matches_lock
from composer.versions import Constraint


class Unsatisfiable(ComposerError):
    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
        as_locked = diagnose_lock(diagnosis.problem.context)
        self.lacking = as_locked if as_locked and as_locked.conflicts else diagnosis
        """The diagnosis that the fix is for, which asks for the locked versions if there is a lock."""
        self.install_hint = hint = build_install_hint(self.lacking)
        lines = [*_conflict_lines(diagnosis), *_footnotes(diagnosis, hint), *_lock_lines(diagnosis.problem)]
        fetch = fetch_command(diagnosis.problem.profile) if can_fetch(self.lacking) else ""
        super().__init__("\n".join(lines), hint.command or advice_for(hint.unfixable[0]), fetch)

    def details(self) -> dict[str, object]:
        conflicts = list(map(_conflict_details, self.diagnosis.conflicts))
        return {"conflicts": conflicts, "command": self.install_hint.command or None}


class NothingSelected(ComposerError):
    def __init__(self, problem: Problem) -> None:
        hint = "ask for the dev output, or for a component that is installed and not optional"
        super().__init__(f"{problem.profile.label} selects no file at all", hint)
        self.problem = problem


def _conflict_details(conflict: Conflict) -> dict[str, object]:
    return {
        "component": conflict.recipe.name,
        "output": conflict.level.name,
        "needed_by": conflict.needed_by or None,
        "demands": [{"wanted": req.summary, "by": req.origin or None} for req in _distinct_causes(conflict)],
        "found": [
            {"version": candidate.version_text, "source": candidate.source.name, "reason": reason or None}
            for candidate, reason in conflict.rejected
        ],
    }


def _distinct_causes(conflict: Conflict) -> list[Requirement]:
    """Return the causes that have a summary, without those that require the same as an earlier one."""
    first: dict[tuple[Constraint, Constraint], Requirement] = {}
    for req in conflict.causes:
        if req.summary:
            first.setdefault((req.versions, req.cuda), req)
    return list(first.values())


def _conflict_lines(diagnosis: Diagnosis) -> Iterator[str]:
    label, kept = diagnosis.problem.profile.label, diagnosis.kept
    by_dependent: dict[str, list[Conflict]] = defaultdict(list)
    for conflict in diagnosis.conflicts:
        by_dependent[_dependent_of(conflict, diagnosis)].append(conflict)
    for index, (dependent, conflicts) in enumerate(by_dependent.items()):
        if dependent and dependent not in kept and all(map(_is_secondary_conflict, conflicts)):
            names = ", ".join(conflict.recipe.name for conflict in conflicts)
            yield f"{dependent} also needs (missing or incompatible): {names}"
            continue
        opening = "it also asks for" if index else f"{label} asks for"
        yield f"{opening} {kept.get(dependent, dependent)}, which needs" if dependent else opening
        yield from _conflict_table(conflicts, str(kept.get(dependent, label)))


def _dependent_of(conflict: Conflict, diagnosis: Diagnosis) -> str:
    """Return the component to list the conflict under. A group's member goes under one that needs it."""
    problem = diagnosis.problem
    request = problem.requests.get(conflict.recipe.name)
    if not request or not request.group:
        return conflict.needed_by
    kept = (name for name in problem.requests if name in diagnosis.kept)
    return next((name for name in kept if request.component in problem.closure.reachable_from(name)), "")


def _is_secondary_conflict(conflict: Conflict) -> bool:
    """Return True if the conflict exists only because the component that needs this one must be replaced."""
    return not conflict.is_contradictory and all(req.summary and not req.rule for req in conflict.causes)


def _conflict_table(conflicts: Sequence[Conflict], implied_origin: str) -> Iterator[str]:
    summaries = ["; ".join(req.summary for req in _distinct_causes(conflict)) for conflict in conflicts]
    name_width = max(len(conflict.recipe.name) for conflict in conflicts)
    width = max(map(len, summaries))
    for conflict, summary in zip(conflicts, summaries, strict=True):
        lead = f"  {conflict.recipe.name:{name_width}}  " + (f"{summary:{width}}   " if width else "")
        lines = [
            f"found {candidate.version_text} in {candidate.source.name}" + (f": {reason}" if reason else "")
            for candidate, reason in conflict.rejected
        ] or ["not found"]
        causes = [req for req in _distinct_causes(conflict) if req.origin]
        if any(req.origin != implied_origin for req in causes):
            lines += [f"({req.summary}: asked by {req.origin})" for req in causes]
        for index, text in enumerate(lines):
            yield (" " * len(lead) if index else lead) + text


def _footnotes(diagnosis: Diagnosis, hint: InstallHint) -> Iterator[str]:
    inventory = diagnosis.problem.inventory
    if any(not conflict.rejected for conflict in diagnosis.conflicts) and not diagnosis.kept:
        yield f"looked in: {', '.join(source.name for source in inventory.sources) or 'no source at all'}"
    yield from (finding.message for finding in inventory.findings)
    if rules := sorted({req.rule for conflict in diagnosis.conflicts for req in conflict.causes if req.rule}):
        yield f"""to accept that anyway, put in the profile: allow = ["{'", "'.join(rules)}"]"""
    known = diagnosis.problem.catalogue.rules.known_bad
    if not diagnosis.problem.host_compiler and any(
        known[rule].glibc and known[rule].unpatched for rule in rules
    ):
        yield 'or add gcc = "*" to [components]: conda\'s, which `fetch` gets, has an older glibc'
    if hint.needs_new_source:
        yield "no source here can install all of that: add the environment that the fix uses to the sources"
    for conflict in hint.unfixable if hint.command else ():
        yield f"the fix does not cover {conflict.recipe.name}: {advice_for(conflict)}"


def _lock_lines(problem: Problem) -> Iterator[str]:
    for name, locked in problem.lock.components.items() if problem.lock else ():
        if name in problem.recipes and not any(matches_lock(found, locked) for found in problem.ranked(name)):
            yield f"the lock has {name} {locked.version} ({locked.origin}), which is no longer there"


def advice_for(conflict: Conflict) -> str:
    name = conflict.recipe.name
    if not conflict.is_contradictory:
        return f"add a source whose {name} fits and has its {conflict.level.name} files, or ask for less"
    if not (causes := _distinct_causes(conflict)):
        return f"change what {name} clashes with"
    clauses = (f"{req.summary} ({req.origin})" if req.origin else req.summary for req in causes)
    return f"no {name} can be {' and '.join(clauses)}: drop one of those requirements"
