"""The version relations that a recipe's `match` key can require."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import networkx as nx

from composer.resolve.candidate import Candidate
from composer.resolve.demands import PairRule, Requirement, require_version
from composer.resolve.graph import Closure
from composer.spec.versions import Constraint, dotted


def release_groups(closure: Closure) -> list[list[str]]:
    """Return the groups of components that must share one major.minor release."""
    pairs = [
        (dependent.component, need.component)
        for dependent, need in closure.needs()
        if need.match == "same-release"
    ]
    graph: nx.Graph[str] = nx.Graph(pairs)
    return [sorted(group) for group in nx.connected_components(graph)]


def dependency_pair_rules(closure: Closure) -> Iterator[PairRule]:
    # Every pair, not only nvcc with each: the others must agree even while nvcc is still to be installed.
    for group in release_groups(closure):
        for trigger, target in permutations(group, 2):
            yield PairRule(trigger, target, partial(_require_same_release, target))
    for dependent, need in closure.needs():
        if need.match in _RELATIONS:
            forward, backward = _RELATIONS[need.match]
            yield PairRule(dependent.component, need.component, partial(forward, need.component))
            yield PairRule(need.component, dependent.component, partial(backward, dependent.component))


def _require_same_release(target: str, chosen: Candidate) -> Requirement | None:
    if len(chosen.version) < 2:
        return None
    return require_version(target, str(chosen), Constraint.under(chosen.version[:2]))


def _require_at_least_release(target: str, dependent: Candidate) -> Requirement | None:
    if len(dependent.cuda) < 2:
        return None
    reason = f"{dependent.name} {dependent.version_text} was built with CUDA {dotted(dependent.cuda)}"
    return require_version(target, str(dependent), Constraint(low=dependent.cuda), reason)


def _require_built_no_later(dependent: str, chosen: Candidate) -> Requirement | None:
    if len(chosen.version) < 2:
        return None
    releases = Constraint.parse(f"<={dotted(chosen.version[:2])}")

    def rejection(candidate: Candidate) -> str | None:
        if len(candidate.cuda) < 2 or releases.admits(candidate.cuda):
            return None
        return f"it was built with CUDA {dotted(candidate.cuda)}, and needs a {chosen.name} at least as new"

    return Requirement(dependent, str(chosen), f"for CUDA {releases}", rejection, cuda=releases)


def _require_same_origin(target: str, chosen: Candidate) -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        if (candidate.source, candidate.version) == (chosen.source, chosen.version):
            return None
        return f"it must come from the same build as {chosen}"

    return Requirement(
        target, str(chosen), dotted(chosen.version), rejection, Constraint.under(chosen.version)
    )


_Relation = Callable[[str, Candidate], Requirement | None]
_RELATIONS: dict[str, tuple[_Relation, _Relation]] = {
    "at-least-release": (_require_at_least_release, _require_built_no_later),
    "same-origin": (_require_same_origin, _require_same_origin),
}
