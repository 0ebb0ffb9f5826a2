"""A directory of entries: their names, their removal, and what a killed process leaves among them.

ADDRESS/files      an archive's files
ADDRESS/origin     the name of that archive
.RANDOM.partial    being written or removed. It is a leftover unless .RANDOM.lock is held
.ADDRESS.lock      held by the build that unpacks that entry
.staging.lock      held by the build that unpacks archives before it has chosen them
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from composer.fs.atomic import remove_tree, rename_tree
from composer.fs.locking import file_lock

FILES, ORIGIN, STAGING = "files", "origin", "staging"
ADDRESS = re.compile(r"[0-9a-f]{64}")
_LEFTOVER = re.compile(rf"\.(?:{ADDRESS.pattern}|{STAGING})\.(?:partial|lock)")


def hidden_sibling(entry: Path, role: str) -> Path:
    return entry.with_name(f".{entry.name}.{role}")


@contextmanager
def partial_path(directory: Path) -> Iterator[Path]:
    """Yield a new path, which no leftover can block. What is there afterwards is removed, where permitted."""
    name = directory / os.urandom(32).hex()
    with file_lock(hidden_sibling(name, "lock"), "another build to tidy the store"):
        try:
            yield hidden_sibling(name, "partial")
        finally:
            with suppress(OSError):
                remove_tree(hidden_sibling(name, "partial"))


@contextmanager
def entry_lock(entry: Path, waiting_for: str | None) -> Iterator[None]:
    """Keep other builds from doing the same work. Another user's leftover lock is no reason to fail."""
    with ExitStack() as stack:
        with suppress(PermissionError):
            stack.enter_context(file_lock(hidden_sibling(entry, "lock"), waiting_for))
        yield


def place_entry(new: Path, entry: Path) -> None:
    """Move `new` into place. A damaged entry is renamed first, which needs no permission on its files."""
    with ExitStack() as stack:
        if os.path.lexists(entry):
            rename_tree(entry, stack.enter_context(partial_path(entry.parent)))
        new.rename(entry)
        entry.chmod(0o555)  # only now, because a read-only directory cannot change its parent


def remove_entry(entry: Path) -> None:
    """Delete an entry. The caller must have the store to itself."""
    if not entry.is_symlink():
        entry.chmod(0o755)  # fails, while the entry is still whole, unless it is this user's to delete
    # Rename first, so that a build never finds a half-deleted entry. No lock: the disk may be full.
    remove_tree(rename_tree(entry, entry.with_name(f".{os.urandom(32).hex()}.partial")))


def remove_partial_entries(directory: Path) -> None:
    """Delete the leftovers that this user may delete."""
    for name in {name.split(".")[1] for name in filter(_LEFTOVER.fullmatch, list_names(directory))}:
        with suppress(OSError), file_lock(hidden_sibling(directory / name, "lock"), None):
            remove_tree(hidden_sibling(directory / name, "partial"))


def list_names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
