"""The plan: an immutable description of a prefix and every entry in it."""

import binascii
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from composer.enums import StrEnum
from composer.findings import Finding
from composer.fs.sysroot import follow_listed_links

OVERRIDE = "(override)"
"""The package name recorded for a file that comes from the profile's [overrides]."""


class LinkMode(StrEnum):
    """How a prefix holds its sources' files."""

    SYMLINK = "symlink"
    HARDLINK = "hardlink"
    COPY = "copy"


class EntryKind(StrEnum):
    FILE = "file"
    """A source file, placed according to the mode."""
    COPY = "copy"
    """A source file that is always copied."""
    LINK = "link"
    """A relative link inside the prefix."""
    TEXT = "text"
    """A generated file."""
    DATA = "data"
    """A generated binary file."""


_SOURCED_KINDS = (EntryKind.FILE, EntryKind.COPY)


class Entry(NamedTuple):
    kind: EntryKind
    value: str
    """The source file's real path, the link's target, the text, or the data in base64."""
    component: str = ""
    package: str = ""
    executable: bool = False
    size: int = 0
    modified: int = 0
    """The source file's mtime in nanoseconds. Like `size` and `digest`, it is recorded at planning time."""
    digest: str = ""
    wraps: str = ""
    """For a wrapper, the path in the prefix of the program that it runs."""
    optional: bool = False
    """For a library, whether it is a plugin that may fail to load."""
    opens: str = ""
    """For a library, the space-separated names of the libraries that it opens with dlopen."""
    loader: str = ""
    """For a wrapper, the dynamic loader that it runs because the program's own is missing."""
    rewrite_from: str = ""
    """For a copy of one of conda's binaries, the installation path in it, which `rewrite_to` replaces."""
    rewrite_to: str = ""

    @property
    def is_sourced(self) -> bool:
        return self.kind in _SOURCED_KINDS

    @property
    def content(self) -> bytes:
        """Return the bytes of a generated file."""
        return binascii.a2b_base64(self.value) if self.kind == EntryKind.DATA else os.fsencode(self.value)

    def with_current_stat(self, digest: str = "") -> "Entry":
        """Return a copy with the source file's current size and mtime, and `digest` if given."""
        if not self.is_sourced:
            return self
        status = os.stat(self.value)
        return self._replace(size=status.st_size, modified=status.st_mtime_ns, digest=digest or self.digest)


class EnvChange(NamedTuple):
    """The change that activation makes to one variable: set it to `value`, or else extend it as a list."""

    name: str
    value: str | None = None
    prepend: tuple[str, ...] = ()
    append: tuple[str, ...] = ()
    separator: str = ":"


@dataclass(frozen=True)
class Component:
    name: str
    version: str | None
    cuda: int | None
    source: str
    source_path: str
    packages: list[str]
    package_versions: dict[str, str]
    outputs: list[str]


class Dependency(NamedTuple):
    output: str
    """The dependent component's output."""
    component: str
    needed_output: str


class Alternative(NamedTuple):
    version: str
    source: str
    reason: str


class Explanation(NamedTuple):
    requested_as: str | None
    """The name (the component's or its group's) under which the profile requests it, if it does."""
    chain: list[str]
    needs: list[Dependency]
    rivals: list[Alternative]


@dataclass(frozen=True)
class ChosenSet:
    name: str
    components: tuple[Component, ...]
    explanations: Mapping[str, Explanation]


@dataclass(frozen=True)
class Plan(ChosenSet):
    profile: str
    prefix: Path
    mode: LinkMode
    cuda: str | None
    architectures: tuple[str, ...]
    host_compiler: str | None
    environment: tuple[EnvChange, ...]
    entries: Mapping[str, Entry]
    findings: tuple[Finding, ...] = field(default=(), compare=False)
    is_exported: bool = False
    """Whether `export --format prefix` made it. It is then like a root's, but belongs to no root."""

    @cached_property
    def is_for_root(self) -> bool:
        """Return True if `chroot` or `export` made it. Format 1 marks that by naming no path of the host."""
        return any(not component.source_path for component in self.components)

    @property
    def library_path(self) -> list[str]:
        """Return the directories that the prefix puts on LD_LIBRARY_PATH."""
        changes = (change for change in self.environment if change.name == "LD_LIBRARY_PATH")
        lists = ((*(change.value or "").split(":"), *change.prepend, *change.append) for change in changes)
        return [directory for directories in lists for directory in directories if directory]

    def real_path(self, path: str) -> str | None:
        """Return the source file behind an entry, following the prefix's own links and wrappers."""

        def read_link(step: str) -> str:
            entry = self.entries.get(step)
            if entry and entry.wraps:
                return f"/{entry.wraps}"
            return entry.value if entry and entry.kind == EntryKind.LINK else ""

        entry = self.entries.get(follow_listed_links(path, read_link) or "")
        return entry.value if entry and entry.is_sourced else None
