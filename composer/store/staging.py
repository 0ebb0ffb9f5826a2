"""Archives that are unpacked, but are not entries yet.

Which archives a build chooses depends on their listings, and to list one is to decompress all of it.
So the files are written in that same pass, and the ones that are not chosen are deleted afterwards.
"""

import errno
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from composer import log
from composer.fs.atomic import remove_tree
from composer.sources.archives.archive import UNPACKING, Archive, Report
from composer.store.entries import FILES, ORIGIN
from composer.store.unpack import FileWriter, WriteError, is_intact


class Staging:
    """A directory that belongs to this process. Threads may `stage` different archives at once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._staged: dict[str, Path] = {}
        usage = shutil.disk_usage(directory)
        # Files that may never be used must not fill the disk. Some file systems report no size at all.
        self._room = usage.free // 2 if usage.total else float("inf")

    def has(self, archive: Archive) -> bool:
        return archive.address in self._staged

    def stage_if_worthwhile(self, archive: Archive, report: Report) -> None:
        (self.stage if archive.is_worth_staging else Archive.ensure_listed)(archive, report)

    def stage(self, archive: Archive, report: Report) -> None:
        """List an archive, and keep its files too unless they cannot be written."""
        if self._room <= 0:
            archive.ensure_listed(report)
            return
        place = self._new_place()
        writer, is_complete = FileWriter(place / FILES), True

        def sink(path: str, blocks: Iterator[bytes]) -> None:
            nonlocal is_complete
            try:
                if is_complete:
                    writer.write(path, self._within_room(blocks))
            except WriteError as failure:
                log.debug("only listing %s: %s", archive.path, failure.error.strerror)
                is_complete = False
                _remove(place)
            deque(blocks, maxlen=0)

        try:
            archive.read(sink, report)
            if is_complete:
                with suppress(WriteError):
                    writer.finish(archive.members)
                    if self._staged.setdefault(archive.address, place) is place:
                        return
        except BaseException:
            _remove(place)
            raise
        _remove(place)

    def take(self, archive: Archive) -> Path:
        """Return a complete entry for the caller to move. The archive is read now unless it was staged."""
        staged = self._staged.pop(archive.address, None)
        try:
            place = staged if staged and is_intact(staged / FILES, archive.members) else self._unpack(archive)
            (place / ORIGIN).write_bytes(os.fsencode(archive.path.name))
        except OSError:
            if not self._staged:
                raise
            while self._staged:  # they may be what filled the disk
                _remove(self._staged.popitem()[1])
            return self.take(archive)
        return place

    def _unpack(self, archive: Archive) -> Path:
        place = self._new_place()
        writer = FileWriter(place / FILES)
        try:
            with archive.task(UNPACKING) as report:
                archive.read(writer.write, report)
            writer.finish(archive.members)
        except BaseException as failure:
            _remove(place)
            if isinstance(failure, WriteError):
                raise failure.error from None
            raise
        return place

    def _new_place(self) -> Path:
        return self._directory / os.urandom(8).hex()

    def _within_room(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._room -= len(block)
            if self._room < 0:
                raise WriteError(OSError(errno.ENOSPC, "half of the free space is used"))
            yield block


def _remove(place: Path) -> None:
    with suppress(OSError):  # the whole directory is removed later
        remove_tree(place)
