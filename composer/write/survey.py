"""Comparison of a prefix on disk with the plan that it was built from."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.hashing import file_digest
from composer.layout import RECORDS
from composer.plan.model import Entry, Plan
from composer.write.directory import directories_of, is_symlink

GONE, CHANGED, UNREADABLE = "is gone", "has changed", "cannot be read"


class Comparison(NamedTuple):
    added: list[str]
    changed: list[str]
    """Planned paths that now hold something else."""
    missing: list[str]
    directories: list[str]
    """Directories that are not in the plan, parents first."""
    not_executable: list[str]
    """Programs that only lost their execute bit, so a PATH search would find another toolkit's instead."""

    @property
    def needs_repair(self) -> bool:
        return bool(self.missing or self.not_executable)


def compare_prefix(plan: Plan, prefix: Path) -> Comparison:
    return _compare_entries(plan.entries, plan.mode, prefix)


def compare_with_empty(directory: Path) -> Comparison:
    """Compare a directory with an empty plan, so that everything in it counts as added."""
    return _compare_entries({}, "", directory)


def _compare_entries(entries: Mapping[str, Entry], mode: str, prefix: Path) -> Comparison:
    found, directories = _scan_tree(str(prefix))
    changed, missing, unrunnable = [], [], []
    for path, entry in entries.items():
        item = found.pop(path, None)
        if item is None:
            missing.append(path)
        elif not _matches_entry(item, entry, mode):
            changed.append(path)
        elif entry.executable and not item.is_symlink() and not item.stat().st_mode & stat.S_IXUSR:
            unrunnable.append(path)
    added = sorted(found.keys() - RECORDS)
    return Comparison(added, changed, missing, sorted(directories - directories_of(entries)), unrunnable)


def file_problem(entry: Entry, path: str = "", *, deep: bool = False) -> str:
    """Return how the source file, or its copy at `path`, differs from the plan. Empty if it does not.

    The content is hashed if only the mtime differs, as after a reinstall, and always with `deep`.
    """
    try:
        status = os.stat(path or entry.value)
        if not stat.S_ISREG(status.st_mode):
            return GONE
        if not os.access(path or entry.value, os.R_OK):
            return UNREADABLE
        is_same = (status.st_size, status.st_mtime_ns) == (entry.size, entry.modified)
        if entry.digest and status.st_size == entry.size and (deep or not is_same):
            is_same = file_digest(path or entry.value, entry.digest.partition(":")[0]) == entry.digest
    except PermissionError:
        return UNREADABLE
    except OSError:
        return GONE
    return "" if is_same else CHANGED


def _scan_tree(top: str) -> tuple[dict[str, os.DirEntry[str]], set[str]]:
    files, directories, pending = {}, set(), [""]
    while pending:
        relative = pending.pop()
        with os.scandir(f"{top}/{relative}") as items:
            for item in items:
                if item.is_dir(follow_symlinks=False):
                    directories.add(relative + item.name)
                    pending.append(f"{relative}{item.name}/")
                else:
                    files[relative + item.name] = item
    return files, directories


def _matches_entry(item: os.DirEntry[str], entry: Entry, mode: str) -> bool:
    if item.is_symlink():
        return os.readlink(item.path) == entry.value
    if is_symlink(entry, mode) or not item.is_file():
        return False
    if not entry.is_sourced:
        with open(item.path, "rb", buffering=0) as stream:
            return stream.read() == entry.content
    status = item.stat()
    if status.st_size == entry.size and _is_same_mtime(status.st_mtime_ns, entry.modified):
        return True
    # A hard link changes with its source, so replacing it loses nothing.
    with suppress(OSError):
        if os.path.samestat(status, os.stat(entry.value)):
            return True
    return not file_problem(entry, item.path)


def _is_same_mtime(found: int, planned: int) -> bool:
    """Compare two mtimes, allowing for tar and the file systems that drop nanoseconds."""
    return found == planned or (found % 100 == 0 and found // 10**9 == planned // 10**9)
