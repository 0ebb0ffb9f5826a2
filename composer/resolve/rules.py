"""Constraints from the framework and known-bad tables."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path

from composer import machine
from composer.errors import ComposerError, InvalidInput, suggest
from composer.findings import Finding
from composer.inventory.candidate import Candidate
from composer.project.following import describe_needs
from composer.resolve.constraints import PairRule, Requirement, require_version
from composer.resolve.frameworks import FrameworkNeeds
from composer.spec.fields import FrameworkSpec
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe
from composer.spec.rules import FrameworkBuild, KnownBad, Rules
from composer.versions import ANY, Constraint, Numbers, dotted


def usable_majors(profile: Profile, rules: Rules, majors: list[int], installed: FrameworkNeeds) -> list[int]:
    """Return the `majors` for which every framework has a build."""
    usable = [major for major in majors if installed.majors is None or major in installed.majors]
    for spec in _from_tables(profile):
        usable = [major for major in usable if _build_for_major(spec, profile, rules, major)]
    if profile.frameworks and not usable:
        details = [f"cuda = {profile.cuda}"] if profile.cuda != ANY else []
        details += describe_needs(installed.followed)
        for spec in _from_tables(profile):
            releases = " or ".join(build.cuda.specifier() for build in _newest_builds(spec, rules))
            details.append(f"{spec.text} needs CUDA {releases}")
        lines = [f"{profile.label} has requirements that no single CUDA release meets", *details]
        hint = "change one of those, or give each framework a profile of its own"
        raise ComposerError("\n  ".join(lines), hint)
    return usable


def framework_requirements(
    profile: Profile, rules: Rules, major: int, recipes: Mapping[str, Recipe]
) -> Iterator[Requirement]:
    for spec in _from_tables(profile):
        build = _build_for_major(spec, profile, rules, major)
        for name, recipe in recipes.items():
            if build and name in build.components:
                yield require_version(name, spec.text, _as_range(build.components[name]))
            if build and recipe.sets_release:
                yield require_version(name, spec.text, _as_range(build.cuda))
            elif build and recipe.cuda:
                yield Requirement(name, spec.text, "", lambda _: None, cuda=build.cuda)


def framework_findings(profile: Profile, rules: Rules) -> Iterator[Finding]:
    for spec in _from_tables(profile):
        if not _matching_builds(spec, rules):
            known = rules.frameworks[spec.name][-1].versions
            message = f"{spec.text} is newer than composer's tables, so the requirements of {known} apply"
            yield Finding("framework-newer", "note", message)


def _from_tables(profile: Profile) -> list[FrameworkSpec]:
    return [spec for spec in profile.frameworks if not spec.is_installed]


def _as_range(constraint: Constraint) -> Constraint:
    """Drop the constraint's original text so that it prints as a range, which is clearer than `~=`."""
    return replace(constraint, text="")


def _build_for_major(
    spec: FrameworkSpec, profile: Profile, rules: Rules, major: int
) -> FrameworkBuild | None:
    builds = _newest_builds(spec, rules)
    return next((build for build in builds if (build.cuda & profile.cuda).overlaps((major,))), None)


def _matching_builds(spec: FrameworkSpec, rules: Rules) -> list[FrameworkBuild]:
    if spec.name not in rules.frameworks:
        message = f"composer has no table for the framework '{spec.name}', and finds no CUDA build of it"
        install = "install it in the project's Python environment, or pin cuda in the profile instead"
        raise InvalidInput(message, suggest(spec.name.removeprefix("py"), rules.frameworks, install))
    return [build for build in rules.frameworks[spec.name] if not (build.versions & spec.versions).is_empty]


def _newest_builds(spec: FrameworkSpec, rules: Rules) -> list[FrameworkBuild]:
    """Return the builds of the newest release that `spec` admits, which is the one pip would install."""
    rows = _matching_builds(spec, rules)
    table = rules.frameworks[spec.name]
    oldest = table[0].versions.low
    if not rows and Constraint(high=oldest).admits(spec.versions.low or (0,)):
        hint = f"the tables start at {dotted(oldest)}: pin cuda and cudnn in the profile instead"
        raise InvalidInput(f"composer does not know what {spec.text} needs", hint)
    within = spec.versions if rows else ANY
    newest = max((build.versions & within).low for build in rows or table)
    builds = [build for build in rows or table if build.versions.admits(newest or (0,))]
    named = [build for build in builds if spec.cuda is None or build.cuda.overlaps((spec.cuda,))]
    if builds and not named:
        majors = " and ".join(dotted(build.cuda.low[:1]) for build in builds)
        hint = f"the known builds are for CUDA {majors}: name one, or pin cuda and cudnn in the profile"
        raise InvalidInput(f"composer does not know what {spec.text} needs", hint)
    return named


def check_allowed(profile: Profile, rules: Rules) -> None:
    for name in profile.allow:
        if name not in rules.known_bad:
            hint = suggest(name, rules.known_bad)
            raise InvalidInput(f"{profile.label} allows '{name}', which is not a rule", hint)


def active_rules(
    profile: Profile, rules: Rules, components: Collection[str], *, has_sysroot: bool = False
) -> list[KnownBad]:
    """Return the rules that hold whichever compiler is chosen. `sysroot_pair_rules` has the others."""
    sysroot = () if has_sysroot else None
    return [rule for rule in _enforced(profile, rules, components) if _rule_in_scope(rule, profile, sysroot)]


def _enforced(profile: Profile, rules: Rules, components: Collection[str]) -> Iterator[KnownBad]:
    enforced = (rule for rule in rules.known_bad.values() if rule.name not in profile.allow)
    return (rule for rule in enforced if _rule_concerns(rule, components))


def sysroot_pair_rules(
    profile: Profile, rules: Rules, components: Collection[str], compiler: str
) -> Iterator[PairRule]:
    """Yield the rules about glibc, for the glibc that each candidate of the host compiler builds against."""
    for rule in (rule for rule in _enforced(profile, rules, components) if rule.glibc):
        yield PairRule(compiler, rule.component, partial(_given_sysroot, rule, profile))
        yield PairRule(rule.component, compiler, partial(_restrict_sysroot, rule, profile, compiler))


def _sysroot_of(chosen: Iterable[Candidate]) -> Numbers | None:
    return next((one.layout.libc for one in chosen if one.layout and one.recipe.is_host_compiler), None)


def _given_sysroot(rule: KnownBad, profile: Profile, compiler: Candidate) -> Requirement | None:
    return _avoid_bad_versions(rule) if _rule_in_scope(rule, profile, _sysroot_of([compiler])) else None


def _restrict_sysroot(
    rule: KnownBad, profile: Profile, compiler: str, chosen: Candidate
) -> Requirement | None:
    def rejection(candidate: Candidate) -> str | None:
        sysroot = _sysroot_of([candidate]) or ()
        reason = f"its glibc {dotted(sysroot)} cannot go with {chosen} ({rule.effect})"
        return reason if _rule_in_scope(rule, profile, sysroot) else None

    requirement = Requirement(compiler, f"the rule {rule.name}", "", rejection, rule=rule.name)
    return requirement if _is_known_bad(rule, chosen) else None


def known_bad_requirements(rules: list[KnownBad]) -> Iterator[Requirement]:
    return (_avoid_bad_versions(rule) for rule in rules if not rule.partner)


def known_bad_pair_rules(rules: list[KnownBad]) -> Iterator[PairRule]:
    for rule in rules:
        if rule.partner:
            yield PairRule(rule.partner[0], rule.component, partial(_given_partner, rule, rule.partner[1]))
            yield PairRule(rule.component, rule.partner[0], partial(_restrict_partner, rule, *rule.partner))


def known_bad_findings(profile: Profile, rules: Rules, chosen: Mapping[str, Candidate]) -> Iterator[Finding]:
    for rule in _matching_rules(rules, chosen):
        scope = _rule_in_scope(rule, profile, _sysroot_of(chosen.values()))
        message = f"{chosen[rule.component]}: {rule.effect}"
        good = _describe_good_versions(rule, chosen[rule.component])
        if scope and rule.name not in profile.allow:
            hint = f'upgrade the framework that loads it; allow = ["{rule.name}"] accepts it'
            yield Finding("known-bad-pinned", "warning", f"{message}; {good}", hint)
        elif scope:
            yield Finding("known-bad-allowed", "note", f"{message}; the profile allows {rule.name}")
        elif scope is None and rule.note and rule.name not in profile.allow:
            key = "architectures" if rule.architectures else "frameworks"
            hint = f'list the profile\'s {key} so composer can check; allow = ["{rule.name}"] hides this'
            yield Finding("known-bad-elsewhere", "note", f"{message}; {good}", hint)


def local_gpu_findings(profile: Profile, rules: Rules, chosen: Mapping[str, Candidate]) -> Iterator[Finding]:
    """Report the versions that are bad for this machine's GPUs, if the profile names no GPU."""
    open_rules = [rule for rule in _matching_rules(rules, chosen) if rule.architectures and rule.note]
    open_rules = [rule for rule in open_rules if rule.name not in profile.allow]
    if profile.architectures or not open_rules:
        return
    from composer.host.device import local_architectures

    here = replace(profile, architectures=local_architectures())
    for rule in (rule for rule in open_rules if _rule_in_scope(rule, here)):
        gpus = ", ".join(map(str, here.architectures))
        message = f"{chosen[rule.component]}: {rule.effect}, and this machine has {gpus}"
        good = _describe_good_versions(rule, chosen[rule.component])
        yield Finding("known-bad-here", "note", f"{message}; {good}")


def _matching_rules(rules: Rules, chosen: Mapping[str, Candidate]) -> Iterator[KnownBad]:
    """Yield the rules that name the chosen versions, whether or not the profile is in their scope."""
    for rule in rules.known_bad.values():
        is_bad = _rule_concerns(rule, chosen) and _is_known_bad(rule, chosen[rule.component])
        if is_bad and (not rule.partner or rule.partner[1].admits(chosen[rule.partner[0]].version)):
            yield rule


def _rule_concerns(rule: KnownBad, components: Collection[str]) -> bool:
    return rule.component in components and (not rule.partner or rule.partner[0] in components)


def _rule_in_scope(rule: KnownBad, profile: Profile, sysroot: Numbers | None = None) -> bool | None:
    """Return True if the rule applies to the profile, or None if the profile says too little to decide.

    `sysroot` is the glibc of the prefix's own compiler. A clash of headers concerns only that one.
    """
    verdicts: list[bool | None] = []
    if rule.glibc:
        in_use = [sysroot] if sysroot is not None and rule.unpatched else [machine.glibc(), sysroot or ()]
        verdicts.append(any(map(rule.glibc.admits, in_use)))
    if rule.architectures:
        hits = [rule.architectures.admits((architecture.number,)) for architecture in profile.architectures]
        verdicts.append(any(hits) if hits else None)
    if rule.frameworks:
        pairs = product(rule.frameworks, profile.frameworks)
        hits = [bad.name == spec.name and not (bad.versions & spec.versions).is_empty for bad, spec in pairs]
        verdicts.append(any(hits) if hits else None)
    return False if False in verdicts else None if None in verdicts else True


def _is_known_bad(rule: KnownBad, candidate: Candidate) -> bool:
    version = candidate.override_version or candidate.version
    if not rule.versions.admits(version) or any(
        fix[:2] == version[:2] and fix <= version for fix in rule.backports
    ):
        return False
    if not rule.unpatched:
        return True
    place, pattern = rule.unpatched
    # An archive is assumed to be good until it is unpacked, and is then checked again.
    headers = (file.real for file in candidate.all_files if file.place == place and file.package.on_disk)
    return any(re.search(pattern, Path(real).read_bytes()) for real in headers if real)


def _describe_good_versions(rule: KnownBad, bad: Candidate) -> str:
    version = bad.override_version or bad.version
    if first := next((fix for fix in rule.backports if fix > version), rule.instead.low):
        return f"the first good one is {dotted(first)}"
    return f"the good ones are {rule.instead}" if rule.instead != ANY else "no good version is known"


def _versions_to_install(rule: KnownBad) -> Constraint:
    """Return `instead`, extended down to the first backport without the bad versions in between."""
    if not rule.backports:
        return rule.instead
    gaps: list[Numbers] = []
    for earlier, fix in pairwise((*rule.backports, rule.instead.low)):
        major, minor, patch = (*fix, 0, 0)[:3]
        gaps += [(skipped,) for skipped in range(earlier[0] + 1, major)]
        gaps += [(major, skipped) for skipped in range(earlier[1] + 1 if earlier[0] == major else 0, minor)]
        gaps += [(major, minor, skipped) for skipped in range(patch)]
    return Constraint(rule.backports[0], rule.instead.high, (*gaps, *rule.instead.excluded))


def _avoid_bad_versions(rule: KnownBad) -> Requirement:
    def rejection(candidate: Candidate) -> str | None:
        is_bad = _is_known_bad(rule, candidate)
        return f"{rule.effect}; {_describe_good_versions(rule, candidate)}" if is_bad else None

    good = [*(f"~={dotted(fix)}" for fix in rule.backports), str(rule.instead)]
    summary = "" if rule.instead == ANY else " or ".join(good)
    origin, versions = f"the rule {rule.name}", _versions_to_install(rule)
    return Requirement(rule.component, origin, summary, rejection, versions, rule=rule.name)


def _given_partner(rule: KnownBad, versions: Constraint, partner: Candidate) -> Requirement | None:
    return _avoid_bad_versions(rule) if versions.admits(partner.version) else None


def _restrict_partner(
    rule: KnownBad, name: str, versions: Constraint, chosen: Candidate
) -> Requirement | None:
    if not _is_known_bad(rule, chosen):
        return None

    def rejection(candidate: Candidate) -> str | None:
        reason = f"it cannot go with {chosen} ({rule.effect}; {_describe_good_versions(rule, chosen)})"
        return reason if versions.admits(candidate.version) else None

    # A partner that is bad in every version leaves nothing to install.
    older = Constraint(high=versions.low or (0,))
    summary = str(older) if versions.low else ""
    return Requirement(name, f"the rule {rule.name}", summary, rejection, older, rule=rule.name)
