"""Writing a plan's entries to an empty directory."""

import errno
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from composer.findings import Finding
from composer.fs.files import copy_file, link_or_copy, write_file
from composer.prefix.compare import directories_of, is_symlink
from composer.prefix.model import Entry, EntryKind, LinkMode, Plan
from composer.prefix.placeholders import rewritten

# Causes: another file system, one without hard links, or another user's file under fs.protected_hardlinks.
_NO_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES)


def write_entries(plan: Plan, directory: Path, copies: Mapping[str, Path]) -> list[Finding]:
    """Write the entries. `copies` has the files to use for the paths whose sources are gone."""
    top, link_errors = f"{directory}/", []
    for parent in sorted(directories_of(plan.entries)):
        os.mkdir(top + parent)
    for path, entry in plan.entries.items():
        if is_symlink(entry, plan.mode):
            os.symlink(entry.value, top + path)
        elif path in copies:
            link_or_copy(copies[path], directory / path)
        elif not entry.is_sourced:
            write_file(top + path, entry.content, executable=entry.executable)
        elif entry.kind == EntryKind.FILE and plan.mode == LinkMode.HARDLINK:
            try:
                os.link(entry.value, top + path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINK:
                    raise
                link_errors.append(error.strerror)
                _copy_entry(entry, top + path)
        else:
            _copy_entry(entry, top + path)
    if not link_errors:
        return []
    message = f"copied {len(link_errors)} files that could not be hard-linked: {link_errors[0]}"
    return [Finding("hardlink-copied", "note", message)]


def _copy_entry(entry: Entry, path: str) -> None:
    status = os.stat(entry.value)
    executable = entry.executable or bool(status.st_mode & stat.S_IXUSR)
    if entry.rewrite_to:
        write_file(path, rewritten(entry), executable=executable)
    else:
        with open(entry.value, "rb", buffering=0) as source:
            copy_file(source, path, executable=executable)
    # Keep the source's mtime, so that make and ninja do not rebuild everything after the prefix is rebuilt.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
