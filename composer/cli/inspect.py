"""The `list`, `why` and `which` commands."""

import os
from dataclasses import dataclass
from pathlib import Path

import click

from composer.cli import output
from composer.cli.options import json_option, load_chosen_set, source_option
from composer.errors import ComposerError, InvalidInput, suggest
from composer.prefix.manifest import open_prefix
from composer.prefix.model import Plan
from composer.spec.toml import match_name


@click.command()
@click.argument("target")
@click.argument("name")
@source_option
@json_option
def why(target: str, name: str, sources: tuple[str, ...], as_json: bool) -> None:
    """Explain why a prefix or a profile includes the component NAME, and why this candidate was chosen."""
    chosen = load_chosen_set(target, sources)
    name = match_name(name, chosen.explanations) or name
    component = next((member for member in chosen.components if member.name == name), None)
    if component is None:
        raise ComposerError(f"{target} has no component {name}", suggest(name, chosen.explanations))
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


@click.command()
@click.argument("prefix")
@click.argument("file")
@json_option
def which(prefix: str, file: str, as_json: bool) -> None:
    """Say where FILE of a prefix came from. FILE is a path, or only a name."""
    plan = open_prefix(prefix)
    origins = [_entry_origin(plan, path) for path in _matching_entries(plan, Path(prefix), file)]
    if as_json:
        output.result_json({"files": origins})
        return
    rows = [
        (origin.path, origin.component or "-", origin.package or "-", origin.real_path or "(generated)")
        for origin in origins
    ]
    output.table(("path", "component", "package", "real path"), rows)


def _matching_entries(plan: Plan, prefix: Path, file: str) -> list[str]:
    """Return the prefix's entries that `file` names, by whole path or by its last parts."""
    top = os.path.realpath(prefix)
    for spelling in (os.path.join(top, file), os.path.abspath(file)):
        # Resolve only the directory, so that lib64/x becomes lib/x and not the file in the source.
        directory, name = os.path.split(spelling)
        path = os.path.relpath(os.path.join(os.path.realpath(directory), name), top)
        if path in plan.entries:
            return [path]
    if matches := [path for path in plan.entries if f"/{path}".endswith(f"/{file}")]:
        return matches
    if os.path.lexists(os.path.join(top, file)):
        hint = "name a file, not a directory or a file of your own"
        raise ComposerError(f"no component put {file} there", hint)
    if not file:
        raise InvalidInput("FILE is empty", "give a path in the prefix, or a file's name")
    hint = suggest(os.path.basename(file), map(os.path.basename, plan.entries), otherwise="check the name")
    raise ComposerError(f"{prefix} has no file {file}", hint)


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
@click.argument("target")
@source_option
@json_option
def list_components(target: str, sources: tuple[str, ...], as_json: bool) -> None:
    """List the components of a prefix, or those that a profile would get."""
    components = load_chosen_set(target, sources).components
    if as_json:
        output.result_json({"components": components})
    else:
        output.component_table(components)
