"""Options and arguments that several commands share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from composer.cli import output
from composer.cli.main import JSON_META_KEY
from composer.enums import StrEnum
from composer.errors import InvalidInput
from composer.prefix import manifest
from composer.prefix.model import ChosenSet, Plan

if TYPE_CHECKING:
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


def source_specs(paths: Sequence[str]) -> tuple[SourceSpec, ...]:
    from composer.spec.profile import SourceSpec

    if "" in paths:
        raise InvalidInput("--source is empty", "give a path")
    return tuple(
        SourceSpec(Path(os.path.abspath(os.path.expanduser(path))), path) for path in dict.fromkeys(paths)
    )


def use_data(recipe_directories: Sequence[Path]) -> None:
    """Add the data of these recipe directories to the shipped data, for the rest of the command."""
    from composer.spec.data import using_data

    click.get_current_context().with_resource(using_data(recipe_directories))


def open_profile(reference: str, sources: Sequence[str] = ()) -> Profile:
    """Load a profile by path or name, and use its data from here on. `sources` replace the profile's own."""
    from composer.spec.profile import load_profile

    profile = load_profile(reference)
    use_data(profile.recipe_directories)
    if not sources:
        return profile
    # A source that the profile also lists keeps its name, which components may refer to.
    listed = {os.path.realpath(spec.path): spec for spec in profile.sources or ()}
    return replace(
        profile,
        sources=tuple(listed.get(os.path.realpath(spec.path), spec) for spec in source_specs(sources)),
    )


def load_chosen_set(target: str, sources: Sequence[str] = ()) -> ChosenSet:
    """Return the components of a prefix, or those that a profile resolves to. Nothing is written."""
    loaded = open_target(target, sources)
    if isinstance(loaded, Plan):
        return loaded
    from composer.pipeline.resolving import resolve_profile
    from composer.plan.planner import describe_resolution

    resolution = resolve_profile(loaded, files=False)
    output.findings(resolution.findings)
    return describe_resolution(resolution)


def open_target(target: str, sources: Sequence[str] = ()) -> Plan | Profile:
    """Load a profile, or the plan that a prefix was built from."""
    if manifest.is_prefix_after_restore(Path(target)):
        if sources:
            raise InvalidInput(
                f"{target} is a prefix, so its sources cannot be changed", "leave out --source"
            )
        return manifest.load(Path(target))
    return open_as_profile(target, sources)


def open_as_profile(target: str, sources: Sequence[str] = ()) -> Profile:
    """Load a target that is known not to be a prefix. The error for a directory says so."""
    try:
        return open_profile(target, sources)
    except InvalidInput:
        if os.path.isdir(target):
            hint = "give a directory that `composer build` made, or a profile"
            raise InvalidInput(f"{target} is not a composed prefix", hint) from None
        raise
