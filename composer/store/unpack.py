"""An archive's files in a directory: writing them, read-only, and checking that they are still there."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from composer.fs.cache import file_digest
from composer.fs.files import link_or_copy
from composer.sources.archives.source import follow_member_links, member_directories
from composer.sources.archives.streams import Member


class WriteError(Exception):
    """An OSError of the destination, which must not be taken for one of the archive."""

    def __init__(self, error: OSError) -> None:
        self.error = error


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(error) from error


class FileWriter:
    """Fills the new directory `top` as an archive is read. A failure raises WriteError."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._written: set[str] = set()

    def write(self, path: str, blocks: Iterator[bytes]) -> None:
        """Write one file. Its path was validated, and no symlink exists yet to write through."""
        with _writing():
            os.makedirs(os.path.dirname(f"{self._top}/{path}"), exist_ok=True)
            file = open(f"{self._top}/{path}", "xb")  # noqa: SIM115
        try:
            for block in blocks:
                with _writing():
                    file.write(block)
        finally:
            with _writing():
                file.close()
        self._written.add(path)

    def finish(self, members: Mapping[str, Member]) -> None:
        """Add the links, and make everything read-only."""
        top, directories = self._top, member_directories(members)
        originals = {(members[path].digest, members[path].executable): path for path in self._written}
        with _writing():
            for directory in sorted(directories):
                os.makedirs(top / directory, exist_ok=True)
            for path, member in members.items():
                if member.digest:
                    if path not in self._written:  # a hard link in the archive
                        link_or_copy(top / originals[member.digest, member.executable], top / path)
                    os.chmod(f"{top}/{path}", 0o555 if member.executable else 0o444)
            for path, target in _links(members, directories):
                os.symlink(target, top / path)
            for directory in directories:
                os.chmod(top / directory, 0o555)


def _links(members: Mapping[str, Member], directories: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each link with its final target, so that no link in the store leads out of its own package."""
    for path in (path for path, member in members.items() if not member.digest):
        target = follow_member_links(path, members.get)
        if target in members or target in directories:
            yield path, posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}"))


def is_intact(top: Path, members: Mapping[str, Member]) -> bool:
    """Return True if `top` has every link and file. A file is read only if it was modified since."""

    def is_unchanged(file: Member) -> bool:
        status = os.lstat(path := f"{top}/{file.path}")
        is_untouched = status.st_mtime_ns <= finished
        return status.st_size == file.size and (is_untouched or file_digest(path) == file.digest)

    links = _links(members, member_directories(members))
    try:
        finished = os.stat(top).st_ctime_ns
        files = (member for member in members.values() if member.digest)
        return all(map(is_unchanged, files)) and all(os.path.islink(f"{top}/{path}") for path, _ in links)
    except OSError:
        return False
