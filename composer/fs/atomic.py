"""Atomic replacement of a directory or a file, and a check for free space.

These may exist beside a target NAME during a replacement, or after one was killed:

    .NAME.composer-lock      the lock file
    .NAME.composer-new       a tree that is being written or removed. It can always be deleted
    .NAME.composer-old       a complete tree, which may hold the user's files
    .NAME.composer-partial   a file that is being written

A symlink with one of these names is not ours. It is removed, and never followed.
"""

import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from composer import log
from composer.errors import ComposerError
from composer.fs.files import link_or_copy, scan_tree
from composer.fs.locking import file_lock
from composer.fs.mounts import mount_points
from composer.fs.permissions import copy_file_permissions, permissions_of

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_LONGEST_NAME = 150
# A path lookup that entered the old tree just before the swap must get out before that is deleted.
_GRACE_SECONDS = 0.05


def temp_sibling(target: Path, role: str) -> Path:
    name = os.fsencode(target.name)
    if len(name) > _LONGEST_NAME:
        from zlib import crc32

        name = name[:_LONGEST_NAME] + b"%08x" % crc32(name)
    return target.with_name(f".{os.fsdecode(name)}.composer-{role}")


def has_leftovers(target: Path) -> bool:
    """Return True if a replacement of this directory is in progress or was interrupted."""
    return any(os.path.lexists(temp_sibling(target, role)) for role in ("lock", "new", "old"))


@contextmanager
def directory_lock(target: Path) -> Iterator[None]:
    """Lock `target` against other builds, and restore it if a killed build left it renamed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(temp_sibling(target, "lock"), f"another build of {target}"):
        old = temp_sibling(target, "old")
        if old.is_symlink():
            old.unlink()
        if os.path.isdir(old) and _has_nothing_else(target, old):
            log.debug("restoring %s, which an interrupted build left as %s", target, old.name)
            remove_tree(target)
            rename_tree(old, target)
        with suppress(OSError):  # reported later, if it blocks a build
            remove_tree(temp_sibling(target, "new"))
        yield


def restore_directory(target: Path) -> None:
    """Restore a directory that a killed build left renamed, or wait for a running build to finish."""
    with suppress(OSError):
        target = Path(os.path.realpath(target))
        if target.name and os.path.isdir(temp_sibling(target, "old")):
            with directory_lock(target):
                pass


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `target` if the block succeeds.

    The previous tree stays at the target's "old" sibling until the caller calls `discard_old`.
    """
    _check_no_mounts(target)
    staging = _ensure_removed(temp_sibling(target, "new"))
    try:
        staging.mkdir()
        with permissions_of(target, staging):
            yield staging
        if target.exists():
            _swap(staging, target)
            time.sleep(_GRACE_SECONDS)
        else:
            staging.rename(target)
    finally:
        with suppress(OSError):
            remove_tree(staging)


def discard_old(target: Path) -> None:
    if os.path.lexists(old := temp_sibling(target, "old")):
        # Rename it first, so that a half-deleted tree is never restored.
        _ensure_removed(rename_tree(old, _ensure_removed(temp_sibling(target, "new"))))


def discard(target: Path) -> None:
    """Remove a directory that builds replace. It is renamed first, so that none finds it half deleted."""
    with directory_lock(target):
        _check_no_mounts(target)
        _ensure_removed(rename_tree(target, _ensure_removed(temp_sibling(target, "new"))))


@contextmanager
def replacing_file(target: Path) -> Iterator[BinaryIO]:
    """Yield an empty file that replaces `target` if the block succeeds."""
    partial = temp_sibling(target, "partial")
    with file_lock(partial, f"another process to write {target}") as descriptor:
        copy_file_permissions(target, partial)
        # Closed before the rename, because NFS may report a full disk only then.
        with open(os.dup(descriptor), "wb") as stream:
            yield stream
        partial.replace(target)


def remove_partial_file(target: Path) -> None:
    """Remove the partial file that a killed `replacing_file` left, when `target` needs no rewriting."""
    partial = temp_sibling(target, "partial")
    if os.path.lexists(partial):
        with suppress(OSError), file_lock(partial, None):
            pass


def check_space(target: Path, size: int, files: int = 1) -> None:
    """Raise if the file system of `target` has no room for `files` files totalling `size` bytes."""
    status = os.statvfs(target.parent)
    needed, free = size + files * status.f_frsize, status.f_bavail * status.f_frsize
    # Some network file systems report no size at all.
    if status.f_blocks and needed > free:
        message = f"{target} needs {needed / 1e6:,.1f} MB, and its file system has {free / 1e6:,.1f} MB free"
        raise ComposerError(message, "free some space, or write to another file system")


def rename_tree(directory: Path, new: Path) -> Path:
    """Rename a directory. One in a lower layer of an overlayfs, as in an image, moves file by file."""
    try:
        return directory.rename(new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    log.debug("cannot rename %s, so moving its files", directory)
    files, directories = scan_tree(directory)
    modes = {path: stat.S_IMODE((directory / path).stat().st_mode) for path in ("", *sorted(directories))}
    make_writable(str(directory))
    for path in modes:
        if not os.access(directory / path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(directory / path))
    for path in modes:
        (new / path).mkdir()
    for path in files:
        link_or_copy(directory / path, new / path)
    for path in reversed(modes):
        (new / path).chmod(modes[path])
    _remove_listed(directory, files, directories)
    return new


def remove_tree(directory: Path) -> None:
    """Remove a tree if it exists, including read-only directories. Of a symlink, remove only the link."""
    if os.path.islink(directory):
        directory.unlink(missing_ok=True)
    if not os.path.lexists(directory):
        return
    import shutil

    with suppress(RecursionError):
        shutil.rmtree(directory, ignore_errors=True)
    if os.path.lexists(directory):
        make_writable(str(directory))
        _remove_listed(directory, *scan_tree(directory))


def make_writable(directory: str) -> None:
    """Give the owner full access to `directory` and every directory below it, where permitted."""
    pending = [directory]
    for path in pending:
        with suppress(OSError):
            if stat.S_ISDIR(mode := os.lstat(path).st_mode):
                if ~mode & stat.S_IRWXU:
                    os.chmod(path, mode | stat.S_IRWXU)
                pending += [item.path for item in os.scandir(path) if item.is_dir(follow_symlinks=False)]


def _remove_listed(top: Path, files: Iterable[str], directories: Iterable[str]) -> None:
    for path in files:
        os.unlink(top / path)
    for path in (*sorted(directories, reverse=True), ""):
        os.rmdir(top / path)


def _has_nothing_else(target: Path, old: Path) -> bool:
    """Return True if `target` is absent or has only hard links to the files of `old`, after `rename_tree`."""
    try:
        files = scan_tree(target)[0] if os.path.lexists(target) else {}
        return all(os.path.samestat(os.lstat(target / path), os.lstat(old / path)) for path in files)
    except OSError:
        return False


def _ensure_removed(directory: Path) -> Path:
    try:
        remove_tree(directory)
    except OSError as error:
        message = f"cannot remove {directory}, which is no longer needed: {error.strerror}"
        raise ComposerError(message, "delete it as the user who owns what is left in it") from error
    return directory


def _check_no_mounts(target: Path) -> None:
    """Fail if `target` is or contains a mount point, which would move with the old tree and be emptied."""
    if not target.exists():
        return
    top = os.path.realpath(target)
    for point in mount_points():
        if point == top:
            raise ComposerError(f"{target} is a mount point", "use a directory inside it")
        if point.startswith(f"{top}/"):
            message = f"cannot replace {target}: {point[len(top) + 1 :]} in it is a mount point"
            raise ComposerError(message, "unmount that, and run this again")


def _swap(staging: Path, target: Path) -> None:
    # Rename before the exchange, so that the tree that was in use never has the disposable "new" name.
    old = staging.rename(temp_sibling(target, "old"))
    try:
        is_exchanged = _exchange(old, target)
    except OSError:
        old.rename(staging)
        raise
    if not is_exchanged:
        old.rename(staging)
        log.debug("cannot exchange %s atomically here, so renaming twice", target)
        try:
            rename_tree(target, old)
            staging.rename(target)
        finally:
            if not os.path.lexists(target):
                old.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically. Return False if the C library, kernel or file system cannot."""
    import ctypes

    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV):
        return False
    raise OSError(code, os.strerror(code), str(second))
