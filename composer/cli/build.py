"""The `build`, `lock` and `diff` commands."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import click

from composer.cli import output
from composer.cli.fetch import fetch_first
from composer.cli.options import (
    arch_option,
    enum_choice,
    fetch_option,
    json_option,
    locked_option,
    open_profile,
    open_target,
    source_option,
)
from composer.dirs import expand_user
from composer.errors import InvalidInput
from composer.layout import ENV_SCRIPT, FISH_SCRIPT, LOCK, SCRIPTS
from composer.prefix.access import sharing_findings
from composer.prefix.model import LinkMode, Plan
from composer.quoting import quote_csh, quote_fish
from composer.spec.lock import Difference, Lock, compare_locks, is_composer_lock, read_lock


@click.command()
@click.argument("profile", required=False)
@click.option("-o", "--output", "directory", metavar="DIR", help="The prefix. By default STEM.prefix.")
@source_option
@click.option("--mode", **enum_choice(*LinkMode), help="By default the prefix's mode, or else symlink.")
@arch_option
@locked_option
@fetch_option
@click.option("--force", is_flag=True, help="Write the prefix anew, and set edited files aside.")
@click.option("--dry-run", is_flag=True, help="Check everything and write nothing.")
@json_option
def build(
    profile: str | None,
    directory: str | None,
    sources: tuple[str, ...],
    mode: LinkMode | None,
    architectures: tuple[str, ...],
    locked: bool,
    fetch: bool,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Make a prefix from PROFILE, a file or a shipped profile's name, or else from the project's."""
    from composer.pipeline.build import build_prefix

    prefix = Path(expand_user(directory)) if directory else None
    if fetch and dry_run:
        hint = shlex.join(["composer", "fetch", *filter(None, [profile]), "--dry-run"])
        raise InvalidInput("--dry-run writes nothing, so it cannot build from what --fetch would get", hint)
    loaded = open_profile(profile, sources, architectures)
    loaded = fetch_first(loaded, locked=locked) if fetch else loaded
    plan, changed, _ = build_prefix(
        loaded, prefix, mode, locked=locked, dry_run=dry_run, write_lock=not sources, force=force
    )
    if not dry_run:
        words = ["composer", "build", *filter(None, [profile]), *(["-o", directory] if directory else [])]
        words += [word for path in sources for word in ("--source", path)]
        words += [word for name in architectures for word in ("--arch", name)]
        plan = replace(plan, findings=(*plan.findings, *sharing_findings(plan, shlex.join(words))))
    output.build_findings(plan.findings, changed=changed or dry_run)
    if as_json:
        output.result_json(
            {
                "prefix": plan.prefix,
                "mode": plan.mode,
                "cuda": plan.cuda,
                "host_compiler": plan.host_compiler,
                "dry_run": dry_run,
                "changed": changed,
                "entries": len(plan.entries),
                "components": plan.components,
                "findings": plan.findings,
            }
        )
        return
    details = (f"CUDA {plan.cuda}, " if plan.cuda else "") + f"{len(plan.entries)} entries"
    label = f"{output.short_path(plan.prefix)} ({details})"
    is_bare = profile is None and not (directory or sources or architectures)
    usage = "composer run -- COMMAND" if is_bare else _activation_command(plan.prefix)
    if not (changed or dry_run):
        output.result(f"{label} is up to date. To use it: {usage}")
        return
    output.component_table(plan.components)
    output.result(
        f"\nWould build {label}. Nothing was written."
        if dry_run
        else f"\nBuilt {label}. To use it:\n  {usage}"
    )


def _activation_command(prefix: Path) -> str:
    """Return the command that activates the prefix in the user's login shell."""
    script = SCRIPTS.get(os.path.basename(os.environ.get("SHELL", "")), ENV_SCRIPT)
    path = output.short_path(prefix / script)
    if script == ENV_SCRIPT:
        return f". {shlex.quote(path)}"
    quote = quote_fish if script == FISH_SCRIPT else quote_csh
    return f"source {path if shlex.quote(path) == path else quote(path)}"


@click.command()
@click.argument("profile", required=False)
@click.option("--update", is_flag=True, help="Resolve again, ignoring the existing lock.")
@json_option
def lock(profile: str | None, update: bool, as_json: bool) -> None:
    """Write STEM.lock beside PROFILE, keeping the locked versions that are still valid."""
    from composer.pipeline.lockfile import require_lock_path
    from composer.pipeline.resolving import lock_profile

    loaded = open_profile(profile)
    old, new, findings = lock_profile(loaded, update=update)
    output.findings(findings)
    changes = compare_locks(old or Lock({}, {}), new)
    path = require_lock_path(loaded)
    if as_json:
        output.result_json({"lock": str(path), "changed": old != new, "changes": _changes_json(changes)})
        return
    for change in changes:
        output.result(str(change))
    shown = output.short_path(path)
    output.result(f"{shown} is up to date." if old == new else f"Wrote {shown}.")


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def diff(first: str, second: str, as_json: bool) -> None:
    """Compare two locks, prefixes or profiles, component by component."""
    changes = compare_locks(_load_as_lock(first), _load_as_lock(second))
    if as_json:
        output.result_json({"changes": _changes_json(changes)})
    else:
        output.result("\n".join(map(str, changes)) or "No component differs.")


def _load_as_lock(target: str) -> Lock:
    """Return the lock for a lock file, a prefix or a profile, without writing one."""
    path = Path(target)
    is_lock = (path.suffix != ".toml" or is_composer_lock(path)) if path.is_file() else path.suffix == ".lock"
    if is_lock and not path.is_dir():
        return read_lock(path)
    loaded = open_target(target)
    if isinstance(loaded, Plan):
        return read_lock(path / LOCK)
    from composer.pipeline.resolving import preview_lock

    return preview_lock(loaded)


def _changes_json(changes: list[Difference]) -> list[dict[str, object]]:
    return [change._asdict() for change in changes]
