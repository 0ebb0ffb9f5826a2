"""Requirements that a profile's frameworks put on CUDA and its libraries."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from composer.errors import ComposerError, InvalidInput, suggest
from composer.findings import Finding
from composer.resolve.demands import Requirement, require_version
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe
from composer.spec.rules import FrameworkBuild, Rules
from composer.spec.targets import FrameworkSpec
from composer.spec.versions import ANY, Constraint, dotted


def usable_majors(profile: Profile, rules: Rules, majors: list[int]) -> list[int]:
    """Return the `majors` for which every framework has a build."""
    usable = [
        major
        for major in majors
        if all(_build_for_major(spec, profile, rules, major) for spec in profile.frameworks)
    ]
    if profile.frameworks and not usable:
        details = [f"cuda = {profile.cuda}"] if profile.cuda != ANY else []
        for spec in profile.frameworks:
            releases = " or ".join(build.cuda.specifier() for build in _newest_builds(spec, rules))
            details.append(f"{spec.text} needs CUDA {releases}")
        message = "\n  ".join(
            [f"{profile.label} has requirements that no single CUDA release meets", *details]
        )
        raise ComposerError(message, "change one of those, or give each framework a profile of its own")
    return usable


def framework_requirements(
    profile: Profile, rules: Rules, major: int, recipes: Mapping[str, Recipe]
) -> Iterator[Requirement]:
    for spec in profile.frameworks:
        build = _build_for_major(spec, profile, rules, major)
        for name, recipe in recipes.items():
            if build and name in build.components:
                yield require_version(name, spec.text, _as_range(build.components[name]))
            if build and recipe.sets_release:
                yield require_version(name, spec.text, _as_range(build.cuda))
            elif build and recipe.cuda:
                yield Requirement(name, spec.text, "", lambda _: None, cuda=build.cuda)


def framework_findings(profile: Profile, rules: Rules) -> Iterator[Finding]:
    for spec in profile.frameworks:
        if not _matching_builds(spec, rules):
            known = rules.frameworks[spec.name][-1].versions
            message = f"{spec.text} is newer than composer's tables, so the requirements of {known} apply"
            yield Finding("framework-newer", "note", message)


def _as_range(constraint: Constraint) -> Constraint:
    """Drop the constraint's original text so that it prints as a range, which is clearer than `~=`."""
    return replace(constraint, text="")


def _build_for_major(
    spec: FrameworkSpec, profile: Profile, rules: Rules, major: int
) -> FrameworkBuild | None:
    return next(
        (build for build in _newest_builds(spec, rules) if (build.cuda & profile.cuda).overlaps((major,))),
        None,
    )


def _matching_builds(spec: FrameworkSpec, rules: Rules) -> list[FrameworkBuild]:
    if spec.name not in rules.frameworks:
        hint = suggest(spec.name.removeprefix("py"), rules.frameworks)
        raise InvalidInput(f"composer has no table for the framework '{spec.name}'", hint)
    return [build for build in rules.frameworks[spec.name] if not (build.versions & spec.versions).is_empty]


def _newest_builds(spec: FrameworkSpec, rules: Rules) -> list[FrameworkBuild]:
    """Return the builds of the newest release that `spec` admits, which is the one pip would install."""
    rows = _matching_builds(spec, rules)
    table = rules.frameworks[spec.name]
    if not rows and Constraint(high=table[0].versions.low).admits(spec.versions.low or (0,)):
        hint = (
            f"the tables start at {dotted(table[0].versions.low)}: pin cuda and cudnn in the profile instead"
        )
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
