"""`composer doctor`."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import click

from composer.activation import activated
from composer.cli import output
from composer.cli.arguments import json_option
from composer.errors import ComposerError, InvalidInput
from composer.plan.model import Plan
from composer.spec.profile import load_profile
from composer.write.manifest import open_prefix


@click.command()
@click.argument("prefix", required=False)
@click.option("--program", metavar="FILE", help="Examine only this program, library or wheel.")
@click.option(
    "--forbid",
    metavar="COMPONENT",
    multiple=True,
    help="Fail if the program links this component, or `driver`. Repeatable.",
)
@json_option
def doctor(prefix: str | None, program: str | None, forbid: tuple[str, ...], as_json: bool) -> None:
    """Diagnose the current environment, or that of PREFIX. Paste the output into a bug report.

    With PREFIX it also compiles, links and runs small programs.
    """
    from composer.diagnose.doctor import report, text
    from composer.diagnose.program import examine_program
    from composer.spec.catalogue import load_catalogue

    if program == "" or (forbid and program is None):
        raise InvalidInput("--forbid needs a file" if forbid else "--program is empty", "give --program FILE")
    plan = None if prefix is None else open_prefix(prefix, in_place=True)
    environ: Mapping[str, str] = activated(os.environ, plan.environment) if plan else os.environ
    catalogue = load_catalogue(_profile_recipe_directories(plan))
    if program:
        examined = examine_program(program, forbid, environ, catalogue)
        facts, lines, findings = {"program": examined.as_json()}, [*examined.lines, ""], examined.findings
    else:
        diagnosis = report.examine_environment(environ, plan, catalogue)
        facts, lines, findings = diagnosis.facts, list(text.report_lines(diagnosis.facts)), diagnosis.findings
    if as_json:
        output.result_json(facts | {"findings": [asdict(finding) for finding in findings]})
    else:
        # The findings are this command's result, and belong in a report that is redirected to a file.
        output.result("\n".join((*lines, *text.finding_lines(findings))))
    if any(finding.severity == "error" for finding in findings):
        raise click.exceptions.Exit(1)


def _profile_recipe_directories(plan: Plan | None) -> list[Path]:
    """Return the recipe directories of a prefix's profile, or none if that is now missing or invalid."""
    try:
        return list(filter(Path.is_dir, load_profile(plan.profile).recipe_directories)) if plan else []
    except ComposerError:
        return []
