"""The store of unpacked archives: its layout and its locks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from composer import log
from composer.dirs import require_home, store_directory
from composer.errors import ComposerError
from composer.fs.atomic import remove_tree, rename_tree
from composer.fs.locking import file_lock, lock_descriptor
from composer.prefix.model import Plan
from composer.store.registry import PREFIXES, register_prefix

if TYPE_CHECKING:
    import tempfile

    from composer.sources.archives.archive import Archive


PACKAGES, LOCK = "packages", "lock"
FILES, ORIGIN = "files", "origin"
ADDRESS = re.compile(r"[0-9a-f]{64}")
_LEFTOVER = re.compile(rf"\.{ADDRESS.pattern}\.(?:partial|lock)")
# Not anchored at the store's path, because a container may mount the store elsewhere.
_IN_STORE = re.compile(rf"/{PACKAGES}/({ADDRESS.pattern})/{FILES}/")
_FIX_HINT = "make room there, or set COMPOSER_STORE to a directory that you can write to"

Unpacker = Callable[["Archive"], str]
"""A function that unpacks an archive and returns the directory of its files."""


class Store:
    """Write access to the store. It blocks `composer gc` from its first use until `open_store` exits."""

    def __init__(self, locks: ExitStack) -> None:
        self._path = store_directory()
        self._locks = locks
        self._is_locked = False
        self._os_errors = partial(_os_errors, f"cannot use the store {self._path}", _FIX_HINT)

    def unpack_to_store(self, archive: Archive) -> str:
        """Unpack the archive unless the store has it already, and return the directory of its files."""
        entry = self._path / PACKAGES / archive.address
        self._acquire_lock()
        if not os.path.exists(entry):
            lock = file_lock(hidden_sibling(entry, "lock"), f"another build to unpack {archive.path.name}")
            with self._os_errors(), lock:
                _unpack(archive, entry, _FIX_HINT)
        return str(entry / FILES)

    def holds(self, plan: Plan) -> bool:
        """Return True if the entries that a cached plan uses are there. From now on, gc cannot free them."""
        if used := used_addresses(plan):
            self._acquire_lock()
        return all(os.path.isdir(self._path / PACKAGES / address) for address in used)

    def register(self, plan: Plan) -> None:
        """Record the archives that a plan uses. Call it before writing the prefix, in case of a crash."""
        if used := used_addresses(plan):
            self._acquire_lock()
            with self._os_errors():
                register_prefix(self._path, plan.prefix, used)

    def _acquire_lock(self) -> None:
        if self._is_locked:
            return
        require_home(self._path, "COMPOSER_STORE")
        with self._os_errors():
            (self._path / PACKAGES).mkdir(parents=True, exist_ok=True)
            self._locks.enter_context(store_lock(self._path / LOCK, "composer gc", shared=True))
        self._is_locked = True
        remove_leftovers(self._path)


@contextmanager
def open_store() -> Iterator[Store]:
    with ExitStack() as locks:
        yield Store(locks)


def unpack_temporary(archive: Archive) -> str:
    """Return the directory of an archive's files without writing to the store. It may vanish at exit."""
    entry = store_directory() / PACKAGES / archive.address
    if not entry.exists():
        # The path differs from a store entry's, so a plan made from it does not count as using the store.
        entry = Path(_temporary_directory().name, archive.address).resolve()
        _unpack(archive, entry, "make room there, or set TMPDIR to a larger directory")
    return str(entry / FILES)


@cache
def _temporary_directory() -> tempfile.TemporaryDirectory[str]:
    import tempfile

    return tempfile.TemporaryDirectory(prefix="composer-")


def _unpack(archive: Archive, entry: Path, hint: str) -> None:
    """Create `entry` atomically, unless it exists. No other process may be creating it."""
    from composer.store.unpack import write_files

    if entry.exists():
        return
    log.debug("unpacking %s into %s", archive.path, entry)
    staging = hidden_sibling(entry, "partial")
    writing = partial(_os_errors, f"cannot unpack {archive.path} into {entry.parent}", hint)
    try:
        with writing():
            remove_tree(staging)
            write_files(archive, staging / FILES, writing)
            (staging / ORIGIN).write_bytes(os.fsencode(archive.path.name))
            for parent, _, _ in os.walk(staging):
                os.chmod(parent, 0o555)
            staging.rename(entry)
    finally:
        with suppress(OSError):
            remove_tree(staging)


@contextmanager
def _os_errors(failure: str, hint: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ComposerError(f"{failure}: {error.strerror}", hint) from error


def hidden_sibling(entry: Path, role: str) -> Path:
    return entry.with_name(f".{entry.name}.{role}")


def used_addresses(plan: Plan) -> set[str]:
    """Return the addresses of the store entries that a plan takes files from."""
    values = (entry.value for entry in plan.entries.values() if f"/{FILES}/" in entry.value)
    return {address for value in values for address in _IN_STORE.findall(value)}


@contextmanager
def store_lock(path: Path, waiting_for: str, *, shared: bool = False) -> Iterator[None]:
    # NFS gives an exclusive lock only on what is open for writing, but the file may be another user's.
    access = os.O_RDONLY if os.path.exists(path) and not os.access(path, os.W_OK) else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, access | os.O_NOFOLLOW, 0o666)
    try:
        lock_descriptor(descriptor, waiting_for, shared=shared)
        yield
    finally:
        os.close(descriptor)


def remove_entry(entry: Path) -> None:
    """Delete an entry. The caller must have the store to itself."""
    if not entry.is_symlink():
        entry.chmod(0o755)  # fails, while the entry is still whole, unless it is this user's to delete
    # Rename first, so that a build never finds a half-deleted entry.
    remove_tree(rename_tree(entry, hidden_sibling(entry, "partial")))


def remove_leftovers(store: Path) -> None:
    """Delete partial entries, except those of running builds. The caller must hold the store's lock."""
    leftovers = filter(_LEFTOVER.fullmatch, _list_names(store / PACKAGES))
    for address in {name.split(".")[1] for name in leftovers}:
        entry = store / PACKAGES / address
        with suppress(OSError), file_lock(hidden_sibling(entry, "lock"), None):
            remove_tree(hidden_sibling(entry, "partial"))
    for name in _list_names(store / PREFIXES):
        if name.endswith(".composer-partial"):
            with suppress(OSError), file_lock(store / PREFIXES / name, None):
                pass


def _list_names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
