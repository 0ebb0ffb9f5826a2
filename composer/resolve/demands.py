"""Constraints on a single candidate, and between pairs of candidates."""

from collections.abc import Callable
from dataclasses import dataclass

from composer.resolve.candidate import Candidate
from composer.spec.versions import ANY, Constraint


@dataclass(frozen=True)
class Requirement:
    component: str
    origin: str
    """Where the requirement comes from, for messages."""
    summary: str
    """What is required, in a word or two."""
    rejection: Callable[[Candidate], str | None]
    """The test: None for an acceptable candidate, else the reason to print after its version."""
    versions: Constraint = ANY
    """The versions to install to meet the requirement."""
    cuda: Constraint = ANY
    """The CUDA releases to install for, to meet the requirement."""
    rule: str = ""
    """The known-bad rule that it comes from, which a profile may allow."""
    is_major: bool = False


@dataclass(frozen=True)
class PairRule:
    """A requirement on `target` that depends on the choice for `trigger`. Each has a reverse rule too."""

    trigger: str
    target: str
    requirement: Callable[[Candidate], Requirement | None]

    def holds(self, chosen: Candidate, target: Candidate) -> bool:
        requirement = self.requirement(chosen)
        return requirement is None or requirement.rejection(target) is None


def require_version(component: str, origin: str, versions: Constraint, reason: str = "") -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        return None if versions.admits(candidate.version) else reason

    return Requirement(component, origin, "" if versions == ANY else str(versions), rejection, versions)
