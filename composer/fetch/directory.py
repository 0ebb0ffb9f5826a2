"""STEM.packages during one fetch: the files that it gains, and those that must be replaced."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from composer import log
from composer.dirs import require_home
from composer.errors import ComposerError
from composer.fetch.client import DAMAGED_INDEX_HINT, Offer
from composer.fetch.downloads import Downloads, find_file, open_downloads, place_file
from composer.fetch.model import FetchedFile
from composer.fs.files import leads_elsewhere, write_file
from composer.sources.archives.archive import Archive, format_of
from composer.sources.archives.parallel import list_all
from composer.sources.model import BadArchive
from composer.sources.wheels import normalise_name
from composer.spec.fields import PackageFormat


class Added(NamedTuple):
    offer: Offer
    is_cached: bool


class PackageDirectory:
    """In a dry run it only lists what it would add."""

    def __init__(self, path: Path, stack: ExitStack, *, dry_run: bool) -> None:
        self.path, self._stack, self._dry_run = path, stack, dry_run
        self.added: dict[Path, Added] = {}
        self._planned: list[FetchedFile] = []

    @cached_property
    def downloads(self) -> Downloads:
        return self._stack.enter_context(open_downloads())

    def report(self) -> list[FetchedFile]:
        added = (_describe(*entry, file.stat().st_size, file.name) for file, entry in self.added.items())
        return sorted((*self._planned, *added), key=lambda file: file.name)

    def add(self, batches: Sequence[Sequence[Offer]]) -> bool:
        """Add the offers that are not here, once all are downloaded. Return False if there was none."""
        new: dict[Offer, Path | None] = {}
        for batch in batches:
            missing = [offer for offer in batch if offer not in new and not find_file(offer, self.path)]
            new |= {offer: self.downloads.file_of(offer) for offer in missing}
            if missing:
                self._check_writable()
            if not self._dry_run:
                self.downloads.download(missing)
        for offer, cached in new.items():
            self._add_file(offer, cached)
        return bool(new)

    def _check_writable(self) -> None:
        require_home(self.path, "XDG_DATA_HOME")
        if leads_elsewhere(self.path):
            message = f"{self.path} is a link to {os.path.realpath(self.path)}, which fetch will not change"
            raise ComposerError(message, shlex.join(["rm", str(self.path)]))

    def _add_file(self, offer: Offer, cached: Path | None) -> None:
        if self._dry_run:
            self._planned.append(
                _describe(offer, bool(cached), cached.stat().st_size if cached else offer.size)
            )
            return
        if not (download := self.downloads.file_of(offer)):
            raise ComposerError(f"the download of {offer} has another name or version", "check the index")
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            write_file(self.path / ".gitignore", b"*\n")
        self.added[place_file(download, self.path)] = Added(offer, bool(cached))

    def remove(self, file: Path) -> None:
        self._check_writable()
        log.debug("removing %s", file)
        file.unlink(missing_ok=True)
        self.added.pop(file, None)

    def replace_damaged(self, lister: Callable[[Sequence[Archive]], None] = list_all) -> bool:
        """Get each damaged file again, and return True if there was one. Raise if it was just downloaded."""
        damaged = list(self._damaged_files(lister))
        for file, offer, error in damaged:
            if self._dry_run:
                self._add_file(offer, None)
                continue
            added, shared = self.added.get(file), self.downloads.file_of(offer)
            if shared and (added or shared.samefile(file)):
                shared.unlink()
            if added:
                self.remove(file)
            if added and not added.is_cached:
                raise ComposerError(error.message, DAMAGED_INDEX_HINT) from error
            cached = self.downloads.file_of(offer)
            self.downloads.download([offer])
            self.remove(file)
            self._add_file(offer, cached)
        return bool(damaged)

    def _damaged_files(
        self, lister: Callable[[Sequence[Archive]], None]
    ) -> Iterator[tuple[Path, Offer, BadArchive]]:
        offers = {
            Archive(file, file_format): offer
            for file in sorted(self.path.glob("[!.]*"))
            if (offer := _offer_named(file)) and (file_format := format_of(file.name))
        }
        lister(list(offers))
        for archive, offer in offers.items():
            try:
                _ = archive.members
            except BadArchive as error:
                if isinstance(error.__cause__, (PermissionError, MemoryError)):
                    raise
                yield archive.path, offer, error


def _offer_named(file: Path) -> Offer | None:
    if match := re.fullmatch(r"(\w[\w.]*)-(\d[\w.+!]*)-.+\.whl", file.name):
        return Offer(PackageFormat.WHEEL, normalise_name(match[1]), match[2])
    if match := re.fullmatch(r"(\w[\w.+-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)", file.name):
        return Offer(PackageFormat.CONDA, match[1], match[2], build=match[3])
    return None


def _describe(offer: Offer, is_cached: bool, size: int | None, name: str | None = None) -> FetchedFile:
    return FetchedFile(offer.name, offer.version, offer.format, size, name, is_cached)
