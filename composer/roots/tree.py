"""The mutable tree in which a root's entries are collected."""

import hashlib
import os
import posixpath
import stat
from collections.abc import Mapping
from pathlib import Path

from composer.errors import ComposerError
from composer.plan.entries import relative_link
from composer.roots import model
from composer.roots.model import Owner, RootEntry
from composer.sources.root import MAX_LINKS
from composer.spec.root_facts import root_facts


class RootTree:
    def __init__(self) -> None:
        self.entries: dict[str, RootEntry] = {}

    def add(self, path: str, entry: RootEntry) -> None:
        """Add an entry, replacing any existing one. No parent may be a link or a file."""
        self._add_parents(path)
        self.entries[path] = entry

    def add_if_absent(self, path: str, entry: RootEntry) -> None:
        """Add an entry if the path is free. A file also replaces a link, such as /bin/x -> /usr/bin/x."""
        old = self.entries.get(path)
        if old is None or (old.kind == "link" and entry.kind == "file"):
            self.add(path, entry)

    def add_link(self, path: str, target: str, owner: Owner = model.SKELETON) -> None:
        if path != target:
            self.add_if_absent(path, model.link_entry(relative_link(target, path), owner))

    def resolve(self, path: str) -> str | None:
        """Follow links as a process in the root would. Return the final path ("" for /), or None."""
        current, pending, links = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                current = posixpath.dirname(current) if name == ".." else current
                continue
            step = posixpath.join(current, name)
            entry = self.entries.get(step)
            if entry is None or links > MAX_LINKS:
                return None
            if entry.kind == "link":
                links += 1
                pending += entry.target.split("/")[::-1]
            else:
                current = step
        return current

    def content(self, path: str) -> bytes:
        entry = self.entries.get(self.resolve(path) or "")
        if entry is None:
            return b""
        return Path(entry.source).read_bytes() if entry.kind == "file" else entry.content

    def drop_dangling_links(self) -> None:
        """Remove dangling links: packages link to files of merely suggested packages, /proc and /run."""
        links = [path for path, entry in self.entries.items() if entry.kind == "link"]
        for path in [path for path in links if self.resolve(path) is None]:
            del self.entries[path]

    def _add_parents(self, path: str) -> None:
        parent = posixpath.dirname(path)
        if parent and parent not in self.entries:
            self.add(parent, model.directory_entry())
        elif parent and self.entries[parent].kind != "directory":
            message = f"/{path} cannot be in the root, where /{parent} is a {self.entries[parent].kind}"
            raise ComposerError(
                message, "choose another [chroot] prefix, or leave out the package that has it"
            )


def entries_fingerprint(entries: Mapping[str, RootEntry]) -> str:
    """Return a digest that changes whenever an entry or its source file does."""
    digest = hashlib.sha256()
    for path, entry in entries.items():
        status = os.stat(entry.source) if entry.source else None
        stamp = status and (status.st_ino, status.st_mtime_ns)
        digest.update(ascii((path, entry.kind, entry.mode, entry.target, entry.size, stamp)).encode())
        digest.update(entry.content)
    return digest.hexdigest()[:32]


def usr_merged(path: str) -> str:
    """Return `path` as it is under a merged /usr: bin/sh becomes usr/bin/sh."""
    return f"usr/{path}" if path.partition("/")[0] in root_facts().merged else path


def copied_entry(real: str, owner: Owner, *, executable: bool = False) -> RootEntry:
    status = os.stat(real)
    return model.file_entry(
        real, status.st_size, owner, executable=executable or bool(status.st_mode & stat.S_IXUSR)
    )
