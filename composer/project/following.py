"""Match a profile's `frameworks` with what is installed, which then decides the CUDA."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from composer import log
from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs import tracked
from composer.project.distribution import Distribution, read_distributions
from composer.project.environment import environment_for
from composer.project.frameworks import Framework, as_framework, known_frameworks
from composer.sources.site_packages import site_directories
from composer.spec.catalogue import Catalogue
from composer.spec.fields import EVERY_FRAMEWORK, FrameworkSpec
from composer.spec.profile import Profile, SourceSpec
from composer.versions import ANY, Constraint


class Frameworks(NamedTuple):
    installed: tuple[Framework, ...] = ()
    """Those that no prefix and no fix may break."""
    followed: tuple[Framework, ...] = ()
    """Those that decide the CUDA."""
    findings: tuple[Finding, ...] = ()

    @property
    def majors(self) -> frozenset[int] | None:
        """Return the majors that suit every followed framework, or None if any does."""
        return _common_majors(self.followed)


def follow_frameworks(profile: Profile, catalogue: Catalogue) -> tuple[Profile, Frameworks]:
    """Return the installed frameworks, and the profile with its `frameworks` settled against them."""
    tracked.track_packages(spec.name for spec in profile.frameworks)
    environment, distributions = _framework_environment(profile, catalogue)
    installed = list(known_frameworks(environment, distributions, catalogue)) if environment else []
    if not profile.frameworks:
        return profile, Frameworks(tuple(installed))
    if environment:
        installed += _other_frameworks(profile, environment, distributions, installed, catalogue)
    followed: list[Framework] = []
    remaining, findings = list[FrameworkSpec](), list[Finding]()
    for spec in (spec for spec in profile.frameworks if spec.name != EVERY_FRAMEWORK):
        named = [framework for framework in installed if _is_named(framework, spec)]
        if usable := [framework for framework in named if framework.majors or framework.facts.any_cuda]:
            followed.append(next((one for one in usable if _agrees(one, followed)), usable[0]))
            continue
        findings += map(_without_cuda_finding, named[:1])
        if spec.otherwise is None:
            remaining.append(spec)
        else:
            profile = _with_defaults(profile, spec.otherwise, catalogue)
    _check_agreement(profile, followed)
    for framework in installed if profile.is_automatic else ():
        if framework.majors and framework not in followed and _agrees(framework, followed):
            followed.append(framework)
    for framework in followed:
        log.debug("following %s, for CUDA %s", framework, framework.cuda_text or "of any major")
    if others := [framework for framework in installed if not _agrees(framework, followed)]:
        findings.append(_disagreement_finding(followed, others))
        profile = replace(profile, library_path=False)
    specs = [
        FrameworkSpec(one.name, Constraint.under(one.version), str(one), is_installed=True)
        for one in followed
    ]
    frameworks = Frameworks(tuple(installed), tuple(followed), tuple(findings))
    every = [spec._replace(is_installed=True) for spec in profile.frameworks if spec.name == EVERY_FRAMEWORK]
    return replace(profile, frameworks=(*specs, *remaining, *every)), frameworks


def _framework_environment(
    profile: Profile, catalogue: Catalogue
) -> tuple[SourceSpec | None, Mapping[str, Distribution]]:
    """Return the first of the profile's own sources that has a framework, else the project's environment."""
    names = {spec.name for spec in profile.frameworks}
    for source in profile.sources or ():
        source = replace(source, sites=tuple(site_directories(source.path)))
        distributions = read_distributions(source.sites)
        known = known_frameworks(source, distributions, catalogue)
        if names & distributions.keys() or any(
            not names or names & {one.name, EVERY_FRAMEWORK} for one in known
        ):
            return source, distributions
    environment = environment_for(profile)
    return environment, read_distributions(environment.sites) if environment else {}


def _other_frameworks(
    profile: Profile,
    environment: SourceSpec,
    distributions: Mapping[str, Distribution],
    known: Sequence[Framework],
    catalogue: Catalogue,
) -> list[Framework]:
    """Return the distributions with no entry that the profile names, or for `*` that link CUDA libraries."""
    names, entered = {spec.name for spec in profile.frameworks}, {one.distribution for one in known}
    others = (
        as_framework(distribution, environment, catalogue)
        for name, distribution in distributions.items()
        if distribution not in entered
        and (name in names or (profile.is_automatic and not catalogue.has_wheel(name)))
    )
    return [framework for framework in others if framework.name in names or framework.majors]


def _is_named(framework: Framework, spec: FrameworkSpec) -> bool:
    if spec.name not in (framework.name, framework.distribution.name):
        return False
    return spec.versions.admits(framework.version) and spec.cuda in (None, *framework.majors)


def _with_defaults(profile: Profile, versions: Mapping[str, Constraint], catalogue: Catalogue) -> Profile:
    """Return the profile with these versions wherever it names none itself."""
    for name in versions.keys() - {"cuda"}:
        catalogue.exact_recipe(name, profile.label)
    requests = tuple(
        replace(request, version=versions.get(request.component, ANY)) if request.version == ANY else request
        for request in profile.requests
    )
    cuda = versions.get("cuda", ANY) if profile.cuda == ANY else profile.cuda
    return replace(profile, requests=requests, cuda=cuda)


def _common_majors(frameworks: Sequence[Framework]) -> frozenset[int] | None:
    tied = [framework.majors for framework in frameworks if framework.majors]
    return frozenset.intersection(*tied) if tied else None


def _agrees(framework: Framework, others: Sequence[Framework]) -> bool:
    return _common_majors([framework, *others]) != frozenset()


def describe_needs(frameworks: Sequence[Framework]) -> Iterator[str]:
    for framework in frameworks:
        if framework.majors:
            yield f"{framework} in {framework.environment.name} is for CUDA {framework.cuda_text}"


def _check_agreement(profile: Profile, followed: Sequence[Framework]) -> None:
    if _common_majors(followed) == frozenset():
        lines = [f"{profile.label} follows frameworks that no single CUDA suits", *describe_needs(followed)]
        hint = "install builds for one CUDA major, or give each framework a profile of its own"
        raise ComposerError("\n  ".join(lines), hint)


def _disagreement_finding(followed: Sequence[Framework], others: Sequence[Framework]) -> Finding:
    leader = next(framework for framework in followed if framework.majors)
    message = (
        f"{', but '.join(describe_needs([leader, *others]))}. The prefix follows {leader.name}, "
        "and stays off LD_LIBRARY_PATH so that each keeps its own libraries"
    )
    hint = f'install builds for one CUDA major, or write a profile with frameworks = ["{others[0].name}"]'
    return Finding("frameworks-disagree", "warning", message, hint)


def _without_cuda_finding(framework: Framework) -> Finding:
    message = (
        f"{framework} in {framework.environment.name} is not built for CUDA, so the prefix cannot follow it"
    )
    return Finding("framework-without-cuda", "warning", message, f"install a CUDA build of {framework.name}")
