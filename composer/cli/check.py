"""`composer check`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option
from composer.write.manifest import open_prefix


@click.command()
@click.argument("prefix")
@click.option("--deep", is_flag=True, help="Compare content, even where size and time agree.")
@json_option
def check(prefix: str, deep: bool, as_json: bool) -> None:
    """Verify PREFIX on this machine, without running anything in it."""
    from composer.diagnose.check import check_prefix

    plan = open_prefix(prefix)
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
