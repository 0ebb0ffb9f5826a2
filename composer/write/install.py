"""Installation of a plan into a prefix, preserving the user's files."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.layout import MANIFEST, PREVIOUS, is_prefix
from composer.plan.model import Entry, Plan
from composer.write import foreign, manifest
from composer.write.destination import can_write, check_destination, check_writable
from composer.write.directory import write_entries, write_file
from composer.write.survey import Comparison, compare_prefix, compare_with_empty
from composer.write.swap import directory_lock, discard_old, has_leftovers, replacing, temp_sibling


class InstallResult(NamedTuple):
    changed: bool
    findings: tuple[Finding, ...] = ()


def install(plan: Plan) -> InstallResult:
    """Make the prefix match the plan, replacing it atomically if it differs."""
    # Check before locking, so an up-to-date prefix needs no write access.
    is_tidy = not (has_leftovers(plan.prefix) and can_write(plan.prefix))
    if is_tidy and (state := _compare_if_up_to_date(plan)):
        return InstallResult(False, tuple(foreign.foreign_file_findings(state)))
    check_writable(plan.prefix)
    try:
        with directory_lock(plan.prefix):
            check_destination(plan.prefix)
            return _install_locked(plan, _remove_old_tree(plan.prefix))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        hint = "free some space, or build somewhere else with -o"
        raise ComposerError(f"cannot write {plan.prefix}: {error.strerror}", hint) from error


def _compare_if_up_to_date(plan: Plan) -> Comparison | None:
    with suppress(OSError):  # another build may be replacing it just now
        if manifest.matches(plan):
            state = compare_prefix(plan, plan.prefix)
            return None if state.changed or state.needs_repair else state
    return None


def _install_locked(plan: Plan, findings: list[Finding]) -> InstallResult:
    current = manifest.load(plan.prefix) if is_prefix(plan.prefix) else None
    state = compare_prefix(current, plan.prefix) if current else Comparison([], [], [], [], [])
    foreign.check_no_overwrite(plan, state)
    findings += foreign.foreign_file_findings(state)
    if current == plan and not state.needs_repair:
        return InstallResult(False, tuple(findings))
    with replacing(plan.prefix) as staging:
        try:
            findings += write_entries(plan, staging)
        finally:
            _check_sources_unchanged(plan)  # after a failure too: a file that went away is the likely cause
        if current:
            _save_previous_manifest(current, plan, staging)
        write_file(staging / MANIFEST, manifest.dump(plan).encode())
        foreign.carry_over(state, plan.prefix, staging)
    return InstallResult(True, (*findings, *_remove_old_tree(plan.prefix, current)))


def _remove_old_tree(prefix: Path, old_plan: Plan | None = None) -> list[Finding]:
    """Remove the tree that the prefix replaced, just now or in a build that was killed."""
    old = temp_sibling(prefix, "old")
    if not os.path.lexists(old):
        return []
    old_plan = old_plan or (manifest.load(old) if is_prefix(old) else None)
    findings = foreign.rescue_late_files(
        compare_prefix(old_plan, old) if old_plan else compare_with_empty(old), old, prefix
    )
    try:
        discard_old(prefix)
    except ComposerError as error:
        findings.append(Finding("old-prefix-left", "warning", error.message, error.hint))
    return findings


def _check_sources_unchanged(plan: Plan) -> None:
    changed = [entry for entry in plan.entries.values() if entry.is_sourced and not _matches_source(entry)]
    if changed:
        files = abbreviate_list([f"{entry.value} ({entry.package or entry.component})" for entry in changed])
        message = f"a source changed during the build, so {plan.prefix} was left as it was: {files}"
        raise ComposerError(message, "let whatever is installing packages finish, and try again")


def _matches_source(entry: Entry) -> bool:
    try:
        status = os.stat(entry.value)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return status.st_size == entry.size and status.st_mtime_ns == entry.modified


def _save_previous_manifest(current: Plan, plan: Plan, staging: Path) -> None:
    """Save the manifest for rollback. A rebuild for a repair or a reinstall keeps the older one."""
    if current.prefix != plan.prefix:
        return  # it was moved here, and its scripts name the old place
    if _plan_contents(current) != _plan_contents(plan):
        write_file(staging / PREVIOUS, manifest.dump(current).encode())
    elif (plan.prefix / PREVIOUS).exists():
        foreign.link_or_copy(plan.prefix / PREVIOUS, staging / PREVIOUS)


def _plan_contents(plan: Plan) -> object:
    return plan.mode, {path: entry._replace(modified=0) for path, entry in plan.entries.items()}
