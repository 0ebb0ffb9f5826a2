"""`composer gc`."""

import os
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option
from composer.cli.progress import format_size
from composer.findings import abbreviate_list


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and free nothing.")
@click.option("--forget", metavar="PREFIX", multiple=True, help="Stop tracking an unreachable prefix.")
@json_option
def gc(dry_run: bool, forget: tuple[str, ...], as_json: bool) -> None:
    """Free the unpacked archives that no prefix uses."""
    from composer.store.collect import collect_garbage

    result = collect_garbage(dry_run=dry_run, forget=[Path(os.path.expanduser(path)) for path in forget])
    output.findings(result.findings)
    if as_json:
        output.result_json({**asdict(result), "store": str(result.store), "dry_run": dry_run})
        return
    if rows := [
        (item.archive, format_size(item.bytes), abbreviate_list(item.prefixes, 2) or "nothing")
        for item in (*result.freed, *result.kept)
    ]:
        output.table(("archive", "size", "used by"), rows)
        output.result("")
    freed, kept = (format_size(sum(item.bytes for item in group)) for group in (result.freed, result.kept))
    verb = "Would free" if dry_run else "Freed"
    output.result(f"{verb} {freed if result.freed else 'nothing'}. {kept} stays in {result.store}.")
