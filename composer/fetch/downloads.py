"""The downloads that all projects share. A file gets its name there only when it is whole."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from composer import machine, progress
from composer.dirs import cache_directory, require_home
from composer.errors import DISK_FULL_ERRORS, ComposerError
from composer.fetch.client import Client, Offer
from composer.fetch.conda import SUFFIXES, conda_client
from composer.fetch.pypi import wheel_client
from composer.fs.atomic import remove_tree, temp_sibling
from composer.fs.files import link_or_copy
from composer.fs.locking import file_lock
from composer.sources.wheels import normalise_name
from composer.spec.fields import PackageFormat
from composer.store.prefixes import Removed


class Downloads:
    """The shared files, and the clients that add to them. Each client is looked for on first use."""

    def __init__(self, top: Path, scratch: Path) -> None:
        self._files, self._indexes, self._scratch = top / machine.host().name, top / "indexes", scratch

    def client(self, package_format: PackageFormat) -> Client:
        return self._wheel_client if package_format == PackageFormat.WHEEL else self._conda_client

    @cached_property
    def _wheel_client(self) -> Client:
        return wheel_client(self._scratch)

    @cached_property
    def _conda_client(self) -> Client:
        return conda_client(self._scratch, self._indexes)

    def file_of(self, offer: Offer) -> Path | None:
        """Return an earlier download. Another user's, in a shared cache, is not trusted."""
        file = find_file(offer, self._files)
        return file if file and file.stat().st_uid == os.geteuid() else None

    def download(self, offers: Sequence[Offer]) -> None:
        """Download the offers of one `find`, but for those that are here already."""
        if not (offers := [offer for offer in offers if not self.file_of(offer)]):
            return
        title = f"downloading {offers[0] if len(offers) == 1 else f'{len(offers)} packages'}"
        total = sum(offer.size or 0 for offer in offers)
        with progress.task(title, total) as report:
            before = self._bytes_in_scratch()
            files = self.client(offers[0].format).download(
                offers, lambda: report(max(0, self._bytes_in_scratch() - before))
            )
        for file in files:
            place_file(file, self._files)
            if file.is_relative_to(self._scratch):
                file.unlink()

    def _bytes_in_scratch(self) -> int:
        total = 0
        for parent, directories, names in os.walk(self._scratch):
            if "info" in directories or "conda-meta" in directories:
                directories.clear()  # an unpacked package, or an environment
            for name in (name for name in names if any(suffix in name for suffix in (".whl", *SUFFIXES))):
                with suppress(OSError):
                    total += os.stat(f"{parent}/{name}").st_size
        return total


@contextmanager
def open_downloads() -> Iterator[Downloads]:
    """Lock the downloads against other fetches, and remove what an interrupted one left."""
    top = require_home(cache_directory(), "COMPOSER_CACHE") / "downloads"
    with ExitStack() as stack:
        try:
            top.mkdir(parents=True, exist_ok=True)
            stack.enter_context(file_lock(top / "lock", "another composer fetch"))
            _remove_scratch(top / "partial")
            (top / "partial").mkdir(exist_ok=True)
            # A directory of its own, because the client of a fetch that was killed may still be writing.
            scratch = Path(tempfile.mkdtemp(dir=top / "partial"))
        except OSError as error:
            hint = "make room there, or set COMPOSER_CACHE to a directory that you can write to"
            raise ComposerError(f"cannot download into {top}: {error.strerror}", hint) from error
        stack.callback(_remove_scratch, top / "partial")
        try:
            yield Downloads(top, scratch)
        except OSError as error:
            if error.errno not in DISK_FULL_ERRORS:
                raise
            where = error.filename2 or error.filename or top
            raise ComposerError(f"the disk is full: cannot write {where}", "free some space") from error


def free_downloads(doomed_links: Mapping[tuple[int, int], int], *, dry_run: bool) -> list[Removed]:
    """Delete the downloads that no project has a hard link to, but for `doomed_links`. A fetch keeps all."""
    top, removed = cache_directory() / "downloads", []
    with suppress(OSError), nullcontext() if dry_run else file_lock(top / "lock", None):
        for file in sorted((top / machine.host().name).iterdir()):
            status = file.lstat()
            links = status.st_nlink - doomed_links.get((status.st_dev, status.st_ino), 0)
            if links == 1 and status.st_uid == os.geteuid() and file.name.endswith((".whl", *SUFFIXES)):
                if not dry_run:
                    file.unlink()
                removed.append(Removed(str(file), status.st_size))
    return removed


def _remove_scratch(directory: Path) -> None:
    with suppress(OSError):
        remove_tree(directory)


def find_file(offer: Offer, directory: Path) -> Path | None:
    if offer.format == PackageFormat.CONDA:
        files = (directory / f"{offer.name}-{offer.version}-{offer.build}{suffix}" for suffix in SUFFIXES)
    else:
        wheels = sorted(directory.glob(f"*-{offer.version}-*.whl"))
        files = (
            file for file in wheels if normalise_name(file.name.split("-")[0]) == normalise_name(offer.name)
        )
    return next(filter(Path.is_file, files), None)


def place_file(file: Path, directory: Path) -> Path:
    """Link or copy a file into a directory, where it appears whole or not at all."""
    target = directory / file.name
    staged = temp_sibling(target, "partial")
    staged.unlink(missing_ok=True)
    try:
        link_or_copy(file, staged)
        return staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
