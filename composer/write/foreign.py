"""Foreign files: those that someone else put into a prefix. A build preserves them or stops."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.plan.model import Plan
from composer.write.directory import directories_of
from composer.write.survey import Comparison
from composer.write.swap import make_writable

_RESCUE_DIRECTORY = "composer-kept"


def check_no_overwrite(plan: Plan, state: Comparison) -> None:
    planned = directories_of(plan.entries) if state.added else set()
    conflicts = [path for path in state.added if path in planned]
    conflicts += [
        path for path in _added_paths(state) if any(parent in plan.entries for parent in _ancestry(path))
    ]
    if paths := sorted(state.changed + conflicts):
        message = (
            f"building would overwrite files added or edited in {plan.prefix}: {abbreviate_list(paths, 10)}"
        )
        raise ComposerError(message, "move those files away or delete them, and build again")


def foreign_file_findings(state: Comparison) -> list[Finding]:
    if not (paths := _added_paths(state)):
        return []
    message = f"kept files in the prefix that no component provides: {abbreviate_list(paths)}"
    hint = "delete them if the prefix should hold only the profile"
    return [Finding("foreign-files", "warning", message, hint)]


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


def link_or_copy(old: Path, new: Path) -> None:
    import shutil

    new.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(old, new, follow_symlinks=False)
    except OSError:
        status = old.lstat()
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copy2(old, new, follow_symlinks=False)
        else:
            os.mknod(new, status.st_mode, status.st_rdev)


def rescue_late_files(state: Comparison, old: Path, prefix: Path) -> list[Finding]:
    """Move into `prefix` the files that were added to the old tree too late to be carried over."""
    late = [
        path for path in _added_paths(state) + state.changed if not _is_same_file(old / path, prefix / path)
    ]
    if not late:
        return []
    make_writable(str(old))
    spare = next(name for n in count(1) if not os.path.lexists(prefix / (name := f"{_RESCUE_DIRECTORY}-{n}")))
    places = [path if _can_create(prefix, path) else f"{spare}/{path}" for path in late]
    for path, place in zip(late, places, strict=True):
        (prefix / place).parent.mkdir(parents=True, exist_ok=True)
        (old / path).rename(prefix / place)
    message = (
        f"kept files that were put into the prefix while it was being replaced: {abbreviate_list(places, 10)}"
    )
    return [Finding("foreign-files", "warning", message, "delete them, or move them to where they belong")]


def _added_paths(state: Comparison) -> list[str]:
    """Return the foreign files and the empty foreign directories."""
    parents = {os.path.dirname(path) for path in state.added + state.directories}
    return sorted(state.added + [path for path in state.directories if path not in parents])


def _ancestry(path: str) -> Iterator[str]:
    while path:
        yield path
        path = os.path.dirname(path)


def _can_create(prefix: Path, path: str) -> bool:
    """Return True if `path` can be created without following a symlink, which may lead into a source."""
    parents = [
        prefix / parent for parent in _ancestry(os.path.dirname(path)) if os.path.lexists(prefix / parent)
    ]
    is_writable = all(
        parent.is_dir() and not parent.is_symlink() and os.access(parent, os.W_OK) for parent in parents
    )
    return is_writable and not os.path.lexists(prefix / path)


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
