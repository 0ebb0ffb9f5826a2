"""The plan of a root file system, the tree it is collected in, and the record that a written root keeps."""

import hashlib
import json
import os
import posixpath
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from composer.dirs import cache_directory
from composer.enums import StrEnum
from composer.errors import ComposerError, InvalidInput, NewerFormat
from composer.findings import Finding
from composer.fs.sysroot import follow_listed_links
from composer.layout import ROOT_RECORD
from composer.plan.entries import relative_link
from composer.prefix.model import Plan
from composer.resolve.problem import Resolution
from composer.spec.facts import root_facts
from composer.spec.fields import PackageFormat
from composer.spec.profile import RootBase

_RECORD_FORMAT = 1


class OwnerKind(StrEnum):
    COMPONENT = "component"
    PACKAGE = "package"
    """A distribution's package."""
    PROGRAM = "program"
    """One of `[chroot] programs`."""
    SKELETON = "skeleton"
    """composer itself."""


class Owner(NamedTuple):
    kind: OwnerKind
    name: str = ""


SKELETON = Owner(OwnerKind.SKELETON)


class RootEntryKind(StrEnum):
    DIRECTORY = "directory"
    FILE = "file"
    LINK = "link"
    DATA = "data"


class RootEntry(NamedTuple):
    kind: RootEntryKind
    mode: int
    """0o644 or 0o755; 0o777 for a link, 0o1777 for /tmp. Never the source's mode, never set-user-ID."""
    owner: Owner = SKELETON
    """The owner, which is SKELETON for every directory."""
    source: str = ""
    """A file's real path on the host. It does not affect the root's identity.

    Data has one if it is that file with another path in it, so that its ELF headers can be read there.
    """
    target: str = ""
    """A link's target, which is relative and resolves inside the root."""
    content: bytes = b""
    """A generated file's content."""
    size: int = 0


@dataclass(frozen=True)
class BasePackage:
    """A distribution package that has files in the root."""

    name: str
    version: str
    format: PackageFormat
    architecture: str = ""
    licence: str = ""
    """The licence in the package database. dpkg records none: see /usr/share/doc/NAME/copyright."""


@dataclass(frozen=True)
class RootPlan:
    base: RootBase
    entries: Mapping[str, RootEntry]
    """The entries, sorted by path (no leading slash). Every parent directory precedes its contents."""
    prefix: Plan
    """The prefix as its manifest records it, without host paths or times. Read files through `entries`."""
    environment: Mapping[str, str]
    """The complete environment, including PATH, for a process in the root with the prefix activated."""
    packages: tuple[BasePackage, ...]
    distribution: Mapping[str, str]
    """The os-release fields of the system that `packages` come from: ID, VERSION_ID and so on."""
    resolution: Resolution = field(compare=False, repr=False)
    """The resolution that the prefix was planned from. It contains host paths."""
    findings: tuple[Finding, ...] = field(default=(), compare=False)


def sizes_by_owner(entries: Mapping[str, RootEntry]) -> dict[Owner, int]:
    """Return the total size of each owner's entries, largest first."""
    totals: dict[Owner, int] = {}
    for entry in entries.values():
        totals[entry.owner] = totals.get(entry.owner, 0) + entry.size
    return dict(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


def directory_entry(mode: int = 0o755) -> RootEntry:
    return RootEntry(RootEntryKind.DIRECTORY, mode)


def link_entry(target: str, owner: Owner = SKELETON) -> RootEntry:
    return RootEntry(RootEntryKind.LINK, 0o777, owner, target=target)


def data_entry(content: bytes, owner: Owner = SKELETON, *, executable: bool = False) -> RootEntry:
    mode = 0o755 if executable else 0o644
    return RootEntry(RootEntryKind.DATA, mode, owner, content=content, size=len(content))


def file_entry(source: str, size: int, owner: Owner, *, executable: bool = False) -> RootEntry:
    return RootEntry(RootEntryKind.FILE, 0o755 if executable else 0o644, owner, source=source, size=size)


def copied_entry(real: str, owner: Owner, *, executable: bool = False) -> RootEntry:
    """Return the entry for a copy of a host file, which is also executable if that file is."""
    status = os.stat(real)
    executable = executable or bool(status.st_mode & stat.S_IXUSR)
    return file_entry(real, status.st_size, owner, executable=executable)


class RootTree:
    def __init__(self) -> None:
        self.entries: dict[str, RootEntry] = {}

    def add(self, path: str, entry: RootEntry) -> None:
        """Add an entry, replacing any existing one. No parent may be a link or a file."""
        parent = posixpath.dirname(path)
        if parent and parent not in self.entries:
            self.add(parent, directory_entry())
        elif parent and self.entries[parent].kind != RootEntryKind.DIRECTORY:
            message = f"/{path} cannot be in the root, where /{parent} is a {self.entries[parent].kind}"
            raise ComposerError(message, "choose another [chroot] prefix, or leave out its package")
        self.entries[path] = entry

    def add_if_absent(self, path: str, entry: RootEntry) -> None:
        """Add an entry if the path is free. A file also replaces a link, such as /bin/x -> /usr/bin/x."""
        old = self.entries.get(path)
        if old is None or (old.kind == RootEntryKind.LINK and entry.kind == RootEntryKind.FILE):
            self.add(path, entry)

    def add_link(self, path: str, target: str, owner: Owner = SKELETON) -> None:
        if path != target:
            self.add_if_absent(path, link_entry(relative_link(target, path), owner))

    def resolve(self, path: str) -> str | None:
        """Follow links as a process in the root would. Return the final path ("" for /), or None."""
        return resolve_entry(self.entries, path)

    def locate(self, path: str) -> str:
        """Return `path` with the links among its parents followed. Nothing in it need exist."""
        parent, name = posixpath.split(path)
        if parent in self.entries and self.entries[parent].kind == RootEntryKind.DIRECTORY:
            return path
        real = follow_listed_links(parent, lambda step: self.entries.get(step, directory_entry()).target)
        return path if real is None else posixpath.join(real, name)

    def content(self, path: str) -> bytes:
        if not (entry := self.entries.get(self.resolve(path) or "")):
            return b""
        return Path(entry.source).read_bytes() if entry.kind == RootEntryKind.FILE else entry.content

    def drop_dangling_links(self) -> None:
        """Remove dangling links: packages link to files of merely suggested packages, /proc and /run."""
        links = [path for path, entry in self.entries.items() if entry.kind == RootEntryKind.LINK]
        for path in [path for path in links if self.resolve(path) is None]:
            del self.entries[path]


def entries_fingerprint(entries: Mapping[str, RootEntry]) -> str:
    """Return a digest that changes whenever an entry or its source file does."""
    digest = hashlib.sha256()
    for path, entry in entries.items():
        status = os.stat(entry.source) if entry.source else None
        stamp = status and (status.st_ino, status.st_mtime_ns)
        digest.update(ascii((path, entry.kind, entry.mode, entry.target, entry.size, stamp)).encode())
        digest.update(entry.content)
    return digest.hexdigest()[:32]


def resolve_entry(entries: Mapping[str, RootEntry], path: str) -> str | None:
    return follow_listed_links(path, lambda step: entries[step].target if step in entries else None)


def usr_merged(path: str) -> str:
    """Return `path` as it is under a merged /usr: bin/sh becomes usr/bin/sh."""
    return f"usr/{path}" if path.partition("/")[0] in root_facts().merged else path


def roots_directory() -> Path:
    """Return the directory in which sandbox roots are cached."""
    return cache_directory() / "roots"


class RootRecord(NamedTuple):
    prefix: str
    environment: dict[str, str]
    files: list[str]
    """Every file and link outside the prefix. The prefix's manifest lists the rest."""


def dump_root_record(prefix: str, environment: Mapping[str, str], files: Iterable[str]) -> bytes:
    record = RootRecord(prefix, dict(environment), sorted({*files, ROOT_RECORD}))
    return json.dumps({"format": _RECORD_FORMAT, **record._asdict()}, indent=1).encode() + b"\n"


def load_root_record(root: Path) -> RootRecord:
    try:
        document = json.loads((root / ROOT_RECORD).read_bytes())
        if document["format"] > _RECORD_FORMAT:
            raise NewerFormat(f"{root} was made by a newer composer")
        environment = {name: str(value) for name, value in document["environment"].items()}
        return RootRecord(str(document["prefix"]), environment, list(map(str, document["files"])))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        hint = f"move anything of your own out of {root}, delete it, and make it again"
        raise InvalidInput(f"{root / ROOT_RECORD} is damaged ({error})", hint) from error
