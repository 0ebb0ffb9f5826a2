"""`composer build`."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option, open_profile, source_option
from composer.layout import ENV_SCRIPT, FISH_SCRIPT, SCRIPTS
from composer.plan.model import MODES
from composer.quoting import quote_csh, quote_fish


@click.command()
@click.argument("profile")
@click.option("-o", "--output", "directory", metavar="DIR", help="The prefix. By default STEM.prefix.")
@source_option
@click.option("--mode", type=click.Choice(MODES), help="By default the prefix's mode, or else symlink.")
@click.option("--locked", is_flag=True, help="Fail on any difference from STEM.lock.")
@click.option("--dry-run", is_flag=True, help="Check everything and write nothing.")
@json_option
def build(
    profile: str,
    directory: str | None,
    sources: tuple[str, ...],
    mode: str | None,
    locked: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Make a prefix from PROFILE, a file or a shipped profile's name."""
    from composer import pipeline

    prefix = Path(os.path.expanduser(directory)) if directory else None
    plan, changed = pipeline.build_prefix(
        open_profile(profile, sources), prefix, mode, locked=locked, dry_run=dry_run, write_lock=not sources
    )
    output.findings(plan.findings)
    if as_json:
        output.result_json(
            {
                "prefix": str(plan.prefix),
                "mode": plan.mode,
                "cuda": plan.cuda,
                "host_compiler": plan.host_compiler,
                "dry_run": dry_run,
                "changed": changed,
                "entries": len(plan.entries),
                "components": [asdict(component) for component in plan.components],
                "findings": [asdict(finding) for finding in plan.findings],
            }
        )
        return
    output.component_table(plan.components)
    details = (f"CUDA {plan.cuda}, " if plan.cuda else "") + f"{len(plan.entries)} entries"
    label = f"{output.short_path(plan.prefix)} ({details})"
    if dry_run:
        output.result(f"\nWould build {label}. Nothing was written.")
    else:
        output.result(f"\nBuilt {label}. To use it:" if changed else f"\n{label} is up to date. To use it:")
        output.result(f"  {_activation_command(plan.prefix)}")


def _activation_command(prefix: Path) -> str:
    """Return the command that activates the prefix in the user's login shell."""
    script = SCRIPTS.get(os.path.basename(os.environ.get("SHELL", "")), ENV_SCRIPT)
    path = output.short_path(prefix / script)
    if script == ENV_SCRIPT:
        return f". {shlex.quote(path)}"
    quote = quote_fish if script == FISH_SCRIPT else quote_csh
    return f"source {path if shlex.quote(path) == path else quote(path)}"
