"""The store of unpacked archives: its layout and its locks."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from composer.dirs import require_home, store_directory
from composer.errors import ComposerError
from composer.fs.locking import file_lock, lock_descriptor
from composer.prefix.model import Entry, Plan
from composer.store.entries import ADDRESS as ADDRESS
from composer.store.entries import FILES, list_names, remove_partial_entries
from composer.store.entries import ORIGIN as ORIGIN
from composer.store.entries import remove_entry as remove_entry
from composer.store.registry import PREFIXES, register_prefix
from composer.store.unpacker import Unpacker as Unpacker

if TYPE_CHECKING:
    import tempfile

    from composer.sources.archives.archive import Archive

PACKAGES, LOCK = "packages", "lock"
# Not anchored at the store's path, because a container may mount the store elsewhere.
_IN_STORE = re.compile(rf"/{PACKAGES}/({ADDRESS.pattern})/{FILES}/")
_ELSEWHERE = "set COMPOSER_STORE to a directory that you can write to"


class Store:
    """Write access to the store. It blocks `composer gc` from its first use until `open_store` exits."""

    def __init__(self, locks: ExitStack) -> None:
        self._path = store_directory()
        self._locks = locks
        self._is_locked = False
        self.unpack_to_store = _StoreUnpacker(self._path, self._acquire_lock)

    def holds(self, plan: Plan) -> bool:
        """Return True if the entries that a cached plan uses are there. From now on, gc cannot free them."""
        if used := used_addresses(plan):
            self._acquire_lock()
        return all(os.path.isdir(self._path / PACKAGES / address) for address in used)

    def register(self, plan: Plan) -> None:
        """Record the archives that a plan uses. Call it before writing the prefix, in case of a crash."""
        self.unpack_to_store.discard_staged()  # the prefix may need the room
        if used := used_addresses(plan):
            self._acquire_lock()
            with self._os_errors():
                register_prefix(self._path, plan.prefix, used)

    def _os_errors(self) -> AbstractContextManager[None]:
        return _store_errors(f"cannot use the store {self._path}", self._path)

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
        store = Store(locks)
        try:
            yield store
        finally:
            store.unpack_to_store.close()


class _StoreUnpacker(Unpacker):
    def __init__(self, store: Path, acquire_lock: Callable[[], None]) -> None:
        super().__init__()
        self._store, self._acquire_lock = store, acquire_lock

    def _directory(self) -> Path:
        self._acquire_lock()
        return self._store / PACKAGES

    def _places(self, archive: Archive) -> Iterator[Path]:
        yield self._directory() / archive.address

    def _os_errors(self, archive: Archive) -> AbstractContextManager[None]:
        entry = self._store / PACKAGES / archive.address
        action = f"replace the damaged {entry} from" if os.path.lexists(entry) else "unpack"
        place = "" if os.path.lexists(entry) else f" into {entry.parent}"
        return _store_errors(f"cannot {action} {archive.path}{place}", self._store, entry)


class _TemporaryUnpacker(Unpacker):
    """Uses the store's sound entries, but never writes to it. Its other files vanish at exit."""

    def _directory(self) -> Path:
        # The path differs from a store entry's, so a plan made from it does not count as using the store.
        return Path(_temporary_directory().name).resolve()

    def _places(self, archive: Archive) -> Iterator[Path]:
        yield store_directory() / PACKAGES / archive.address
        yield self._directory() / archive.address

    @contextmanager
    def _os_errors(self, archive: Archive) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot unpack {archive.path} into a temporary directory: {error.strerror}"
            raise ComposerError(message, "make room there, or set TMPDIR to a larger directory") from error


unpack_temporary: Unpacker = _TemporaryUnpacker()


@cache
def _temporary_directory() -> tempfile.TemporaryDirectory[str]:
    import atexit
    import tempfile

    directory = tempfile.TemporaryDirectory(prefix="composer-")
    atexit.register(unpack_temporary.close)
    return directory


@contextmanager
def _store_errors(failure: str, store: Path, entry: Path | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = f"make room there, or {_ELSEWHERE}"
        if isinstance(error, PermissionError) and (command := _chown_command(store, entry)):
            failure, hint = (
                f"{failure}, as another user's files are in the way",
                f"{_ELSEWHERE}, or run: {command}",
            )
        raise ComposerError(f"{failure}: {error.strerror}", hint) from error


def _chown_command(store: Path, entry: Path | None) -> str:
    """Return a command that gives this user what sudo or another user made in the store, or ""."""

    def is_foreign(path: Path) -> bool:
        return os.path.exists(path) and path.lstat().st_uid != os.geteuid()

    needs = {store / name: os.R_OK | os.W_OK | os.X_OK for name in (PACKAGES, PREFIXES)} | {
        store / LOCK: os.R_OK
    }
    paths = [path for path, mode in needs.items() if is_foreign(path) and not os.access(path, mode)]
    if is_foreign(store) and not os.access(store, os.W_OK | os.X_OK):
        paths = [store]
    elif entry and is_foreign(entry):
        paths.append(entry)
    return shlex.join(["sudo", "chown", "-R", str(os.geteuid()), *map(str, paths)]) if paths else ""


def is_in_store(entry: Entry) -> bool:
    return _IN_STORE.search(entry.value) is not None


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


def remove_leftovers(store: Path) -> None:
    """Delete partial entries, except those of running builds. The caller must hold the store's lock."""
    remove_partial_entries(store / PACKAGES)
    for name in list_names(store / PREFIXES):
        if name.endswith(".composer-partial"):
            with suppress(OSError), file_lock(store / PREFIXES / name, None):
                pass
