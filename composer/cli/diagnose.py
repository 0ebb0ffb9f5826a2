"""The `check`, `doctor` and `probe` commands."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.options import json_option, use_data
from composer.errors import ComposerError, InvalidInput
from composer.prefix.activation import activated
from composer.prefix.manifest import open_prefix
from composer.prefix.model import Plan
from composer.spec.profile import load_profile

_HINTS = {
    "toolkit": "run `composer build toolkit`, and give the prefix or source its env.sh",
    "driver": "install NVIDIA's driver; in a container, start it with the GPU (docker run --gpus all)",
    "device": "`composer doctor` says more",
}


@click.command()
@click.argument("prefix")
@click.option("--deep", is_flag=True, help="Compare content, even where size and time agree.")
@json_option
def check(prefix: str, deep: bool, as_json: bool) -> None:
    """Verify PREFIX on this machine, without running anything in it."""
    from composer.diagnose.check import check_prefix

    plan = open_prefix(prefix)
    use_data(_profile_recipe_directories(plan))
    findings = check_prefix(plan, Path(prefix), deep=deep)
    counts = Counter(finding.severity for finding in findings)
    if as_json:
        output.result_json({"findings": [asdict(finding) for finding in findings]})
    else:
        output.findings(findings)
        totals = [f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if kind != "note"]
        output.result(f"{prefix}: {len(plan.entries)} entries checked, {', '.join(totals) or 'no faults'}.")
    if counts["error"]:
        raise click.exceptions.Exit(1)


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
    from composer.diagnose.doctor import examine_environment, finding_lines, report_lines
    from composer.diagnose.program import examine_program
    from composer.spec.catalogue import load_catalogue

    if program == "" or (forbid and program is None):
        raise InvalidInput("--forbid needs a file" if forbid else "--program is empty", "give --program FILE")
    plan = None if prefix is None else open_prefix(prefix, in_place=True)
    environ: Mapping[str, str] = activated(os.environ, plan.environment) if plan else os.environ
    directories = _profile_recipe_directories(plan)
    use_data(directories)
    catalogue = load_catalogue(directories)
    if program:
        examined = examine_program(program, forbid, environ, catalogue)
        facts, lines, findings = {"program": examined.as_json()}, [*examined.lines, ""], examined.findings
    else:
        diagnosis = examine_environment(environ, plan, catalogue)
        facts, lines, findings = diagnosis.facts, list(report_lines(diagnosis.facts)), diagnosis.findings
    if as_json:
        output.result_json(facts | {"findings": [asdict(finding) for finding in findings]})
    else:
        # The findings are this command's result, and belong in a report that is redirected to a file.
        output.result("\n".join((*lines, *finding_lines(findings))))
    if any(finding.severity == "error" for finding in findings):
        raise click.exceptions.Exit(1)


def _profile_recipe_directories(plan: Plan | None) -> list[Path]:
    """Return the recipe directories of a prefix's profile, or none if that is now missing or invalid."""
    try:
        return list(filter(Path.is_dir, load_profile(plan.profile).recipe_directories)) if plan else []
    except ComposerError:
        return []


@click.command()
@click.argument("prefix", required=False)
@click.option(
    "--require",
    "required",
    type=click.Choice(list(_HINTS)),
    multiple=True,
    help="Exit with 1 unless this is available. Repeatable.",
)
@click.option("--format", "syntax", type=click.Choice(["cargo", "cmake"]), help="Print for a build script.")
@click.option(
    "--timeout",
    "seconds",
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    help="How long the driver may take to list its devices. By default 30.",
)
@json_option
def probe(
    prefix: str | None, required: tuple[str, ...], syntax: str | None, seconds: int | None, as_json: bool
) -> None:
    """Say whether there is a toolkit that works, a real driver and a usable device.

    It checks the environment of PREFIX, or else the current one.
    COMPOSER_NO_CUDA=1 makes all three absent.
    """
    from composer.diagnose import probe
    from composer.host.device import DRIVER_TIMEOUT

    if syntax and as_json:
        raise InvalidInput("--format and --json cannot be used together", "give one of them")
    plan = None if prefix is None else open_prefix(prefix, in_place=True)
    environ = activated(os.environ, plan.environment) if plan else os.environ
    probed = probe.probe(environ, plan.prefix if plan else None, seconds or DRIVER_TIMEOUT)
    if as_json:
        output.result_json(probed.results)
    elif syntax:
        output.result("\n".join((probe.cargo_lines if syntax == "cargo" else probe.cmake_lines)(probed)))
    else:
        for name, answer in probed.results.items():
            output.result(f"{name:8} {'yes' if answer['available'] else 'no':4} {answer['reason']}")
    unmet = [name for name in _HINTS if name in required and not probed.results[name]["available"]]
    for name in unmet:
        hint = f"unset {probe.DISABLE_VARIABLE}" if probe.is_cuda_disabled(environ) else _HINTS[name]
        output.diagnostic("error", f"a {name} is required: {probed.results[name]['reason']}", hint)
    if unmet:
        raise click.exceptions.Exit(1)
