"""Atomic unpacking of one archive into a directory."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from composer.errors import ComposerError
from composer.fs.atomic import remove_tree
from composer.fs.files import link_or_copy
from composer.sources.archives.archive import Archive
from composer.sources.archives.source import follow_member_links, member_directories
from composer.sources.archives.streams import Member
from composer.store.layout import FILES, ORIGIN, hidden_sibling


def unpack(archive: Archive, entry: Path, hint: str) -> None:
    """Unpack `archive` as `entry`. The caller must ensure that no other process is creating it."""
    staging = hidden_sibling(entry, "partial")
    try:
        with _reporting_disk_errors(archive, staging, hint):
            remove_tree(staging)
        _extract_to_staging(archive, staging, hint)
        with _reporting_disk_errors(archive, staging, hint):
            staging.rename(entry)
    finally:
        with suppress(OSError):
            remove_tree(staging)


@contextmanager
def _reporting_disk_errors(archive: Archive, staging: Path, hint: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot unpack {archive.path} into {staging.parent}: {error.strerror}"
        raise ComposerError(message, hint) from error


def _extract_to_staging(archive: Archive, staging: Path, hint: str) -> None:
    members, top = archive.members, staging / FILES
    written: dict[tuple[str, bool], Path] = {}
    writing = partial(_reporting_disk_errors, archive, staging, hint)

    def sink(path: str, blocks: Iterator[bytes]) -> None:
        # Write only the files of the validated listing. No symlink exists yet to write through.
        member = members.get(path)
        if member is None or member.target:
            raise ValueError("it changed while it was being read")
        # Wrap each write separately, so that disk errors and archive errors are not confused.
        for block in chain([b""], blocks):
            with writing(), open(top / path, "ab") as file:
                file.write(block)
        written[member.digest, member.executable] = top / path

    with writing():
        for directory in sorted(member_directories(members)):
            (top / directory).mkdir(parents=True)
        archive.extract(sink)
        _finalise(top, members, written)
        (staging / ORIGIN).write_bytes(os.fsencode(archive.path.name))
        for parent, _, _ in os.walk(staging):
            os.chmod(parent, 0o555)


def _finalise(top: Path, members: Mapping[str, Member], written: Mapping[tuple[str, bool], Path]) -> None:
    present = member_directories(members) | set(members)
    for path, member in members.items():
        if member.digest:
            if not (top / path).exists():
                link_or_copy(
                    written[member.digest, member.executable], top / path
                )  # a hard link in the archive
            os.chmod(top / path, 0o555 if member.executable else 0o444)
        elif (target := follow_member_links(path, members.get)) in present:
            # Point at the final target, so that no link in the store leads out of its own package.
            os.symlink(posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}")), top / path)
