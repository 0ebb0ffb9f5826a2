"""Writing a plan's entries into an empty directory."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from composer.findings import Finding
from composer.layout import REQUIRED_DIRECTORIES
from composer.plan.model import Entry, Plan

# Causes: another file system, one without hard links, or another user's file under fs.protected_hardlinks.
_NO_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES)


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


def is_symlink(entry: Entry, mode: str) -> bool:
    return entry.kind == "link" or (entry.kind == "file" and mode == "symlink")


def write_file(path: Path | str, content: bytes, *, executable: bool = False) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
    with open(descriptor, "wb") as stream:
        stream.write(content)


def _write_entry(entry: Entry, path: str, mode: str) -> str | None:
    """Write one entry. If a hard link had to become a copy, return the reason."""
    if is_symlink(entry, mode):
        os.symlink(entry.value, path)
    elif not entry.is_sourced:
        write_file(path, entry.content, executable=entry.executable)
    elif entry.kind == "file" and mode == "hardlink":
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
