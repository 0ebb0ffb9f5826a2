"""`composer scan`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from composer.cli import output
from composer.cli.arguments import json_option, source_specs
from composer.findings import abbreviate_list
from composer.spec.profile import Profile

if TYPE_CHECKING:
    from composer.discover.survey import ScanResult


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
    from composer.discover.survey import scan_inventory
    from composer.resolve.stocktaking import load_inventory

    inventory = load_inventory(Profile(Path(), "scan", sources=source_specs(sources) or None))
    result = scan_inventory(inventory)
    output.findings(result.findings)
    if as_json:
        searched = [{"name": s.name, "kind": s.kind, "path": str(s.path)} for s in inventory.sources]
        output.result_json({**scan_json(result), "sources": searched})
        return
    print_scan(result)
    names = ", ".join(f"{source.name} ({source.kind})" for source in inventory.sources)
    hint = (
        "" if result.components else "give another path with --source; `composer init` says what to install"
    )
    output.diagnostic("note", f"looked in {names or 'no source at all'}", hint)


def scan_json(result: "ScanResult") -> dict[str, object]:
    return {key: [asdict(item) for item in values] for key, values in result._asdict().items()}


def print_scan(result: "ScanResult") -> None:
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
