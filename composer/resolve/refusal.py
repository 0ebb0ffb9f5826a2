"""The error for a profile that cannot be satisfied."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from composer.errors import ComposerError
from composer.resolve.conflicts import Conflict, Diagnosis
from composer.resolve.preferences import matches_lock
from composer.resolve.repair import InstallHint, build_install_hint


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
