"""The constraints on one set of requests, in one CUDA major."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from composer.resolve import architectures, frameworks, known_bad, preferences
from composer.resolve.candidate import Candidate
from composer.resolve.demands import Demand, version_demand
from composer.resolve.graph import Closure, Graph
from composer.resolve.inventory import Inventory
from composer.resolve.links import links, release_mates
from composer.resolve.search import search
from composer.spec.level import Level
from composer.spec.lock import Lock
from composer.spec.profile import Profile, Request
from composer.spec.versions import ANY, Constraint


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
            context.graph, {request.component: request.level or Level.dev for request in requests}
        )
        catalogue = self.inventory.catalogue
        self.recipes = {name: catalogue.recipes[name] for name in self.closure.levels}
        rules = known_bad.in_force(self.profile, catalogue.rules, self.recipes)
        self.links = [*links(self.closure), *known_bad.links(rules)]
        self.demands: dict[str, list[Demand]] = defaultdict(list)
        """The requirements on each component. The first to reject a candidate is reported as the reason."""
        for requirement in (
            *self._request_requirements(),
            *self._release_group_requirements(),
            *architectures.demands(self.profile, catalogue, self.recipes),
            *frameworks.demands(self.profile, catalogue.rules, self.major, self.recipes),
            *self._cuda_requirements(),
            *(_require_output(name, level) for name, level in self.closure.levels.items()),
            *known_bad.demands(rules),
        ):
            self.demands[requirement.component].append(requirement)
        self.domains = {name: list(filter(self._is_eligible, self.ranked(name))) for name in self.recipes}

    def ranked(self, component: str) -> list[Candidate]:
        return preferences.ranked(self.inventory.candidates(component), self.profile, self.context.lock)

    def solve(self, fixed: Mapping[str, Candidate] | None = None) -> dict[str, Candidate] | None:
        narrowed = {
            name: [candidate] if candidate in self.domains[name] else []
            for name, candidate in (fixed or {}).items()
        }
        domains, lock = self.domains | narrowed, self.context.lock
        # Try the locked builds first, or a new component that is chosen early (nvcc) would displace them.
        as_locked = search(preferences.unchanged(domains, lock), self.links) if lock else None
        return as_locked or search(domains, self.links)

    def with_demands(self, extra: Iterable[Demand]) -> "Problem":
        other = Problem(self.context, list(self.requests.values()))
        for requirement in extra:
            other.demands[requirement.component].append(requirement)
        other.domains = {
            name: list(filter(other._is_eligible, domain)) for name, domain in self.domains.items()
        }
        return other

    def demands_on(self, component: str, others: Mapping[str, Candidate]) -> list[Demand]:
        """Return the component's own requirements, then those that the `others` put on it, in their order."""
        from_pairs = (
            pair_rule.demand(chosen)
            for name, chosen in others.items()
            for pair_rule in self.links
            if (pair_rule.chooser, pair_rule.subject) == (name, component)
        )
        return [*self.demands[component], *filter(None, from_pairs)]

    def _is_eligible(self, candidate: Candidate) -> bool:
        return all(requirement.objection(candidate) is None for requirement in self.demands[candidate.name])

    def _request_requirements(self) -> Iterator[Demand]:
        for name, request in self.requests.items():
            yield version_demand(name, self.profile.label, request.version)
            if self.recipes[name].cuda and not request.cuda.touches((self.major,)):
                yield _reject_other_cuda(name, f"{request.group} {request.cuda}")
            if request.source:
                yield _require_source(name, self.profile.label, request.source)

    def _release_group_requirements(self) -> Iterator[Demand]:
        """Extend each pin to its release group: nvcc 12.4 implies nvvm 12.4, even if that nvcc is missing."""
        for group in release_mates(self.closure):
            for request in (self.requests[name] for name in group if name in self.requests):
                if request.version != ANY:
                    origin = f"{request.component} {request.version}"
                    others = (name for name in group if name != request.component)
                    yield from (version_demand(name, origin, request.version.widened(2)) for name in others)

    def _cuda_requirements(self) -> Iterator[Demand]:
        releases = self.profile.cuda.widened(2)
        for name, recipe in self.recipes.items():
            if recipe.sets_release and releases != releases.widened(1):
                yield version_demand(name, f"cuda = {self.profile.cuda}", releases)
            if recipe.cuda:
                yield _require_major(name, self.major, releases)


def _require_source(component: str, origin: str, source: str) -> Demand:
    def rejection(candidate: Candidate) -> str | None:
        return None if candidate.source.name == source else ""

    return Demand(component, origin, f"from {source}", rejection)


def _reject_other_cuda(component: str, origin: str) -> Demand:
    """Reject every candidate: an optional group's CUDA pin holds even without the members that set it."""
    return Demand(component, origin, "", lambda _: f"it is not of {origin}")


def _require_major(component: str, major: int, releases: Constraint) -> Demand:
    def rejection(candidate: Candidate) -> str | None:
        is_compatible = candidate.cuda[:1] in ((), (major,))
        return None if is_compatible else f"it is for CUDA {candidate.cuda[0]}, not {major}"

    within = releases & Constraint.under((major,))
    return Demand(component, "", f"for CUDA {major}", rejection, cuda=within, is_major=True)


def _require_output(component: str, level: Level) -> Demand:
    def rejection(candidate: Candidate) -> str | None:
        missing = candidate.lack(level)
        return missing.reason if missing else None

    return Demand(component, "", "", rejection)
