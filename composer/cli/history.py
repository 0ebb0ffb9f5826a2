"""`composer lock`, `composer diff` and `composer rollback`."""

from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option, open_profile, open_target
from composer.layout import LOCK
from composer.lock.differences import Difference, compare_locks
from composer.plan.model import Plan
from composer.spec.lock import Lock, is_composer_lock, read_lock
from composer.write.manifest import open_prefix


@click.command()
@click.argument("profile")
@click.option("--update", is_flag=True, help="Resolve again, ignoring the existing lock.")
@json_option
def lock(profile: str, update: bool, as_json: bool) -> None:
    """Write STEM.lock beside PROFILE, keeping the locked versions that are still valid."""
    from composer.lock.locking import lock_profile

    loaded = open_profile(profile)
    old, new, findings = lock_profile(loaded, update=update)
    output.findings(findings)
    changes = compare_locks(old or Lock({}, {}), new)
    path = loaded.path.with_suffix(".lock")
    if as_json:
        output.result_json({"lock": str(path), "changed": old != new, "changes": _changes_json(changes)})
        return
    for change in changes:
        output.result(str(change))
    output.result(
        f"{output.short_path(path)} is up to date." if old == new else f"Wrote {output.short_path(path)}."
    )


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


@click.command()
@click.argument("prefix")
@json_option
def rollback(prefix: str, as_json: bool) -> None:
    """Return PREFIX to its previous build. A second rollback undoes the first."""
    from composer import pipeline

    current = open_prefix(prefix, in_place=True)
    before = read_lock(current.prefix / LOCK)
    plan, _ = pipeline.roll_back_prefix(current.prefix)
    changes = compare_locks(before, read_lock(plan.prefix / LOCK))
    output.findings(plan.findings)
    if as_json:
        output.result_json({"prefix": str(plan.prefix), "changes": _changes_json(changes)})
    else:
        output.result("\n".join([*map(str, changes), f"Rolled {output.short_path(plan.prefix)} back."]))


def _load_as_lock(target: str) -> Lock:
    """Return the lock for a lock file, a prefix or a profile, without writing one."""
    path = Path(target)
    is_lock = (path.suffix != ".toml" or is_composer_lock(path)) if path.is_file() else path.suffix == ".lock"
    if is_lock and not path.is_dir():
        return read_lock(path)
    loaded = open_target(target)
    if isinstance(loaded, Plan):
        return read_lock(path / LOCK)
    from composer.lock.locking import preview_lock

    return preview_lock(loaded)


def _changes_json(changes: list[Difference]) -> list[dict[str, object]]:
    return [
        change._asdict()
        | {side: locked and vars(locked) for side, locked in (("old", change.old), ("new", change.new))}
        for change in changes
    ]
