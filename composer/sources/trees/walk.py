"""Directory traversal that follows links to directories."""

import os
from collections.abc import Iterator, Mapping

from composer import inputs
from composer.sources.model import ListedFile
from composer.sources.root import Sysroot

MAX_DEPTH = 32


def subdirectories(root: Sysroot, relative: str = "") -> list[str]:
    names = (item.name for item in _list_dir(root.resolve(relative)) if item.is_symlink() or item.is_dir())
    return [name for name in names if is_directory(root, f"{relative}/{name}")]


def is_directory(root: Sysroot, relative: str) -> bool:
    return os.path.isdir(root.resolve(relative) or "")


def walk(root: Sysroot, depths: Mapping[str, int]) -> Iterator[ListedFile]:
    """Yield the files under each path, down to its depth. A directory named twice is walked once."""
    starts: set[str] = set()
    followed: set[str] = set()
    for relative, depth in depths.items():
        real = root.resolve(relative)
        if real is not None and real not in starts:
            starts.add(real)
            yield from _descend(root, relative, real, depth, followed)


def _descend(root: Sysroot, relative: str, real: str, depth: int, followed: set[str]) -> Iterator[ListedFile]:
    if not inputs.is_dir(real):
        yield ListedFile(relative)
        return
    for item in _list_dir(real) if depth else ():
        path, entry = f"{relative}/{item.name}", f"{real}/{item.name}"
        target = root.resolve(path) if item.is_symlink() else entry
        if target is None:
            continue
        if target != entry and os.path.isdir(target):
            # A link to an ancestor is a loop. Other links are followed only once, which ends longer loops.
            if entry in followed or f"{real}/".startswith(f"{target.rstrip('/')}/"):
                continue
            followed.add(entry)
        yield from _descend(root, path, target, depth - 1, followed)


def _list_dir(real: str | None) -> list[os.DirEntry[str]]:
    try:
        return inputs.list_directory(real) if real else []
    except OSError:
        return []  # one unreadable directory, such as lost+found, must not fail the whole tree
