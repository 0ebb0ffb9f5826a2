"""Constraints on a single candidate, and between pairs of candidates."""

from collections.abc import Callable
from dataclasses import dataclass

from composer.resolve.candidate import Candidate
from composer.spec.versions import ANY, Constraint


@dataclass(frozen=True)
class Demand:
    component: str
    asker: str
    """Where the requirement comes from, for messages."""
    wanted: str
    """What is required, in a word or two."""
    objection: Callable[[Candidate], str | None]
    """The test: None for an acceptable candidate, else the reason to print after its version."""
    versions: Constraint = ANY
    """The versions to install to meet the requirement."""
    cuda: Constraint = ANY
    """The CUDA releases to install for, to meet the requirement."""
    rule: str = ""
    """The known-bad rule that it comes from, which a profile may allow."""
    is_major: bool = False


@dataclass(frozen=True)
class Link:
    """A requirement on `target` that depends on the choice for `trigger`. Each has a reverse rule too."""

    chooser: str
    subject: str
    demand: Callable[[Candidate], Demand | None]

    def holds(self, chosen: Candidate, target: Candidate) -> bool:
        requirement = self.demand(chosen)
        return requirement is None or requirement.objection(target) is None


def version_demand(component: str, origin: str, versions: Constraint, reason: str = "") -> Demand:
    def rejection(candidate: Candidate) -> str | None:
        return None if versions.admits(candidate.version) else reason

    return Demand(component, origin, "" if versions == ANY else str(versions), rejection, versions)
