"""Options and arguments that several commands share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from composer.cli import output
from composer.cli.main import JSON_META_KEY
from composer.enums import StrEnum
from composer.errors import ComposerError, InvalidInput
from composer.prefix import manifest
from composer.prefix.model import ChosenSet, Plan

if TYPE_CHECKING:
    from composer.spec.fields import Architecture
    from composer.spec.profile import Profile, SourceSpec


def _remember_json(context: click.Context, _: click.Parameter, as_json: bool) -> bool:
    context.meta[JSON_META_KEY] = as_json
    return as_json


json_option = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON.")


def enum_choice(*members: StrEnum) -> dict[str, Any]:
    """Return the arguments of an option that takes one of `members`, spelled as its value."""
    by_value = {member.value: member for member in members}
    return {
        "type": click.Choice(list(by_value)),
        "callback": lambda _context, _option, text: by_value.get(text),
    }


source_option = click.option(
    "--source",
    "sources",
    metavar="PATH",
    multiple=True,
    help="Use in place of the profile's sources. Repeatable.",
)


arch_option = click.option(
    "--arch",
    "architectures",
    metavar="ARCH",
    multiple=True,
    help="Compile for these GPUs in place of the profile's: sm_90, 8.0+PTX or native. Repeatable.",
)
locked_option = click.option("--locked", is_flag=True, help="Fail unless the files are those of STEM.lock.")
fetch_option = click.option("--fetch", is_flag=True, help="First download what is lacking, if anything.")


class BuildOptions(NamedTuple):
    """The options that steer the build behind `run` and `env`."""

    architectures: Sequence[str]
    locked: bool
    fetch: bool

    def refuse_for(self, target: str) -> None:
        """Fail if any is given, since the target is a prefix or a root."""
        given = {"--locked": self.locked, "--arch": self.architectures, "--fetch": self.fetch}
        if option := next(filter(given.get, given), None):
            raise InvalidInput(
                f"{target} is already built, so {option} cannot apply", "give its profile instead"
            )


def optional_first(words: Sequence[str], usage: str) -> tuple[str | None, str]:
    """Return the two arguments of a command, of which the first may be left out."""
    if len(words) not in (1, 2):
        raise click.UsageError(f"give {usage}")
    return words[0] if len(words) == 2 else None, words[-1]


def source_specs(paths: Sequence[str]) -> tuple[SourceSpec, ...]:
    from composer.spec.profile import SourceSpec

    if "" in paths:
        raise InvalidInput("--source is empty", "give a path")
    return tuple(
        SourceSpec(Path(os.path.abspath(os.path.expanduser(path))), path) for path in dict.fromkeys(paths)
    )


def architecture_list(values: Sequence[str]) -> tuple[Architecture, ...]:
    """Parse the values of --arch, each of which may be a list."""
    from composer.spec.fields import parse_architectures

    try:
        return parse_architectures(re.split(r"[\s,;]+", " ".join(values).strip(" ,;")) if values else ())
    except InvalidInput as error:
        raise InvalidInput(f"--arch {error.message}", error.hint) from None


def use_data(recipe_directories: Sequence[Path]) -> None:
    """Add the data of these recipe directories to the shipped data, for the rest of the command."""
    from composer.spec.data import using_data

    click.get_current_context().with_resource(using_data(recipe_directories))


def open_profile(
    reference: str | None, sources: Sequence[str] = (), architectures: Sequence[str] = ()
) -> Profile:
    """Load a profile by path or name, or else the project's, and use its data from here on.

    `sources` and `architectures` replace the profile's own.
    """
    from composer.project.directory import default_profile
    from composer.project.packages import with_packages
    from composer.spec.profile import load_profile

    profile = load_profile(default_profile() if reference is None else reference)
    use_data(profile.recipe_directories)
    if architectures:
        profile = replace(profile, architectures=architecture_list(architectures))
    if not sources:
        return with_packages(profile)
    # A source that the profile also lists keeps its name, which components may refer to.
    listed = {os.path.realpath(spec.path): spec for spec in profile.sources or ()}
    return replace(
        profile,
        sources=tuple(listed.get(os.path.realpath(spec.path), spec) for spec in source_specs(sources)),
    )


def profile_of(prefix: Plan, default_sources: Iterable[SourceSpec] = ()) -> Profile:
    """Load a prefix's profile with the sources that it was built from, which --source may have replaced."""
    from composer.spec.profile import SourceSpec

    profile = open_profile(prefix.profile)
    used = {Path(component.source_path): component.source for component in prefix.components}
    if set(used) <= {profile.packages, *(spec.path for spec in profile.sources or default_sources)}:
        return profile
    sources = tuple(SourceSpec(path, name) for path, name in used.items())
    return replace(profile, sources=sources, packages=None)


def prefix_or_default(prefix: str | None, *, to_write: bool = False) -> str:
    """Return `prefix`, or else the project's, which must have been built."""
    if prefix is not None:
        return prefix
    from composer.pipeline.build import default_prefix, writable_default_prefix

    path = (writable_default_prefix if to_write else default_prefix)(open_profile(None))
    if not manifest.is_prefix_after_restore(path):
        raise ComposerError(f"the project's prefix, {path}, has not been built", "composer build")
    return output.short_path(path)


def load_chosen_set(loaded: Plan | Profile) -> ChosenSet:
    """Return the components of a prefix, or those that a profile resolves to. Nothing is written."""
    if isinstance(loaded, Plan):
        return loaded
    from composer.pipeline.resolving import resolve_profile
    from composer.plan.planner import describe_resolution

    resolution = resolve_profile(loaded, files=False)
    output.findings(resolution.findings)
    return describe_resolution(resolution)


def open_target(target: str | None, sources: Sequence[str] = ()) -> Plan | Profile:
    """Load a profile, by default the project's, or the plan that a prefix was built from."""
    if target is not None and manifest.is_prefix_after_restore(Path(target)):
        if sources:
            raise InvalidInput(
                f"{target} is a prefix, so its sources cannot be changed", "leave out --source"
            )
        return manifest.load(Path(target))
    return open_as_profile(target, sources)


def open_as_profile(
    target: str | None, sources: Sequence[str] = (), architectures: Sequence[str] = ()
) -> Profile:
    """Load a target that is known not to be a prefix. The error for a directory says so."""
    try:
        return open_profile(target, sources, architectures)
    except InvalidInput:
        if target is not None and os.path.isdir(target):
            hint = "give a directory that `composer build` made, or a profile"
            raise InvalidInput(f"{target} is not a composed prefix", hint) from None
        raise
