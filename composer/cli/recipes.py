"""`composer recipes`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from composer import shipped
from composer.cli import output
from composer.cli.arguments import json_option, open_profile, source_specs
from composer.cli.scan import print_scan, scan_json, search_source_option
from composer.findings import abbreviate_list
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe

if TYPE_CHECKING:
    from composer.resolve.unclaimed import UnclaimedFile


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
    from composer.discover import recipe_check
    from composer.discover.survey import scan_inventory
    from composer.resolve.inventory import Inventory
    from composer.resolve.stocktaking import load_inventory
    from composer.resolve.unclaimed import find_unclaimed

    empty_profile = Profile(Path(), "recipes", sources=source_specs(sources) or None)
    loaded = empty_profile if profile is None else open_profile(profile, sources)
    catalogue, selected = recipe_check.select_recipes(references, loaded.recipe_directories)
    findings = [finding for recipe in selected for finding in recipe_check.check_templates(recipe, catalogue)]
    inventory = Inventory(load_inventory(loaded).sources, catalogue)
    names = [recipe.name for recipe in selected]
    leftovers = find_unclaimed(inventory, names if references else None)
    result = scan_inventory(inventory, names)
    result = result._replace(
        findings=[*findings, *recipe_check.unclaimed_file_warnings(leftovers), *inventory.findings]
    )
    if as_json:
        files = [
            {**file._asdict(), "source": file.source.name, "package": file.package.name} for file in leftovers
        ]
        output.result_json(
            {"recipes": list(map(_recipe_json, selected)), **scan_json(result), "unclaimed": files}
        )
    elif references:
        for recipe in selected:
            _print_recipe(recipe)
        if not all(recipe.is_group for recipe in selected):
            print_scan(result)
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
    return "shipped" if recipe.path.parent == shipped.RECIPES else output.short_path(recipe.path.absolute())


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
