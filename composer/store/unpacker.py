"""Turning archives into entries, in the store or elsewhere, with one reading of each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from composer import log
from composer.errors import ComposerError
from composer.store.entries import FILES, STAGING, entry_lock, partial_path, place_entry

# The methods import these modules late, because they load every decompressor.
if TYPE_CHECKING:
    from composer.sources.archives.archive import Archive
    from composer.store.staging import Staging


class Unpacker(ABC):
    """A function that unpacks an archive and returns the directory of its files.

    `list_archives` and `prepare` do that work in advance and on several cores. They only save time:
    any failure of theirs is met again, and reported, by the call.
    """

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._staging: Staging | None = None
        self._may_stage: bool | None = None
        """Whether to unpack in advance. None until that is first wanted."""

    @abstractmethod
    def _directory(self) -> Path:
        """Return the directory for new entries, ready for use."""

    @abstractmethod
    def _places(self, archive: Archive) -> Iterator[Path]:
        """Yield the paths where the archive's entry may be already."""

    @abstractmethod
    def _os_errors(self, archive: Archive) -> AbstractContextManager[None]:
        """Return a context that explains the OSError of a write."""

    def __call__(self, archive: Archive) -> str:
        with self._os_errors(archive):
            return str((self._sound_entry(archive) or self._add_entry(archive)) / FILES)

    def list_archives(self, archives: Sequence[Archive]) -> None:
        """List the archives, keeping the files of those that must be read for that."""
        from composer.sources.archives.parallel import list_all, without_listing

        unlisted = without_listing(archives)
        if any(archive.is_worth_staging for archive in unlisted) and (staging := self._advance_staging()):
            list_all(unlisted, staging.stage_if_worthwhile)
        else:
            list_all(unlisted)

    def prepare(self, archives: Sequence[Archive]) -> None:
        """Read the chosen archives that are neither staged nor entries, if there are several."""
        from composer.sources.archives.archive import UNPACKING
        from composer.sources.archives.parallel import read_all

        unstaged = (one for one in archives if not (self._staging and self._staging.has(one)))
        with suppress(OSError):
            missing = [archive for archive in unstaged if not self._sound_entry(archive)]
            if len(missing) > 1 and (staging := self._advance_staging()):
                read_all(UNPACKING, missing, staging.stage)

    def discard_staged(self) -> None:
        """Delete the files of the archives that were not chosen."""
        self._staging = self._may_stage = None
        self._cleanup.close()

    def close(self) -> None:
        self.discard_staged()
        self._may_stage = False

    def _sound_entry(self, archive: Archive) -> Path | None:
        from composer.store.unpack import is_intact

        return next(
            (entry for entry in self._places(archive) if is_intact(entry / FILES, archive.members)), None
        )

    def _add_entry(self, archive: Archive) -> Path:
        entry = self._directory() / archive.address
        with entry_lock(entry, f"another build to unpack {archive.path.name}"):
            if self._sound_entry(archive):
                return entry
            log.debug("unpacking %s into %s", archive.path, entry)
            new = self._open_staging().take(archive)
            # A build that could not take the lock may be first, until the very moment of the rename.
            try:
                if not self._sound_entry(archive):
                    place_entry(new, entry)
            except OSError:
                if not self._sound_entry(archive):
                    raise
        return entry

    def _open_staging(self) -> Staging:
        from composer.store.staging import Staging

        if not self._staging:
            directory = self._cleanup.enter_context(partial_path(self._directory()))
            directory.mkdir()
            self._staging = Staging(directory)
        return self._staging

    def _advance_staging(self) -> Staging | None:
        """Return the staging area, unless it is unwritable or another build is unpacking in advance.

        Otherwise a hundred jobs that start together would each write their own copy.
        """
        if self._may_stage is None:
            self._may_stage = False
            with suppress(OSError, ComposerError):
                self._cleanup.enter_context(entry_lock(self._directory() / STAGING, None))
                self._open_staging()
                self._may_stage = True
        return self._staging if self._may_stage else None
