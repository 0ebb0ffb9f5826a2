"""Writing of an archive's files, read-only, into a directory."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path

from composer.fs.files import link_or_copy
from composer.sources.archives.archive import Archive
from composer.sources.archives.source import follow_member_links, member_directories


def write_files(archive: Archive, top: Path, writing: Callable[[], AbstractContextManager[None]]) -> None:
    """Unpack `archive` as the new directory `top`. `writing` reports the OSError of a write."""
    members, directories = archive.members, member_directories(archive.members)
    written: dict[tuple[str, bool], Path] = {}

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

    for directory in sorted(directories):
        (top / directory).mkdir(parents=True)
    archive.extract(sink)
    present = directories | set(members)
    for path, member in members.items():
        if member.digest:
            if not (top / path).exists():  # a hard link in the archive
                link_or_copy(written[member.digest, member.executable], top / path)
            os.chmod(top / path, 0o555 if member.executable else 0o444)
        elif (target := follow_member_links(path, members.get)) in present:
            # Point at the final target, so that no link in the store leads out of its own package.
            os.symlink(posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}")), top / path)
