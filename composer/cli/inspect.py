"""The `list`, `why` and `which` commands."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from composer import log
from composer.cli import output
from composer.cli.options import (
    json_option,
    load_chosen_set,
    open_profile,
    open_target,
    optional_first,
    profile_of,
    source_option,
)
from composer.errors import ComposerError, InvalidInput, suggest
from composer.layout import SEARCH_LINKS
from composer.prefix.manifest import open_prefix
from composer.prefix.model import ChosenSet, Plan
from composer.spec.toml import match_name

if TYPE_CHECKING:
    from composer.spec.catalogue import Catalogue
    from composer.spec.profile import Profile


@click.command()
@click.argument("words", metavar="[TARGET] NAME", nargs=-1)
@source_option
@json_option
def why(words: tuple[str, ...], sources: tuple[str, ...], as_json: bool) -> None:
    """Explain why the component NAME is included and this candidate was chosen, or how to get it."""
    target, name = optional_first(words, "a component's NAME, after an optional TARGET")
    loaded = open_target(target, sources)
    chosen = load_chosen_set(loaded)
    name = match_name(name, chosen.explanations) or name
    component = next((member for member in chosen.components if member.name == name), None)
    if component is None:
        raise _absent_component_error(target, loaded, chosen, name)
    explanation = chosen.explanations[name]
    needs = ((other, need) for other, reasons in chosen.explanations.items() for need in reasons.needs)
    dependents = list(dict.fromkeys(other for other, need in needs if need.component == name))
    if as_json:
        rivals = [rival._asdict() for rival in explanation.rivals]
        output.result_json(
            vars(component) | {"chain": explanation.chain, "needed_by": dependents, "rivals": rivals}
        )
        return
    packages = ", ".join(component.packages)
    output.result(f"{name} {component.version or '?'} from {component.source} ({packages})")
    output.result(f"  {' -> '.join([chosen.name, *explanation.chain])}")
    if dependents:
        output.result(f"  needed by {', '.join(dependents)}")
    output.result("Other candidates:" if explanation.rivals else "It is the only candidate.")
    for rival in explanation.rivals:
        output.result(f"  {rival.version} in {rival.source}: {rival.reason}")


def _absent_component_error(
    target: str | None, loaded: Plan | Profile, chosen: ChosenSet, name: str
) -> ComposerError:
    from composer.diagnose.absent import component_named, how_to_add

    profile, catalogue = _profile_and_catalogue(loaded)
    message, component = (
        f"{target or 'the project'} has no component {name}",
        component_named(name, catalogue),
    )
    if component is None or component in chosen.explanations:
        return ComposerError(
            message, suggest(component or name, catalogue.recipes, "`composer recipes` lists them")
        )
    return ComposerError(message, how_to_add(profile, component))


def _profile_and_catalogue(loaded: Plan | Profile) -> tuple[Profile | None, Catalogue]:
    """Return a target's profile, unless that is gone or invalid, and its recipes."""
    from composer.project.environment import default_sources
    from composer.spec.catalogue import load_catalogue

    try:
        profile = profile_of(loaded, default_sources()) if isinstance(loaded, Plan) else loaded
        return profile, load_catalogue(profile.recipe_directories, profile.tools)
    except ComposerError as error:
        log.debug("skipped the prefix's profile: %s", error)
        return None, load_catalogue()


@click.command()
@click.argument("words", metavar="[PREFIX] FILE", nargs=-1)
@json_option
def which(words: tuple[str, ...], as_json: bool) -> None:
    """Say where FILE of a prefix came from, or how to get it. FILE is a path, or only a name."""
    prefix, file = optional_first(words, "a FILE, after an optional PREFIX")
    if prefix is None:
        from composer.pipeline.build import build_prefix

        plan = build_prefix(open_profile(None), dry_run=True).plan
    else:
        plan = open_prefix(prefix)
    origins = [_entry_origin(plan, path) for path in _matching_entries(plan, prefix, file)]
    if as_json:
        output.result_json({"files": origins})
        return
    rows = [
        (origin.path, origin.component or "-", origin.package or "-", origin.real_path or "(generated)")
        for origin in origins
    ]
    output.table(("path", "component", "package", "real path"), rows)


def _matching_entries(plan: Plan, prefix: str | None, file: str) -> list[str]:
    """Return the prefix's entries that `file` names, by whole path or by its last parts."""
    top = os.path.realpath(prefix or plan.prefix)
    for spelling in (os.path.join(top, file), os.path.abspath(file)):
        # Resolve only the directory, so that lib64/x becomes lib/x and not the file in the source.
        directory, name = os.path.split(spelling)
        path = os.path.relpath(os.path.join(os.path.realpath(directory), name), top)
        if path in plan.entries:
            return [path]
    paths = (path for path in plan.entries if not path.startswith(SEARCH_LINKS))
    if matches := [path for path in paths if f"/{path}".endswith(f"/{file}")]:
        return matches
    if os.path.lexists(os.path.join(top, file)):
        hint = "name a file, not a directory or a file of your own"
        raise ComposerError(f"no component put {file} there", hint)
    if not file:
        raise InvalidInput("FILE is empty", "give a path in the prefix, or a file's name")
    from composer.diagnose.absent import how_to_add, provider_of

    profile, catalogue = _profile_and_catalogue(plan)
    message = f"{prefix or 'the project'} has no file {file}"
    if provider := provider_of(file, plan.components, catalogue):
        name, level = provider
        raise ComposerError(
            f"{message}, which is in the {level.name} output of {name}", how_to_add(profile, name, level)
        )
    hint = suggest(
        os.path.basename(file), map(os.path.basename, plan.entries), "check the name", likeness=0.85
    )
    raise ComposerError(message, hint)


@dataclass(frozen=True)
class _Origin:
    path: str
    component: str | None
    package: str | None
    source: str | None
    real_path: str | None


def _entry_origin(plan: Plan, path: str) -> _Origin:
    entry = plan.entries[path]
    source = next((member.source for member in plan.components if member.name == entry.component), None)
    return _Origin(path, entry.component or None, entry.package or None, source, plan.real_path(path))


@click.command("list")
@click.argument("target", required=False)
@source_option
@json_option
def list_components(target: str | None, sources: tuple[str, ...], as_json: bool) -> None:
    """List the components of a prefix, or those that a profile would get."""
    components = load_chosen_set(open_target(target, sources)).components
    if as_json:
        output.result_json({"components": components})
    else:
        output.component_table(components)
