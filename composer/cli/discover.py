"""The `scan`, `init` and `recipes` commands."""

import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from composer import dirs
from composer.cli import output
from composer.cli.options import json_option, open_profile, source_specs
from composer.dirs import expand_user
from composer.findings import abbreviate_list
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe

if TYPE_CHECKING:
    from composer.inventory.inventory import UnclaimedFile
    from composer.inventory.scan import ScanResult


search_source_option = click.option(
    "--source",
    "sources",
    metavar="PATH",
    multiple=True,
    help="Search PATH instead of the default sources. Repeatable.",
)


@click.command()
@search_source_option
@json_option
def scan(sources: tuple[str, ...], as_json: bool) -> None:
    """List every component on this machine, and explain why any are unusable."""
    from composer.inventory.loading import load_inventory
    from composer.inventory.scan import scan_inventory

    inventory = load_inventory(Profile(Path(), "scan", sources=source_specs(sources) or None))
    result = scan_inventory(inventory)
    output.findings(result.findings, also=["packages-overlap"])
    if as_json:
        searched = [{"name": s.name, "kind": s.kind or "", "path": s.path} for s in inventory.sources]
        output.result_json(result._asdict() | {"sources": searched})
        return
    _print_scan(result)
    names = ", ".join(f"{source.name} ({source.kind or ''})" for source in inventory.sources)
    hint = "give another path with --source; `composer init` says what to install"
    output.diagnostic("note", f"looked in {names or 'no source at all'}", "" if result.components else hint)


def _print_scan(result: "ScanResult") -> None:
    rows = [
        (
            *(item.name, item.version or "?", str(item.cuda or "-"), ",".join(item.outputs)),
            *(item.source, abbreviate_list(item.packages, 2)),
        )
        for item in result.components
    ]
    if rows:
        output.table(("component", "version", "cuda", "outputs", "source", "packages"), rows)
    else:
        output.result("No component was found.")
    if result.passed_over:
        output.result("\nPassed over:")
    for skipped in result.passed_over:
        output.result(f"  {skipped.name} {skipped.version or '?'} in {skipped.source}: {skipped.reason}")


@click.command()
@click.argument("file", default="profile.toml")
@click.option(
    "--for",
    "subject",
    metavar="PROGRAM|DISTRIBUTION",
    help="Ask only for what an ELF file, or an installed Python distribution, needs.",
)
@search_source_option
@json_option
def init(file: str, subject: str | None, sources: tuple[str, ...], as_json: bool) -> None:
    """Write a starter profile, by default profile.toml, that builds on this machine.

    It never overwrites a file.
    """
    from composer.scaffold.profile import write_starter_profile

    path = Path(os.path.abspath(expand_user(file)))
    plan = write_starter_profile(path, subject, source_specs(sources))
    output.findings(plan.findings)
    if as_json:
        output.result_json({"profile": path, "components": plan.components, "findings": plan.findings})
        return
    output.component_table(plan.components)
    output.result(f"\nWrote {output.short_path(path)}. To make the prefix:")
    output.result(f"  composer build {shlex.quote(output.short_path(path))}")


@click.command()
@click.argument("references", metavar="[NAME|FILE|DIR]...", nargs=-1)
@click.option("--profile", metavar="PROFILE", help="Use this profile's recipes and sources.")
@search_source_option
@json_option
def recipes(
    references: tuple[str, ...], profile: str | None, sources: tuple[str, ...], as_json: bool
) -> None:
    """List the recipes, or show some with what they find. Either way, validate them.

    A header, library or program of a matched package that no output claims is reported.
    """
    from composer.diagnose.recipes import check_templates, select_recipes, unclaimed_file_warnings
    from composer.inventory.inventory import Inventory, find_unclaimed
    from composer.inventory.loading import load_inventory
    from composer.inventory.scan import scan_inventory

    empty_profile = Profile(Path(), "recipes", sources=source_specs(sources) or None)
    loaded = empty_profile if profile is None else open_profile(profile, sources)
    catalogue, selected = select_recipes(references, loaded.recipe_directories)
    findings = [finding for recipe in selected for finding in check_templates(recipe, catalogue)]
    inventory = Inventory(load_inventory(loaded).sources, catalogue)
    names = [recipe.name for recipe in selected]
    leftovers = find_unclaimed(inventory, names if references else None)
    result = scan_inventory(inventory, names)
    result = result._replace(findings=[*findings, *unclaimed_file_warnings(leftovers), *inventory.findings])
    if as_json:
        files = [
            file._asdict() | {"source": file.source.name, "package": file.package.name} for file in leftovers
        ]
        described = list(map(_recipe_json, selected))
        output.result_json({"recipes": described, **result._asdict(), "unclaimed": files})
    elif references:
        for recipe in selected:
            _print_recipe(recipe)
        if not all(recipe.is_group for recipe in selected):
            _print_scan(result)
        _print_ignored_files(leftovers)
    else:
        installed = {component.name for component in result.components}
        rows = [
            (recipe.name, "yes" if recipe.name in installed else "-", _recipe_origin(recipe), recipe.summary)
            for recipe in selected
        ]
        output.table(("recipe", "found", "from", "summary"), rows)
    output.findings(result.findings)


def _recipe_origin(recipe: Recipe) -> str:
    return "shipped" if recipe.path.parent == dirs.RECIPES else output.short_path(recipe.path.absolute())


def _recipe_json(recipe: Recipe) -> dict[str, Any]:
    return {
        "name": recipe.name,
        "summary": recipe.summary,
        "path": str(recipe.path.absolute()),
        "members": list(recipe.members),
        "optional_members": list(recipe.optional_members),
        "outputs": {
            level.name: {
                "files": list(spec.files.globs),
                "needs": [f"{need.component}:{need.level.name}" for need in spec.needs],
            }
            for level, spec in recipe.outputs.items()
            if spec.files or spec.needs
        },
        "packages": {
            name: {"match": list(packaging.match.globs), "shared": list(packaging.shared.globs)}
            for name, packaging in recipe.packages.items()
        },
    }


def _print_recipe(recipe: Recipe) -> None:
    document = _recipe_json(recipe)
    rows = [("file", [document["path"]]), ("members", document["members"])]
    rows.append(("optional members", document["optional_members"]))
    for name, spec in document["outputs"].items():
        rows += [(name, spec["files"]), (f"{name} needs", spec["needs"])]
    for name, packaging in document["packages"].items():
        rows += [(name, packaging["match"]), (f"{name} shared", packaging["shared"])]
    rows = [row for row in rows if row[1]]
    width = max(len(label) for label, _ in rows)
    output.result(f"{recipe.name}: {recipe.summary}" if recipe.summary else recipe.name)
    for label, words in rows:
        output.result(f"  {label:{width}}  {' '.join(words)}")
    output.result("")


def _print_ignored_files(leftovers: Sequence["UnclaimedFile"]) -> None:
    by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in leftovers:
        if file.reason:
            by_reason[file.package.name, file.reason].append(file.path)
    if by_reason:
        output.result("\nLeft out on purpose:")
    for (package, reason), paths in by_reason.items():
        output.result(f"  {abbreviate_list(paths, 2)} ({package}): {reason}")
