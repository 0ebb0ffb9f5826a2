"""The constraints on a profile's requests in one CUDA major, and the resolution that meets them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from composer.errors import InvalidInput, suggest
from composer.findings import Finding
from composer.inventory.candidate import Candidate, ComponentFile
from composer.inventory.inventory import Inventory
from composer.project.frameworks import Framework
from composer.resolve.compilers import compiler_component, compiler_pair_rules
from composer.resolve.constraints import (
    Requirement,
    architecture_requirements,
    dependency_pair_rules,
    release_groups,
    require_version,
)
from composer.resolve.frameworks import FrameworkNeeds, require_own
from composer.resolve.graph import Closure, Graph
from composer.resolve.rules import (
    active_rules,
    framework_requirements,
    known_bad_pair_rules,
    known_bad_requirements,
    sysroot_pair_rules,
)
from composer.resolve.search import search
from composer.sources.model import Package, Source
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Output
from composer.spec.lock import Lock, LockedComponent
from composer.spec.profile import Profile
from composer.spec.recipe import OutputSpec, Recipe, Relation
from composer.spec.requests import Request
from composer.versions import ANY, Constraint, Numbers, dotted


class Precedence(IntEnum):
    COMPILER = 0
    SETS_RELEASE = 1
    OWN_VERSION = 2
    ANY_MINOR = 3


@dataclass(frozen=True)
class Context:
    """The inputs that stay the same while requests are added to a problem."""

    profile: Profile
    inventory: Inventory
    lock: Lock | None
    major: int
    graph: Graph
    frameworks: FrameworkNeeds


class Problem:
    def __init__(self, context: Context, requests: Sequence[Request]) -> None:
        self.context = context
        self.profile, self.inventory, self.major = context.profile, context.inventory, context.major
        self.catalogue = catalogue = self.inventory.catalogue
        self.lock, self.frameworks = context.lock, context.frameworks
        self.requests = {request.component: request for request in requests}
        self.closure = Closure(context.graph, requests)
        self.recipes = {name: catalogue.recipes[name] for name in self.closure.levels}
        self._release_groups = release_groups(self.closure)
        self._tied = {name for group in self._release_groups for name in group}
        self.host_compiler = compiler_component(self.profile, self.recipes)
        rules = active_rules(
            self.profile, catalogue.rules, self.recipes, has_sysroot=bool(self.host_compiler)
        )
        # No other version can help a framework that loads its own, so such a rule is only reported.
        rules = [rule for rule in rules if not self._loaded_by_frameworks(rule.component)]
        self.pair_rules = [*dependency_pair_rules(self.closure), *known_bad_pair_rules(rules)]
        if self.host_compiler:
            self.pair_rules += compiler_pair_rules(self.recipes[self.host_compiler], catalogue)
            self.pair_rules += sysroot_pair_rules(
                self.profile, catalogue.rules, self.recipes, self.host_compiler
            )
        self.requirements: dict[str, list[Requirement]] = defaultdict(list)
        """The requirements on each component. The first to reject a candidate is reported as the reason."""
        for requirement in (
            *self._request_requirements(),
            *self._release_group_requirements(),
            *architecture_requirements(self.profile, catalogue, self.recipes),
            *framework_requirements(self.profile, catalogue.rules, self.major, self.recipes),
            *self._cuda_requirements(),
            *self.frameworks.version_requirements(self.major, self.recipes, self._tied),
            *(_reject_all(name, "", "it cannot load") for name in self.profile.excluded),
            *(_require_output(name, level) for name, level in self.closure.levels.items()),
            *known_bad_requirements(rules),
        ):
            self.requirements[requirement.component].append(requirement)
        for requirement in list(self._own_wheel_requirements()):
            self.requirements[requirement.component].append(requirement)
        self.domains = {name: self._eligible(self.ranked(name)) for name in self.recipes}

    @property
    def follows_project(self) -> bool:
        """Return True if the project decides the CUDA, so that other majors are of no interest."""
        return self.profile.is_automatic or bool(self.frameworks.majors)

    def ranked(self, component: str) -> list[Candidate]:
        """Return the component's candidates, best first: the lock's, then those that suit the frameworks."""
        candidates = self.inventory.candidates(component)
        if self.frameworks.followed:
            candidates = sorted(candidates, key=self.frameworks.distance)
        if not self.lock or not (locked := self.lock.components.get(component)):
            return candidates

        def distance(found: Candidate) -> tuple[bool, bool, bool]:
            is_elsewhere = locked.source not in (
                source_label(found.source, self.profile),
                self.profile.packages_name,
            )
            return not matches_lock(found, locked), not is_as_locked(found, locked), is_elsewhere

        return sorted(candidates, key=distance)

    def source_to_lock(self, candidate: Candidate) -> str:
        """Return the candidate's source. The lock's stays if only one of the two machines fetched it."""
        locked = self.lock.components.get(candidate.name) if self.lock else None
        was_fetched = (
            locked and locked.source == self.profile.packages_name and is_as_locked(candidate, locked)
        )
        if locked and (was_fetched or self._fetched_for(candidate)):
            return locked.source
        return source_label(candidate.source, self.profile)

    def _fetched_for(self, candidate: Candidate) -> LockedComponent | None:
        """Return the lock's entry if the candidate is a download of exactly those packages."""
        locked = self.lock.components.get(candidate.name) if self.lock else None
        is_fetched = candidate.source.path == self.profile.packages
        return (
            locked if is_fetched and locked and locked.packages and is_as_locked(candidate, locked) else None
        )

    def solve(self, fixed: Mapping[str, Candidate] | None = None) -> dict[str, Candidate] | None:
        """Return the best consistent choice that keeps the `fixed` candidates, or None if there is none."""
        domains = self.domains.copy()
        for name, candidate in (fixed or {}).items():
            domains[name] = [candidate] if candidate in domains[name] else []
        # Try the locked builds first, or a new component that is chosen early (nvcc) would displace them.
        as_locked = search(_locked_domains(domains, self.lock), self.pair_rules) if self.lock else None
        return as_locked or search(domains, self.pair_rules)

    def with_requirements(self, extra: Iterable[Requirement]) -> "Problem":
        other = Problem(self.context, list(self.requests.values()))
        other.requirements |= {name: list(own) for name, own in self.requirements.items()}
        for requirement in extra:
            other.requirements[requirement.component].append(requirement)
        other.domains = {name: other._eligible(domain) for name, domain in self.domains.items()}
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

    def _eligible(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        own = self.requirements
        return [found for found in candidates if all(req.accepts(found) for req in own[found.name])]

    def _loaded_by_frameworks(self, component: str) -> Mapping[Candidate, Framework]:
        """Return the wheels of a library that frameworks load. The compiler's parts go with the compiler."""
        if not self.frameworks.followed or component in self._tied:
            return {}
        return (
            self.frameworks.own_candidates(component)
            if self.recipes[component].has_content(Output.runtime)
            else {}
        )

    def _own_wheel_requirements(self) -> Iterator[Requirement]:
        """Hold each library to a framework's own wheel, unless the profile or its lock says otherwise."""
        for name in self.recipes:
            own = self._loaded_by_frameworks(name)
            if own and (best := next(iter(self._eligible(self.ranked(name))), None)) and best in own:
                yield require_own(best, own[best])

    def _request_requirements(self) -> Iterator[Requirement]:
        for name, request in self.requests.items():
            yield require_version(name, self.profile.label, request.version)
            if self.recipes[name].cuda and not request.cuda.overlaps((self.major,)):
                # An optional group's CUDA pin holds even without the members that set it.
                origin = f"{request.group} {request.cuda}"
                yield _reject_all(name, origin, f"it is not of {origin}")
            if request.source:
                yield self._require_source(name, request.source)

    def _require_source(self, component: str, source: str) -> Requirement:
        def rejection(candidate: Candidate) -> str | None:
            locked = self._fetched_for(candidate)
            is_stand_in = locked and (locked.source == source or os.path.isabs(source))
            return None if candidate.source.name == source or is_stand_in else ""

        return Requirement(component, self.profile.label, f"from {source}", rejection)

    def _release_group_requirements(self) -> Iterator[Requirement]:
        """Extend each pin to its release group: nvcc 12.4 implies nvvm 12.4, even if that nvcc is missing."""
        for group in self._release_groups:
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


@dataclass(frozen=True)
class Choice:
    """A chosen candidate, and the highest output to take of it."""

    candidate: Candidate
    level: Output

    @cached_property
    def files(self) -> list[ComponentFile]:
        return self.candidate.files(self.level)

    @property
    def packages(self) -> list[Package]:
        """Return the packages that the chosen files come from. For an application, all of them."""
        used = () if self.candidate.layout else {file.package for file in self.files}
        return [package for package in self.candidate.packages if package in used or not used]

    @property
    def outputs(self) -> list[OutputSpec]:
        return [self.candidate.recipe.outputs[level] for level in self.level.implied]


@dataclass(frozen=True)
class Resolution:
    problem: Problem
    choices: Mapping[str, Choice]
    findings: tuple[Finding, ...]

    @property
    def profile(self) -> Profile:
        return self.problem.profile

    @property
    def catalogue(self) -> Catalogue:
        return self.problem.catalogue

    @property
    def inventory(self) -> Inventory:
        return self.problem.inventory

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.inventory.sources

    @property
    def major(self) -> int:
        """Return the CUDA major that was solved for, even if no chosen component depends on it."""
        return self.problem.major

    @property
    def compiler(self) -> Choice | None:
        """Return the CUDA compiler, if it adds any file."""
        choice = self.choices.get(toolkit_facts().compiler.component)
        return choice if choice and choice.files else None

    @property
    def host_compiler(self) -> Choice | None:
        """Return the component that is the host compiler, if it adds any file."""
        choice = self.choices.get(self.problem.host_compiler)
        return choice if choice and choice.files else None

    @property
    def runtime(self) -> Choice | None:
        return self.choices.get(toolkit_facts().runtime)

    @property
    def cuda(self) -> Numbers:
        """Return the compiler's version, else the runtime's, else the CUDA major, or () without CUDA."""
        for choice in (self.choices.get(toolkit_facts().compiler.component), self.runtime):
            if choice and choice.candidate.version:
                return choice.candidate.version
        return (self.major,) if any(choice.candidate.cuda for choice in self.choices.values()) else ()


def expand_requests(profile: Profile, inventory: Inventory) -> list[Request]:
    """Return the profile's requests with groups expanded, in order of precedence."""
    recipes = inventory.catalogue.recipes
    named, implied = {}, {}
    for request in profile.requests:
        recipe = inventory.catalogue.exact_recipe(request.component, profile.label)
        _check_source_exists(request, profile, inventory)
        level = Output.runtime if recipe.is_tool else request.level or profile.level
        if not recipe.is_group:
            named[recipe.name] = replace(request, level=level)
        # A group's version is a CUDA version only if some member's version is.
        releases = request.version if any(recipes[name].sets_release for name in recipe.members) else ANY
        for name in (*recipe.members, *recipe.optional_members):
            if recipes[name].has_content(level):
                version = request.version.widened(2) if recipes[name].sets_release else ANY
                optional = request.optional or name in recipe.optional_members
                implied[name] = Request(name, version, request.source, level, optional, recipe.name, releases)
    return sorted((implied | named).values(), key=lambda request: precedence(recipes[request.component]))


def _check_source_exists(request: Request, profile: Profile, inventory: Inventory) -> None:
    names = [source.name for source in inventory.sources]
    if request.source and request.source not in names:
        message = f"{profile.label} takes {request.component} from '{request.source}', which is not a source"
        raise InvalidInput(message, suggest(request.source, names))


def precedence(recipe: Recipe) -> tuple[Precedence, str]:
    """Return the key that orders the search, so that the order of a profile's lines does not matter."""
    if any(need.match == Relation.SAME_RELEASE for need in recipe.needs(Output.static)):
        return Precedence.COMPILER, recipe.name
    if not recipe.is_release:
        return Precedence.OWN_VERSION, recipe.name
    return Precedence.SETS_RELEASE if recipe.sets_release else Precedence.ANY_MINOR, recipe.name


def source_label(source: Source, profile: Profile) -> str:
    """Return a machine-independent name for a source: its name in the profile, or else its kind."""
    is_portable = profile.sources is not None and not os.path.isabs(source.name)
    return source.name if is_portable or source.path == profile.packages else str(source.kind)


def matches_lock(candidate: Candidate, locked: LockedComponent) -> bool:
    return (dotted(candidate.version), dotted(candidate.cuda[:1])) == (locked.version, locked.cuda)


def is_as_locked(candidate: Candidate, locked: LockedComponent) -> bool:
    """Return True if the candidate has the locked version and packages. Its digest may still differ."""
    packages = {(package.name, package.version) for package in candidate.packages}
    return matches_lock(candidate, locked) and packages.issuperset(locked.packages.items())


def _locked_domains(domains: Mapping[str, Sequence[Candidate]], lock: Lock) -> dict[str, list[Candidate]]:
    """Restrict each locked component's domain to the candidates that match the lock."""
    locked = lock.components
    return {
        name: [found for found in candidates if name not in locked or matches_lock(found, locked[name])]
        for name, candidates in domains.items()
    }


def highest_output(request: Request, lock: Lock | None) -> Output | None:
    """Return the highest output to take of an optional component. An unchanged request follows the lock."""
    level = request.level or Output.dev
    if lock is None or lock.requested.get(request.group or request.component) != level.name:
        return level
    locked = lock.components.get(request.component)
    return min(level, Output[locked.output]) if locked else None


def _reject_all(component: str, origin: str, reason: str) -> Requirement:
    return Requirement(component, origin, "", lambda _: reason)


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

    return Requirement(component, "", "", rejection, is_output=True)
