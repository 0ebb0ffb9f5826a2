"""Diagnose an unsolvable problem: which components have to change, and why."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from composer.inventory.candidate import Candidate
from composer.resolve.constraints import Requirement, release_groups, require_version
from composer.resolve.problem import Precedence, Problem, precedence
from composer.resolve.search import search
from composer.spec.fields import Output
from composer.spec.lock import LockedComponent
from composer.spec.recipe import Recipe
from composer.versions import ANY, Constraint, Numbers


@dataclass(frozen=True)
class Conflict:
    recipe: Recipe
    level: Output
    needed_by: str
    """The requested component that depends on this one. Empty if this one was requested."""
    requirements: tuple[Requirement, ...]
    """All the requirements that a replacement has to meet."""
    causes: tuple[Requirement, ...]
    """A minimal subset of the requirements that causes the conflict."""
    rejected: tuple[tuple[Candidate, str], ...]
    """The candidates found, each with why it was rejected (empty if its version makes that obvious)."""
    is_contradictory: bool
    """True if no version at all could meet the requirements."""

    @property
    def versions(self) -> Constraint:
        return _allowed_versions(self.requirements)

    @property
    def locked(self) -> LockedComponent | None:
        return next((req.locked for req in self.requirements if req.locked), None)

    @property
    def cuda(self) -> Constraint:
        return reduce(and_, (req.cuda for req in self.requirements), ANY)


@dataclass(frozen=True)
class Diagnosis:
    problem: Problem
    kept: Mapping[str, Candidate]
    """A maximal consistent subset of the components."""
    conflicts: tuple[Conflict, ...]

    @property
    def contradictory(self) -> list[Conflict]:
        return [conflict for conflict in self.conflicts if conflict.is_contradictory]

    @property
    def release(self) -> Numbers:
        """Return the CUDA release to install for, or only the major if nothing determines the minor."""
        known = [kept.version[:2] for kept in self.kept.values() if kept.recipe.sets_release]
        major = self.problem.major
        if release := next((release for release in known if release[:1] == (major,) and release[1:]), ()):
            return release
        # Pick one release for everything to install, so that the parts match.
        bounds = (conflict.versions.widened(2) for conflict in self.conflicts if conflict.recipe.sets_release)
        releases, leader = reduce(and_, bounds, ANY), self.problem.frameworks.leader
        return leader[1] if leader and releases.overlaps(leader[1]) else self.newest_within(releases)

    def newest_within(self, releases: Constraint) -> Numbers:
        """Return the newest release in `releases`, or only the major if all or none of its minors fit."""
        major = self.problem.major
        if (releases & Constraint.under((major,))) == Constraint.under((major,)):
            return (major,)
        newest = self.problem.catalogue.newest_releases.get(major, (major, 0))
        minors = (*range(newest[1], -1, -1), *releases.low[1:2])
        return next(((major, minor) for minor in minors if releases.overlaps((major, minor))), (major,))


def diagnose(problems: Iterable[Problem]) -> Diagnosis:
    """Return the diagnosis for the CUDA major that is closest to solvable."""
    return min(map(_diagnose_problem, problems), key=_distance_from_solvable)


def _diagnose_problem(problem: Problem) -> Diagnosis:
    """Keep each component in turn if possible, so that the conflicts are independent of each other."""
    diagnosis = _keep_in_order(problem, _keep_order(problem))
    if not (contradictory := diagnosis.contradictory):
        return diagnosis
    # If no version of a component can work, try changing the components it conflicts with instead.
    order = [*(conflict.recipe.name for conflict in contradictory), *_keep_order(problem)]
    widened = problem.with_requirements(
        req for conflict in contradictory for req in _release_group_requirements(problem, conflict)
    )
    alternatives = (_keep_in_order(attempt, order) for attempt in (problem, widened))
    return next((result for result in alternatives if not result.contradictory), diagnosis)


def _release_group_requirements(problem: Problem, conflict: Conflict) -> Iterator[Requirement]:
    """Extend the conflict's requirements to its release group: a later ptxas needs a later nvcc too."""
    name = conflict.recipe.name
    release_group = next((names for names in release_groups(problem.closure) if name in names), [])
    for req in conflict.causes:
        is_own = req in problem.requirements[name]
        if release_group and req.versions != ANY and (is_own or req.rule):
            yield from () if is_own else (req,)
            others = (other for other in release_group if other != name)
            yield from (require_version(other, req.origin, req.versions.widened(2)) for other in others)


def _keep_in_order(problem: Problem, order: Sequence[str]) -> Diagnosis:
    domains: dict[str, list[Candidate]] = {}
    kept: dict[str, Candidate] = {}
    for name in order:
        solution = search({**domains, name: problem.domains[name]}, problem.pair_rules)
        if solution is not None:
            domains[name], kept = problem.domains[name], solution
    conflicts = (_build_conflict(problem, name, kept) for name in problem.closure.levels if name not in kept)
    return Diagnosis(problem, kept, tuple(conflicts))


def _keep_order(problem: Problem) -> list[str]:
    """Return the components in the order to keep them: pinned first, so they are the last to change."""

    def key(name: str) -> tuple[bool, bool, bool, tuple[int, str]]:
        request = problem.requests.get(name)
        is_pinned = request is not None and request.is_pinned
        rank = precedence(problem.recipes[name])
        is_own = bool(problem.frameworks.own_candidates(name))
        return not is_pinned, not is_own, request is None or rank[0] == Precedence.ANY_MINOR, rank

    return sorted(problem.closure.levels, key=key)


def _build_conflict(problem: Problem, name: str, kept: Mapping[str, Candidate]) -> Conflict:
    recipe, candidates = problem.recipes[name], problem.inventory.candidates(name)

    def contradict(subset: Sequence[Requirement]) -> bool:
        versions = _allowed_versions(subset)
        # A locked version exists, whatever the tables say.
        if recipe.cuda and any(req.is_major for req in subset) and not any(req.locked for req in subset):
            built = recipe.cuda.builds.get(problem.major, ANY)
            versions &= recipe.cuda.versions_for((problem.major,)) & built
        return versions.is_empty

    def reject_all(subset: Sequence[Requirement]) -> bool:
        return not any(all(req.accepts(candidate) for req in subset) for candidate in candidates)

    requirements = [
        replace(req, origin=_major_origin(problem, kept)) if req.is_major else req
        for req in problem.requirements_on(name, kept)
    ]
    mandatory = [req for req in requirements if not req.rule]
    pins = [req for req in mandatory if req.versions != ANY]
    # Where the host compiler rules out an nvcc, that and not the major which is left is the cause.
    by_compiler = sorted(requirements, key=lambda req: req.origin != str(kept.get(problem.host_compiler)))
    causes = _minimal_subset(by_compiler, reject_all) if candidates else pins
    # A rule's "instead" is only a suggestion: drop it if it contradicts the rest and is not a cause.
    requirements = [
        req for req in requirements if not req.rule or req in causes or not contradict([*mandatory, req])
    ]
    if is_contradictory := contradict(requirements):
        needed = _minimal_subset(requirements, contradict)
        causes = [req for req in requirements if req in needed or (candidates and req in causes)]
    rejected = tuple((candidate, _rejection_reason(candidate, causes)) for candidate in candidates)
    root = "" if name in problem.requests else problem.closure.chain(name)[0].component
    level = problem.closure.levels[name]
    return Conflict(recipe, level, root, tuple(requirements), tuple(causes), rejected, is_contradictory)


def _minimal_subset(
    requirements: Sequence[Requirement], is_sufficient: Callable[[Sequence[Requirement]], bool]
) -> list[Requirement]:
    needed = list(requirements)
    for req in reversed(requirements):
        rest = [other for other in needed if other is not req]
        needed = rest if is_sufficient(rest) else needed
    return needed


def _allowed_versions(requirements: Iterable[Requirement]) -> Constraint:
    return reduce(and_, (req.versions for req in requirements), ANY)


def _rejection_reason(candidate: Candidate, causes: Sequence[Requirement]) -> str:
    if not candidate.version and any(req.versions != ANY and not req.accepts(candidate) for req in causes):
        return "its version cannot be found, so it matches only *"
    return next(filter(None, (req.rejection(candidate) for req in causes)), "")


def _major_origin(problem: Problem, kept: Mapping[str, Candidate]) -> str:
    profile = problem.profile
    if Constraint.under((problem.major,)) == profile.cuda.widened(1):
        return f"cuda = {profile.cuda}"
    origins = [str(framework) for framework in problem.frameworks.followed if framework.majors]
    origins += (str(candidate) for candidate in kept.values() if candidate.cuda)
    origins += (spec.text for spec in profile.frameworks if not spec.is_installed)
    return origins[0] if origins else ""


def _distance_from_solvable(diagnosis: Diagnosis) -> tuple[object, ...]:
    problem = diagnosis.problem
    # A profile can allow a known-bad version, so such a conflict does not rule out the user's CUDA.
    impossible = any(not any(req.rule for req in conflict.causes) for conflict in diagnosis.contradictory)
    cuda_dependent = [name for name in _keep_order(problem) if problem.recipes[name].cuda]
    lost = [name not in diagnosis.kept for name in cuda_dependent if name in problem.requests]
    # Not the number of conflicts: that would favour an old CUDA for having fewer parts.
    candidates = (candidate for name in cuda_dependent for candidate in problem.inventory.candidates(name))
    found = sum(candidate.cuda[:1] == (problem.major,) for candidate in candidates)
    return impossible, lost, -len(diagnosis.kept), -found, -problem.major
