"""Explain why each component is in a resolution, and why its candidate was chosen."""

from composer.plan.model import Alternative, Dependency, Explanation
from composer.resolve.candidate import Candidate
from composer.resolve.resolution import Resolution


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
