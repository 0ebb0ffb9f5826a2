"""The `history`, `rollback`, `prefixes` and `gc` commands: prefixes over time."""

import os
import time
from pathlib import Path

import click

from composer.cli import output
from composer.cli.options import json_option, prefix_or_default
from composer.cli.output import format_size
from composer.findings import abbreviate_list
from composer.layout import LOCK
from composer.prefix.generations import Generation, load_generations
from composer.prefix.manifest import open_prefix
from composer.prefix.model import Plan
from composer.spec.lock import compare_locks, read_lock


@click.command()
@click.argument("prefix", required=False)
@json_option
def history(prefix: str | None, as_json: bool) -> None:
    """List the generations of PREFIX, which `composer rollback --to` can return to."""
    current = open_prefix(prefix_or_default(prefix), in_place=True, entries=False)
    generations = load_generations(current, entries=False)
    if as_json:
        documents = [
            {
                "number": one.number,
                "current": one.plan is current,
                "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_time_of(one))),
                "cuda": one.plan.cuda,
                "mode": one.plan.mode,
                "components": one.plan.components,
            }
            for one in generations
        ]
        output.result_json({"prefix": current.prefix, "generations": documents})
        return
    rows = [
        (
            f"{one.number}{' (current)' * (one.plan is current)}",
            time.strftime("%Y-%m-%d %H:%M", time.localtime(_time_of(one))),
            one.plan.cuda or "-",
            one.plan.mode,
            _describe_changes(before and before.plan, one.plan),
        )
        for before, one in zip([None, *generations], generations, strict=False)
    ]
    output.table(("generation", "written", "CUDA", "mode", "changes"), rows)


def _time_of(generation: Generation) -> float:
    return (generation.plan.prefix / generation.file).stat().st_mtime


def _describe_changes(before: Plan | None, plan: Plan) -> str:
    old, new = (
        {one.name: one.version or "?" for one in side.components} if side else {} for side in (before, plan)
    )
    changes = [
        f"{name} {old[name]} -> {version}" if name in old else f"{'+' * bool(before)}{name} {version}"
        for name, version in new.items()
        if old.get(name) != version
    ]
    return abbreviate_list([*changes, *(f"-{name}" for name in old if name not in new)]) or "same versions"


@click.command()
@click.argument("prefix", required=False)
@click.option("--to", "number", metavar="N", type=int, help="A generation that `composer history` lists.")
@json_option
def rollback(prefix: str | None, number: int | None, as_json: bool) -> None:
    """Return PREFIX to its previous build, or to generation N. A second rollback undoes the first."""
    from composer.pipeline.rollback import roll_back_prefix

    current = open_prefix(prefix_or_default(prefix, to_write=True), in_place=True)
    before = read_lock(current.prefix / LOCK)
    plan = roll_back_prefix(current, number)
    changes = compare_locks(before, read_lock(plan.prefix / LOCK))
    output.findings(plan.findings)
    if as_json:
        output.result_json({"prefix": str(plan.prefix), "changes": [change._asdict() for change in changes]})
    else:
        where = "" if number is None else f" to generation {number}"
        output.result(
            "\n".join([*map(str, changes), f"Rolled {output.short_path(plan.prefix)} back{where}."])
        )


@click.command()
@json_option
def prefixes(as_json: bool) -> None:
    """List the prefixes that you have built, each with its profile and its state."""
    from composer.store.prefixes import list_prefixes

    found = list_prefixes()
    if as_json:
        output.result_json({"prefixes": found})
    elif found:
        rows = [
            (
                one.path,
                f"auto, for {one.project}" if one.project else one.profile or "?",
                one.cuda or "-",
                one.state,
            )
            for one in found
        ]
        output.table(("prefix", "profile", "CUDA", "state"), rows)
    else:
        output.result("You have built no prefix.")


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and free nothing.")
@click.option("--forget", metavar="PREFIX", multiple=True, help="Stop tracking an unreachable prefix.")
@json_option
def gc(dry_run: bool, forget: tuple[str, ...], as_json: bool) -> None:
    """Free the unpacked archives that no prefix uses, and what was kept for projects that are gone."""
    from composer.fetch.downloads import free_downloads
    from composer.store.gc import collect_garbage

    result, cleanup = collect_garbage(
        dry_run=dry_run, forget=[Path(os.path.expanduser(path)) for path in forget]
    )
    removed = [*cleanup.removed, *free_downloads(cleanup.links, dry_run=dry_run)]
    output.findings(result.findings)
    if as_json:
        output.result_json(vars(result) | {"removed": removed, "dry_run": dry_run})
        return
    archives = [
        (item.archive, format_size(item.bytes), abbreviate_list(item.prefixes, 2) or "nothing")
        for item in (*result.freed, *result.kept)
    ]
    for header, rows in (
        (("no project uses", "size"), [(item.path, format_size(item.bytes)) for item in removed]),
        (("archive", "size", "used by"), archives),
    ):
        if rows:
            output.table(header, rows)
            output.result("")
    sizes = [item.bytes for item in result.freed] + [item.bytes for item in removed]
    kept = format_size(sum(item.bytes for item in result.kept))
    verb = "Would free" if dry_run else "Freed"
    output.result(
        f"{verb} {format_size(sum(sizes)) if sizes else 'nothing'}. {kept} stays in {result.store}."
    )
