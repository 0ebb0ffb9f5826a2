"""`composer scan`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from composer.cli import output
from composer.cli.arguments import json_option, source_specs
from composer.findings import abridge
from composer.spec.profile import Profile

if TYPE_CHECKING:
    from composer.discover.survey import Survey

where_option = click.option(
    "--source",
    "sources",
    metavar="PATH",
    multiple=True,
    help="Look here, not in the usual places. Repeatable.",
)


@click.command()
@where_option
@json_option
def scan(sources: tuple[str, ...], as_json: bool) -> None:
    """List every component on this machine, and say why anything is of no use."""
    from composer.discover.survey import survey
    from composer.resolve.stocktaking import take_inventory

    inventory = take_inventory(Profile(Path(), "scan", sources=source_specs(sources) or None))
    result = survey(inventory)
    output.findings(result.findings)
    if as_json:
        searched = [{"name": s.name, "kind": s.kind, "path": str(s.path)} for s in inventory.sources]
        output.result_json({**survey_json(result), "sources": searched})
        return
    show_survey(result)
    names = ", ".join(f"{source.name} ({source.kind})" for source in inventory.sources)
    hint = (
        "" if result.components else "name another place with --source; `composer init` says what to install"
    )
    output.remark("note", f"looked in {names or 'no source at all'}", hint)


def survey_json(result: "Survey") -> dict[str, object]:
    return {key: [asdict(item) for item in values] for key, values in result._asdict().items()}


def show_survey(result: "Survey") -> None:
    rows = [
        (
            *(item.name, item.version or "?", str(item.cuda or "-"), ",".join(item.outputs)),
            *(item.source, abridge(item.packages, 2)),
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
