"""Walking a directory tree, and reading, writing and copying single files."""

import fcntl
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from composer.errors import ComposerError

_FICLONE = 0x40049409
_CHUNK_SIZE = 8 << 20


def scan_tree(top: Path, *, enter_mounts: bool = True) -> tuple[dict[str, os.DirEntry[str]], set[str]]:
    """Return a tree's files and directories, by relative path. A mount that is not entered is a file."""
    files, directories, pending = {}, set(), [""]
    while pending:
        relative = pending.pop()
        with os.scandir(f"{top}/{relative}") as items:
            for item in items:
                if item.is_dir(follow_symlinks=False) and (enter_mounts or not os.path.ismount(item.path)):
                    directories.add(relative + item.name)
                    pending.append(f"{relative}{item.name}/")
                else:
                    files[relative + item.name] = item
    return files, directories


def with_parents(paths: Iterable[str]) -> set[str]:
    """Return these relative paths and every directory above them."""
    result = set()
    for path in paths:
        while path and path not in result:
            result.add(path)
            path = path.rpartition("/")[0]
    return result


def nearest_parent(path: Path) -> Path:
    """Return the nearest parent that exists. It may be a file."""
    return next((parent for parent in path.parents if os.path.exists(parent)), path)


def leads_elsewhere(path: Path) -> bool:
    """Return True for a symlink that leads out of its own directory, as one from a checkout may."""
    return os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(path.parent.resolve())


@contextmanager
def open_unchanged(path: str, size: int) -> Iterator[BinaryIO]:
    """Open a file to read. Fail after the block if it was modified meanwhile, or has not `size` bytes."""
    with open(path, "rb", buffering=0) as file:
        before = os.fstat(file.fileno())
        yield file
        after = os.fstat(file.fileno())
    if (before.st_size, after.st_size, after.st_mtime_ns) != (size, size, before.st_mtime_ns):
        message = f"{path} changed while it was being read"
        raise ComposerError(message, "try again when no package is being installed")


def write_file(path: Path | str, content: bytes, *, executable: bool = False) -> None:
    with _create(path, executable) as file:
        file.write(content)


def copy_file(
    source: BinaryIO, path: str, report: Callable[[int], None] = lambda _: None, *, executable: bool = False
) -> None:
    """Copy an unbuffered file to a new one, and `report` the number of bytes done in each step."""
    with _create(path, executable) as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, source.fileno())  # a reflink is safe: it is copy-on-write
        except OSError:
            while count := _copy_chunk(source, copy):
                report(count)
        else:
            report(os.fstat(copy.fileno()).st_size)


def link_or_copy(old: Path, new: Path) -> None:
    """Hard-link a file of any type but a directory, or else make another like it."""
    import shutil

    new.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(old, new, follow_symlinks=False)
    except OSError:
        status = old.lstat()
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copy2(old, new, follow_symlinks=False)
        else:
            os.mknod(new, status.st_mode, status.st_rdev)


def _create(path: Path | str, executable: bool) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666), "wb")


def _copy_chunk(source: BinaryIO, copy: BinaryIO) -> int:
    try:
        copy.flush()
        return os.sendfile(copy.fileno(), source.fileno(), None, _CHUNK_SIZE)
    except OSError:  # some file systems have no sendfile, and any other error recurs here
        return copy.write(source.read(_CHUNK_SIZE))


def search_file(real: str, pattern: str) -> str:
    """Return the first group of the first match in a file of any size, or ""."""
    try:
        with open(real, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            match = re.search(os.fsencode(pattern), data)
            return os.fsdecode(match[1] or b"") if match else ""
    except (OSError, ValueError):
        return ""
