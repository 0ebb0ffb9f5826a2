"""Writing a plan's entries to a directory, and comparing a directory with its plan."""

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding
from composer.fs.cache import file_digest
from composer.layout import RECORDS, REQUIRED_DIRECTORIES
from composer.prefix.model import Entry, EntryKind, LinkMode, Plan

GONE, CHANGED, UNREADABLE = "is gone", "has changed", "cannot be read"
# Causes: another file system, one without hard links, or another user's file under fs.protected_hardlinks.
_NO_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES)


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
    return _compare_entries({}, LinkMode.SYMLINK, directory)


def _compare_entries(entries: Mapping[str, Entry], mode: LinkMode, prefix: Path) -> Comparison:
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


def _matches_entry(item: os.DirEntry[str], entry: Entry, mode: LinkMode) -> bool:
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


def write_entries(plan: Plan, directory: Path) -> list[Finding]:
    top = f"{directory}/"
    for parent in sorted(directories_of(plan.entries)):
        os.mkdir(top + parent)
    link_errors = [
        error for path, entry in plan.entries.items() if (error := _write_entry(entry, top + path, plan.mode))
    ]
    if not link_errors:
        return []
    message = f"copied {len(link_errors)} files that could not be hard-linked: {link_errors[0]}"
    return [Finding("hardlink-copied", "note", message)]


def directories_of(paths: Iterable[str]) -> set[str]:
    """Return every directory of a prefix that has entries at these paths."""
    result = set()
    for directory in {*REQUIRED_DIRECTORIES, *(path.rpartition("/")[0] for path in paths)}:
        while directory and directory not in result:
            result.add(directory)
            directory = directory.rpartition("/")[0]
    return result


def is_symlink(entry: Entry, mode: LinkMode) -> bool:
    return entry.kind == EntryKind.LINK or (entry.kind == EntryKind.FILE and mode == LinkMode.SYMLINK)


def write_file(path: Path | str, content: bytes, *, executable: bool = False) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
    with open(descriptor, "wb") as stream:
        stream.write(content)


def _write_entry(entry: Entry, path: str, mode: LinkMode) -> str | None:
    """Write one entry. If a hard link had to become a copy, return the reason."""
    if is_symlink(entry, mode):
        os.symlink(entry.value, path)
    elif not entry.is_sourced:
        write_file(path, entry.content, executable=entry.executable)
    elif entry.kind == EntryKind.FILE and mode == LinkMode.HARDLINK:
        try:
            os.link(entry.value, path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINK:
                raise
            _copy_entry(entry, path)
            return error.strerror
    else:
        _copy_entry(entry, path)
    return None


def _copy_entry(entry: Entry, path: str) -> None:
    import shutil

    status = os.stat(entry.value)
    write_file(path, b"", executable=entry.executable or bool(status.st_mode & 0o100))
    shutil.copyfile(entry.value, path)
    # Keep the source's mtime, so that make and ninja do not rebuild everything after the prefix is rebuilt.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
