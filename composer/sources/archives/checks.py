"""Single-pass validation that an archive's members are safe to write."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from composer.sources.archives.model import Member, RawMember
from composer.sources.archives.streams import BLOCK_SIZE, bomb_error

_MAX_MEMBERS = 500_000
_MAX_NAME_LENGTH, _MAX_PATH_LENGTH = 255, 2048

Sink = Callable[[str, Iterator[bytes]], None]
"""A function that takes a file's validated path and consumes all of its content."""


def validate_members(items: Iterable[RawMember], limit: int, sink: Sink) -> list[Member]:
    """Pass each file to `sink` and return the members, sorted. Raise ValueError at the first unsafe one."""
    members: dict[str, Member] = {}
    for count, item in enumerate(items):
        path = _safe_path(item.path)
        limit -= item.size
        if limit < 0:
            raise bomb_error(f"with its member {item.path} it unpacks")
        if count >= _MAX_MEMBERS:
            raise ValueError(f"it has over {_MAX_MEMBERS} members, like a decompression bomb")
        if item.kind == "other":
            continue  # directories are made as needed, and devices never
        if item.kind == "hardlink" and path in members and path == _safe_path(item.target):
            continue  # how GNU tar stores a file that it was given twice
        if not path or path in members:
            raise ValueError(f"it has the member {path} twice" if path else "a member has no name")
        if item.content:
            members[path] = Member(path, _hash_into(item.content, path, sink), item.size, item.executable)
        elif item.kind == "link":
            members[path] = Member(path, target=_safe_link_target(path, item.target))
        elif original := members.get(_safe_path(item.target)):
            members[path] = original._replace(path=path)
        else:
            raise ValueError(f"its member {item.path} is a hard link to {item.target}, which is missing")
    _check_parents(members)
    return sorted(members.values())


def _safe_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise ValueError(f"its member {name} would land outside the store")
    if "\0" in name or len(name) > _MAX_PATH_LENGTH or any(len(part) > _MAX_NAME_LENGTH for part in parts):
        raise ValueError(f"its member {name[:100]!r} has an invalid file name")
    return "/".join(parts)


def _safe_link_target(path: str, target: str) -> str:
    """Validate a link's target. An absolute one is allowed: it is relative to the package's root."""
    if len(target) > _MAX_PATH_LENGTH:
        raise ValueError(f"its member {path} is a link whose target is too long")
    if (
        not target
        or posixpath.normpath(posixpath.join(posixpath.dirname(path), target)).split("/")[0] == ".."
    ):
        raise ValueError(f"its member {path} is a link to {target or 'nothing'}, outside the store")
    return target


def _hash_into(content: IO[bytes], path: str, sink: Sink) -> str:
    digest = hashlib.sha256()

    def blocks() -> Iterator[bytes]:
        while block := content.read(BLOCK_SIZE):
            digest.update(block)
            yield block

    sink(path, blocks())
    return f"sha256:{digest.hexdigest()}"


def _check_parents(members: dict[str, Member]) -> None:
    for path in members:
        parent = path
        while parent := posixpath.dirname(parent):
            if parent in members:
                raise ValueError(
                    f"its member {path} would be written through {parent}, which is not a directory"
                )
