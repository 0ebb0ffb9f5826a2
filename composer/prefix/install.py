"""Installation of a prefix, preserving the user's files."""

import os
import stat
from collections.abc import Container
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from composer import log
from composer.errors import DISK_FULL_ERRORS, DISK_FULL_HINT, ComposerError
from composer.findings import Finding, abbreviate_list
from composer.fs import atomic
from composer.fs.files import link_or_copy, with_parents, write_file
from composer.layout import MANIFEST, is_prefix
from composer.prefix import generations, manifest
from composer.prefix.compare import Comparison, compare_prefix, directories_of, is_equivalent
from composer.prefix.destination import can_write, check_destination, check_writable
from composer.prefix.model import Entry, Plan
from composer.prefix.verified import compare_if_built_from

_RESCUE_DIRECTORY = "composer-kept"


class InstallResult(NamedTuple):
    changed: bool
    findings: tuple[Finding, ...] = ()


def install(
    plan: Plan, keep: int | None = None, *, force: bool = False, is_rollback: bool = False, checksum: str = ""
) -> InstallResult:
    """Make the prefix match the plan, replacing it atomically if it differs.

    `keep` limits its generations. With `force` it is always replaced, and files in the way are set aside.
    `checksum` identifies a cached plan, so that an earlier comparison with it can be used again.
    """
    # Check before locking, so an up-to-date prefix needs no write access.
    is_untidy = atomic.has_leftovers(plan.prefix) or _has_too_many(plan.prefix, keep)
    must_write = force or (is_untidy and can_write(plan.prefix))
    if not must_write and (state := _compare_if_up_to_date(plan, checksum)):
        log.debug("%s matches its plan, so nothing is written", plan.prefix)
        return InstallResult(False, tuple(_foreign_file_findings(state)))
    check_writable(plan.prefix)
    try:
        with atomic.directory_lock(plan.prefix):
            check_destination(plan.prefix)
            findings = _remove_old_tree(plan.prefix)
            outcome = _install_locked(plan, keep, force, is_rollback)
            return outcome._replace(findings=(*findings, *outcome.findings))
    except OSError as error:
        if error.errno not in DISK_FULL_ERRORS:
            raise
        raise ComposerError(f"cannot write {plan.prefix}: {error.strerror}", DISK_FULL_HINT) from error


def _has_too_many(prefix: Path, keep: int | None) -> bool:
    with suppress(OSError):
        return keep is not None and len(generations.manifest_files(prefix)) > keep
    return False


def _compare_if_up_to_date(plan: Plan, checksum: str) -> Comparison | None:
    with suppress(OSError):  # another build may be replacing it just now
        state = compare_if_built_from(plan, checksum)
        if state is None and _has_equivalent_manifest(plan):
            state = compare_prefix(plan, plan.prefix)
        if state and not (state.changed or state.needs_repair):
            return state
    return None


def _has_equivalent_manifest(plan: Plan) -> bool:
    try:
        built = manifest.load(plan.prefix) if is_prefix(plan.prefix) else None
        return built is not None and is_equivalent(built, plan, any_time=not can_write(plan.prefix))
    except ComposerError:
        return False


def _install_locked(plan: Plan, keep: int | None, force: bool, is_rollback: bool) -> InstallResult:
    from composer.prefix.write import write_entries

    current = manifest.load(plan.prefix) if is_prefix(plan.prefix) else None
    state = compare_prefix(current, plan.prefix) if current else Comparison([], [], [], [], [])
    state = _without_conflicts(plan, state, force)
    findings = _foreign_file_findings(state)
    if current == plan and not (force or state.needs_repair or _has_too_many(plan.prefix, keep)):
        return InstallResult(False, tuple(findings))
    copies = generations.kept_copies(plan, current) if current and is_rollback else {}
    with atomic.replacing(plan.prefix) as staging:
        try:
            findings += write_entries(plan, staging, copies)
        finally:
            # After a failure too: a file that went away is the likely cause.
            _check_sources_unchanged(plan, copies)
        if current:
            generations.save_generations(current, plan, staging, keep)
        write_file(staging / MANIFEST, manifest.dump(plan).encode())
        carry_over(state, plan.prefix, staging)
    return InstallResult(True, (*findings, *_remove_old_tree(plan.prefix, current)))


def _without_conflicts(plan: Plan, state: Comparison, force: bool) -> Comparison:
    """Return the files to carry over. Fail if any is in the way, unless `force` leaves it to be rescued."""
    planned = directories_of(plan.entries) if state.added else set()
    conflicts = planned.intersection(state.added)
    conflicts |= {
        path for path in state.added + state.directories if plan.entries.keys() & with_parents([path])
    }
    if not force and (
        paths := abbreviate_list(sorted([*state.changed, *conflicts.intersection(state.foreign)]), 10)
    ):
        message = f"building would overwrite files added or edited in {plan.prefix}: {paths}"
        hint = "move those files away or delete them, and build again; `build --force` sets them aside"
        raise ComposerError(message, hint)
    added, directories = (
        [path for path in paths if path not in conflicts] for paths in (state.added, state.directories)
    )
    return state._replace(added=added, directories=directories)


def _foreign_file_findings(state: Comparison) -> list[Finding]:
    message = f"kept files in the prefix that no component provides: {abbreviate_list(state.foreign)}"
    hint = "delete them if the prefix should hold only the profile"
    return [Finding("foreign-files", "warning", message, hint)] if state.foreign else []


def _check_sources_unchanged(plan: Plan, copies: Container[str]) -> None:
    sourced = (entry for path, entry in plan.entries.items() if entry.is_sourced and path not in copies)
    if changed := [entry for entry in sourced if not _matches_source(entry)]:
        files = abbreviate_list([f"{entry.value} ({entry.package or entry.component})" for entry in changed])
        message = f"a source changed during the build, so {plan.prefix} was left as it was: {files}"
        raise ComposerError(message, "let whatever is installing packages finish, and try again")


def _matches_source(entry: Entry) -> bool:
    try:
        status = os.stat(entry.value)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return status.st_size == entry.size and status.st_mtime_ns == entry.modified


def carry_over(state: Comparison, old: Path, new: Path) -> None:
    """Link or copy foreign files from `old` to `new`, skipping any deleted since the comparison."""
    for path in state.directories:
        (new / path).mkdir(parents=True, exist_ok=True)
    for path in state.added:
        with suppress(FileNotFoundError):
            link_or_copy(old / path, new / path)
    for path in reversed(state.directories):
        with suppress(FileNotFoundError):
            (new / path).chmod(stat.S_IMODE((old / path).stat().st_mode))


def _remove_old_tree(prefix: Path, old_plan: Plan | None = None) -> list[Finding]:
    """Remove the tree that the prefix replaced, just now or in a build that was killed."""
    old = atomic.temp_sibling(prefix, "old")
    if not os.path.lexists(old):
        return []
    old_plan = old_plan or (manifest.load(old) if is_prefix(old) else None)
    findings = _rescue_late_files(compare_prefix(old_plan, old), old, prefix)
    try:
        atomic.discard_old(prefix)
    except ComposerError as error:
        findings.append(Finding("old-prefix-left", "warning", error.message, error.hint))
    return findings


def _rescue_late_files(state: Comparison, old: Path, prefix: Path) -> list[Finding]:
    """Move into `prefix` the files of the old tree that were in the way, or came too late to carry over."""
    late = [path for path in state.foreign + state.changed if not _is_same_file(old / path, prefix / path)]
    if not late:
        return []
    atomic.make_writable(str(old))
    spare = next(name for n in count(1) if not os.path.lexists(prefix / (name := f"{_RESCUE_DIRECTORY}-{n}")))
    places = [path if _can_create(prefix, path) else f"{spare}/{path}" for path in late]
    for path, place in zip(late, places, strict=True):
        (prefix / place).parent.mkdir(parents=True, exist_ok=True)
        (old / path).rename(prefix / place)
    message = f"kept files that were added or edited in the replaced prefix: {abbreviate_list(places, 10)}"
    return [Finding("foreign-files", "warning", message, "delete them, or move them to where they belong")]


def _can_create(prefix: Path, path: str) -> bool:
    """Return True if `path` can be created without following a symlink, which may lead into a source."""
    parents = filter(os.path.lexists, (prefix / parent for parent in with_parents([os.path.dirname(path)])))
    return not os.path.lexists(prefix / path) and all(
        os.path.isdir(parent) and not parent.is_symlink() and os.access(parent, os.W_OK) for parent in parents
    )


def _is_same_file(old: Path, new: Path) -> bool:
    import filecmp

    try:
        first, second = old.lstat(), new.lstat()
        if stat.S_IFMT(first.st_mode) != stat.S_IFMT(second.st_mode):
            return False
        if stat.S_ISLNK(first.st_mode):
            return os.readlink(old) == os.readlink(new)
        is_plain = not stat.S_ISREG(first.st_mode) or os.path.samestat(first, second)
        return is_plain or filecmp.cmp(old, new, shallow=False)
    except OSError:
        return False
