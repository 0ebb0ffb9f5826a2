"""Access to an archive's files: unpacked into the store for a prefix, or temporarily for inspection."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from composer.directories import store_directory
from composer.errors import ComposerError
from composer.plan.model import Plan
from composer.store import registry
from composer.store.layout import FILES, LOCK, PACKAGES, hidden_sibling, store_lock, used_addresses
from composer.store.leftovers import remove_leftovers
from composer.write.turns import file_lock

if TYPE_CHECKING:
    import tempfile

    from composer.sources.archives.archive import Archive


Unpacker = Callable[["Archive"], str]
"""A function that unpacks an archive and returns the directory of its files."""

_FIX_HINT = "make room there, or set COMPOSER_STORE to a directory that you can write to"


class Store:
    """Write access to the store. It blocks `composer gc` from its first use until `open_store` exits."""

    def __init__(self, locks: ExitStack) -> None:
        self._path = store_directory()
        self._locks = locks
        self._is_locked = False

    def unpack_to_store(self, archive: Archive) -> str:
        """Unpack the archive unless the store has it already, and return the directory of its files."""
        entry = self._path / PACKAGES / archive.address
        self._acquire_lock()
        if not os.path.exists(entry):
            from composer.store.unpack import unpack

            with (
                self._os_errors(),
                file_lock(hidden_sibling(entry, "lock"), f"another build to unpack {archive.path.name}"),
            ):
                if not entry.exists():
                    unpack(archive, entry, _FIX_HINT)
        return str(entry / FILES)

    def register(self, plan: Plan) -> None:
        """Record the archives that a plan uses. Call it before writing the prefix, in case of a crash."""
        if used := used_addresses(plan):
            self._acquire_lock()
            with self._os_errors():
                registry.register_prefix(self._path, plan.prefix, used)

    def _acquire_lock(self) -> None:
        if self._is_locked:
            return
        with self._os_errors():
            (self._path / PACKAGES).mkdir(parents=True, exist_ok=True)
            self._locks.enter_context(store_lock(self._path / LOCK, "composer gc", shared=True))
        self._is_locked = True
        remove_leftovers(self._path)

    @contextmanager
    def _os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ComposerError(f"cannot use the store {self._path}: {error.strerror}", _FIX_HINT) from error


@contextmanager
def open_store() -> Iterator[Store]:
    with ExitStack() as locks:
        yield Store(locks)


def unpack_temporary(archive: Archive) -> str:
    """Return the directory of an archive's files without writing to the store. It may vanish at exit."""
    from composer.store.unpack import unpack

    entry = store_directory() / PACKAGES / archive.address
    if not entry.exists():
        # The path differs from a store entry's, so a plan made from it does not count as using the store.
        entry = Path(_temporary_directory().name, archive.address).resolve()
    if not entry.exists():
        unpack(archive, entry, "make room there, or set TMPDIR to a larger directory")
    return str(entry / FILES)


@cache
def _temporary_directory() -> tempfile.TemporaryDirectory[str]:
    import tempfile

    return tempfile.TemporaryDirectory(prefix="composer-")
