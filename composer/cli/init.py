"""`composer init`."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option, source_specs
from composer.cli.scan import search_source_option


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
    from composer.discover.first_profile import write_starter_profile

    path = Path(os.path.abspath(os.path.expanduser(file)))
    plan = write_starter_profile(path, subject, source_specs(sources))
    output.findings(plan.findings)
    if as_json:
        output.result_json(
            {
                "profile": str(path),
                "components": [asdict(component) for component in plan.components],
                "findings": [asdict(finding) for finding in plan.findings],
            }
        )
        return
    output.component_table(plan.components)
    output.result(f"\nWrote {output.short_path(path)}. To make the prefix:")
    output.result(f"  composer build {shlex.quote(output.short_path(path))}")
