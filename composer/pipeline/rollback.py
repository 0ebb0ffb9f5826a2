"""A return to an earlier generation of a prefix."""

import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from composer.errors import ComposerError
from composer.layout import LOCK, PREVIOUS
from composer.pipeline import lockfile
from composer.prefix import generations, manifest
from composer.prefix.install import install
from composer.prefix.model import Entry, Plan
from composer.spec.data import using_data
from composer.spec.lock import read_lock
from composer.spec.profile import load_profile
from composer.store.store import open_store

_MAX_FILES_SHOWN = 12


def roll_back_prefix(current: Plan, number: int | None = None) -> Plan:
    """Install a generation, by default the one that was current before this one, and return its plan."""
    plan = _load_generation(current, number)
    with open_store() as store:
        store.register(plan)
        copies = generations.kept_copies(plan, current)
        if lost := list(generations.lost_files(plan, copies)):
            raise _lost_error(plan, lost)
        plan = generations.with_current_times(plan, copies)
        outcome = install(plan, is_rollback=True)
    return replace(plan, findings=(*outcome.findings, lockfile.rollback_finding(plan)))


def _load_generation(current: Plan, number: int | None) -> Plan:
    files = generations.manifest_files(current.prefix)
    file = next(
        (file for key, file in files.items() if key == number or (number, file) == (None, PREVIOUS)), None
    )
    if file and (plan := manifest.load(current.prefix, file)).prefix == current.prefix:
        return plan
    if number is None:
        raise ComposerError(
            f"{current.prefix} has no earlier build", "one is kept each time a build changes it"
        )
    known = ", ".join(str(one.number) for one in generations.load_generations(current, entries=False))
    hint = shlex.join(["composer", "history", str(current.prefix)])
    raise ComposerError(f"{current.prefix} has no generation {number}, only {known}", hint)


def _lost_error(plan: Plan, lost: Sequence[tuple[Entry, str]]) -> ComposerError:
    owners = [entry.package or entry.component for entry, _ in lost]
    lines = [
        f"  {entry.value} {problem} ({owner})" for (entry, problem), owner in zip(lost, owners, strict=True)
    ]
    if hidden := lines[_MAX_FILES_SHOWN:]:
        lines[_MAX_FILES_SHOWN:] = [f"  and {len(hidden)} more"]
    title = f"cannot roll {plan.prefix} back: its earlier build needs files that have changed or are gone"
    packages = list(dict.fromkeys(owners))
    advice = f"reinstall these in their original location: {', '.join(packages)}"
    command = _install_command(plan)
    # The profile may have changed since, and rule out some of the generation's packages.
    if command and all(package.rpartition(" ")[2] in command for package in packages):
        return ComposerError("\n".join([title, *lines, advice]), command)
    return ComposerError("\n".join([title, *lines]), advice)


def _install_command(plan: Plan) -> str:
    """Return the command that installs the packages of a generation's lock, or ""."""
    from composer.pipeline.resolving import resolve_with_lock
    from composer.resolve.install_hint import build_install_hint
    from composer.resolve.lacking import diagnose_lock

    with (
        suppress(ComposerError, OSError),
        tempfile.NamedTemporaryFile(prefix="composer-", buffering=0) as file,
    ):
        file.write(plan.entries[LOCK].content)
        profile = load_profile(plan.profile)
        with using_data(profile.recipe_directories):
            resolution = resolve_with_lock(profile, read_lock(Path(file.name)), files=False)
            lacking = diagnose_lock(resolution.problem.context, exact=True)
            hint = build_install_hint(lacking, exact=True) if lacking else None
        return hint.command if hint and not hint.unfixable else ""
    return ""
