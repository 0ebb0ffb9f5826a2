"""The constraints on one set of requests, in one CUDA major."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from composer.resolve import architectures, frameworks, known_bad, preferences
from composer.resolve.candidate import Candidate
from composer.resolve.demands import Requirement, require_version
from composer.resolve.graph import Closure, Graph
from composer.resolve.inventory import Inventory
from composer.resolve.links import dependency_pair_rules, release_groups
from composer.resolve.search import search
from composer.spec.level import Output
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.versions import ANY, Constraint
from composer.spec.wishes import Request


@dataclass(frozen=True)
class Context:
    """The inputs that stay the same while requests are added to a problem."""

    profile: Profile
    inventory: Inventory
    lock: Lock | None
    major: int
    graph: Graph


class Problem:
    def __init__(self, context: Context, requests: Sequence[Request]) -> None:
        self.context = context
        self.profile, self.inventory, self.major = context.profile, context.inventory, context.major
        self.requests = {request.component: request for request in requests}
        self.closure = Closure(
            context.graph, {request.component: request.level or Output.dev for request in requests}
        )
        catalogue = self.inventory.catalogue
        self.recipes = {name: catalogue.recipes[name] for name in self.closure.levels}
        rules = known_bad.active_rules(self.profile, catalogue.rules, self.recipes)
        self.pair_rules = [*dependency_pair_rules(self.closure), *known_bad.known_bad_pair_rules(rules)]
        self.requirements: dict[str, list[Requirement]] = defaultdict(list)
        """The requirements on each component. The first to reject a candidate is reported as the reason."""
        for requirement in (
            *self._request_requirements(),
            *self._release_group_requirements(),
            *architectures.architecture_requirements(self.profile, catalogue, self.recipes),
            *frameworks.framework_requirements(self.profile, catalogue.rules, self.major, self.recipes),
            *self._cuda_requirements(),
            *(_require_output(name, level) for name, level in self.closure.levels.items()),
            *known_bad.known_bad_requirements(rules),
        ):
            self.requirements[requirement.component].append(requirement)
        self.domains = {name: list(filter(self._is_eligible, self.ranked(name))) for name in self.recipes}

    def ranked(self, component: str) -> list[Candidate]:
        return preferences.rank_candidates(
            self.inventory.candidates(component), self.profile, self.context.lock
        )

    def solve(self, fixed: Mapping[str, Candidate] | None = None) -> dict[str, Candidate] | None:
        narrowed = {
            name: [candidate] if candidate in self.domains[name] else []
            for name, candidate in (fixed or {}).items()
        }
        domains, lock = self.domains | narrowed, self.context.lock
        # Try the locked builds first, or a new component that is chosen early (nvcc) would displace them.
        as_locked = search(preferences.locked_domains(domains, lock), self.pair_rules) if lock else None
        return as_locked or search(domains, self.pair_rules)

    def with_requirements(self, extra: Iterable[Requirement]) -> "Problem":
        other = Problem(self.context, list(self.requests.values()))
        for requirement in extra:
            other.requirements[requirement.component].append(requirement)
        other.domains = {
            name: list(filter(other._is_eligible, domain)) for name, domain in self.domains.items()
        }
        return other

    def requirements_on(self, component: str, others: Mapping[str, Candidate]) -> list[Requirement]:
        """Return the component's own requirements, then those that the `others` put on it, in their order."""
        from_pairs = (
            pair_rule.requirement(chosen)
            for name, chosen in others.items()
            for pair_rule in self.pair_rules
            if (pair_rule.trigger, pair_rule.target) == (name, component)
        )
        return [*self.requirements[component], *filter(None, from_pairs)]

    def _is_eligible(self, candidate: Candidate) -> bool:
        return all(
            requirement.rejection(candidate) is None for requirement in self.requirements[candidate.name]
        )

    def _request_requirements(self) -> Iterator[Requirement]:
        for name, request in self.requests.items():
            yield require_version(name, self.profile.label, request.version)
            if self.recipes[name].cuda and not request.cuda.overlaps((self.major,)):
                yield _reject_other_cuda(name, f"{request.group} {request.cuda}")
            if request.source:
                yield _require_source(name, self.profile.label, request.source)

    def _release_group_requirements(self) -> Iterator[Requirement]:
        """Extend each pin to its release group: nvcc 12.4 implies nvvm 12.4, even if that nvcc is missing."""
        for group in release_groups(self.closure):
            for request in (self.requests[name] for name in group if name in self.requests):
                if request.version != ANY:
                    origin = f"{request.component} {request.version}"
                    others = (name for name in group if name != request.component)
                    yield from (require_version(name, origin, request.version.widened(2)) for name in others)

    def _cuda_requirements(self) -> Iterator[Requirement]:
        releases = self.profile.cuda.widened(2)
        for name, recipe in self.recipes.items():
            if recipe.sets_release and releases != releases.widened(1):
                yield require_version(name, f"cuda = {self.profile.cuda}", releases)
            if recipe.cuda:
                yield _require_major(name, self.major, releases)


def _require_source(component: str, origin: str, source: str) -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        return None if candidate.source.name == source else ""

    return Requirement(component, origin, f"from {source}", rejection)


def _reject_other_cuda(component: str, origin: str) -> Requirement:
    """Reject every candidate: an optional group's CUDA pin holds even without the members that set it."""
    return Requirement(component, origin, "", lambda _: f"it is not of {origin}")


def _require_major(component: str, major: int, releases: Constraint) -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        is_compatible = candidate.cuda[:1] in ((), (major,))
        return None if is_compatible else f"it is for CUDA {candidate.cuda[0]}, not {major}"

    within = releases & Constraint.under((major,))
    return Requirement(component, "", f"for CUDA {major}", rejection, cuda=within, is_major=True)


def _require_output(component: str, level: Output) -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        missing = candidate.why_missing(level)
        return missing.reason if missing else None

    return Requirement(component, "", "", rejection)
