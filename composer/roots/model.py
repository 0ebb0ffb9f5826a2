"""The plan of a root: every entry of a self-contained file system, as a value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from composer.findings import Finding
from composer.plan.model import Component, Plan
from composer.resolve.resolution import Resolution


class Owner(NamedTuple):
    kind: Literal["component", "package", "program", "skeleton"]
    """`package`: a distribution package. `program`: one of `[chroot] programs`. `skeleton`: composer."""
    name: str = ""


SKELETON = Owner("skeleton")


class RootEntry(NamedTuple):
    kind: Literal["directory", "file", "link", "data"]
    mode: int
    """0o644 or 0o755; 0o777 for a link, 0o1777 for /tmp. Never the source's mode, never set-user-ID."""
    owner: Owner = SKELETON
    """The owner, which is SKELETON for every directory."""
    source: str = ""
    """A file's real path on the host. It does not affect the root's identity."""
    target: str = ""
    """A link's target, which is relative and resolves inside the root."""
    content: bytes = b""
    """The content of a generated file (kind `data`)."""
    size: int = 0
    """The size in bytes, for kinds `file` and `data`."""


@dataclass(frozen=True)
class BasePackage:
    """A distribution package that has files in the root."""

    name: str
    version: str
    format: str
    """`deb`, `rpm` or `pacman`."""
    architecture: str = ""
    licence: str = ""
    """The licence in the package database. dpkg records none: see /usr/share/doc/NAME/copyright."""


@dataclass(frozen=True)
class RootPlan:
    base: str
    """`build` or `minimal`."""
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

    @property
    def components(self) -> tuple[Component, ...]:
        return self.prefix.components

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries.values())

    def sizes(self) -> dict[Owner, int]:
        return sizes_by_owner(self.entries)


def sizes_by_owner(entries: Mapping[str, RootEntry]) -> dict[Owner, int]:
    """Return the total size of each owner's entries, largest first."""
    totals: dict[Owner, int] = {}
    for entry in entries.values():
        totals[entry.owner] = totals.get(entry.owner, 0) + entry.size
    return dict(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


def directory_entry(mode: int = 0o755) -> RootEntry:
    return RootEntry("directory", mode)


def link_entry(target: str, owner: Owner = SKELETON) -> RootEntry:
    return RootEntry("link", 0o777, owner, target=target)


def data_entry(content: bytes, owner: Owner = SKELETON, *, executable: bool = False) -> RootEntry:
    return RootEntry("data", 0o755 if executable else 0o644, owner, content=content, size=len(content))


def file_entry(source: str, size: int, owner: Owner, *, executable: bool = False) -> RootEntry:
    return RootEntry("file", 0o755 if executable else 0o644, owner, source=source, size=size)
