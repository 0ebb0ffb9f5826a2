"""A return to an earlier generation of a prefix."""

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from composer.errors import ComposerError
from composer.layout import LOCK, PREVIOUS
from composer.pipeline import lockfile
from composer.prefix import generations, manifest
from composer.prefix.install import install
from composer.prefix.model import Entry, Plan
from composer.project.packages import with_packages
from composer.spec.data import using_data
from composer.spec.lock import read_lock
from composer.spec.profile import load_profile
from composer.store.store import is_in_store, open_store

if TYPE_CHECKING:
    from composer.resolve.problem import Resolution

_MAX_FILES_SHOWN = 12


def roll_back_prefix(current: Plan, number: int | None = None) -> Plan:
    """Install a generation, by default the one that was current before this one, and return its plan."""
    plan = _load_generation(current, number)
    with open_store() as store:
        store.register(plan)
        copies = generations.kept_copies(plan, current)
        if any(is_in_store(entry) for entry, _ in generations.lost_files(plan, copies)):
            with suppress(ComposerError, OSError), _resolver_for(plan) as resolve:
                resolve(store.unpack_to_store)  # unpacks damaged entries again
        if lost := list(generations.lost_files(plan, copies)):
            raise _lost_error(plan, lost)
        plan = generations.with_current_times(plan, copies)
        outcome = install(plan, is_rollback=True)
    return replace(
        plan, findings=(*outcome.findings, lockfile.rollback_finding(plan, has_sources=not copies))
    )


def _load_generation(current: Plan, number: int | None) -> Plan:
    files = generations.manifest_files(current.prefix)
    file = next(
        (file for key, file in files.items() if key == number or (number, file) == (None, PREVIOUS)), None
    )
    if file and (plan := manifest.load(current.prefix, file)).prefix == current.prefix:
        return plan
    if number is None:
        raise ComposerError(
            f"{current.prefix} has no earlier build", "a build that changes it keeps one, unless keep = 1"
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
    if all(is_in_store(entry) for entry, _ in lost):
        advice = f"put the package files of these back in the profile's sources: {', '.join(packages)}"
        return ComposerError("\n".join([title, *lines]), advice)
    advice = f"reinstall these in their original location: {', '.join(packages)}"
    command = _install_command(plan)
    # The profile may have changed since, and rule out some of the generation's packages.
    if command and all(package.rpartition(" ")[2] in command for package in packages):
        return ComposerError("\n".join([title, *lines, advice]), command)
    return ComposerError("\n".join([title, *lines]), advice)


def _install_command(plan: Plan) -> str:
    """Return the command that installs the packages of a generation's lock, or ""."""
    from composer.resolve.install_hint import build_install_hint
    from composer.resolve.lacking import diagnose_lock

    with suppress(ComposerError, OSError), _resolver_for(plan) as resolve:
        lacking = diagnose_lock(resolve(files=False).problem.context, exact=True)
        hint = build_install_hint(lacking, exact=True) if lacking else None
        return hint.command if hint and not hint.unfixable else ""
    return ""


@contextmanager
def _resolver_for(plan: Plan) -> Iterator["partial[Resolution]"]:
    """Yield `resolve_with_lock` for a generation's profile, as it is now, and that generation's lock."""
    from composer.pipeline.resolving import resolve_with_lock

    with tempfile.NamedTemporaryFile(prefix="composer-", buffering=0) as file:
        file.write(plan.entries[LOCK].content)
        lock = read_lock(Path(file.name))
    profile = with_packages(load_profile(plan.profile))
    with using_data(profile.recipe_directories):
        yield partial(resolve_with_lock, profile, lock)
