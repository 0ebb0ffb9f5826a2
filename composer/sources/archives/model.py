"""The types that all archive formats share: metadata and members."""

from collections.abc import Callable, Iterator
from typing import IO, NamedTuple


class ArchiveMetadata(NamedTuple):
    format: str
    name: str
    version: str
    architecture: str = ""
    depends: tuple[str, ...] = ()
    """Dependencies in the format's syntax. Each starts with a package name or a provided name."""
    provides: tuple[str, ...] = ()


class RawMember(NamedTuple):
    """A member as read from the archive, not yet validated."""

    path: str
    kind: str
    """`file`, `link`, `hardlink` or `other`."""
    size: int = 0
    executable: bool = False
    target: str = ""
    content: IO[bytes] | None = None
    """A file's content, valid until the next member is read."""


class Member(NamedTuple):
    """A validated member: a file with its digest, or a link with its target."""

    path: str
    digest: str = ""
    size: int = 0
    executable: bool = False
    target: str = ""


class ArchiveFormat(NamedTuple):
    suffixes: tuple[str, ...]
    read_metadata: Callable[[IO[bytes], str], ArchiveMetadata | None]
    """A function of the open file and its name that returns the metadata, or None for a non-package."""
    read_members: Callable[[IO[bytes], str], Iterator[RawMember]]
