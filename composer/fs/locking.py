"""Locking between processes, with a lock file that exists only while the lock is held.

It is a file because NFS cannot lock a directory. The next holder removes one that a killed process left.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from composer import log, progress

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def file_lock(path: Path, waiting_for: str | None) -> Iterator[int]:
    """Lock `path` and yield a writable descriptor of a new, empty file there. Renaming it ends the lock.

    If `waiting_for` is None, raise BlockingIOError instead of waiting for another holder.
    """
    with ExitStack() as stack:
        descriptor = _acquire(path, waiting_for, stack)
        try:
            yield descriptor
        finally:
            with suppress(OSError):
                if _is_file_at(descriptor, path):
                    os.unlink(path)
            os.close(descriptor)


def lock_descriptor(descriptor: int, waiting_for: str | None, *, shared: bool = False) -> None:
    """Lock an open file until it is closed. `waiting_for` is as for `file_lock`."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if waiting_for is None:
            raise
        with progress.task(f"waiting for {waiting_for}"):
            fcntl.flock(descriptor, mode)


def _acquire(path: Path, waiting_for: str | None, stack: ExitStack) -> int:
    has_claim = False
    while True:
        descriptor, is_new = _open_lock_file(path)
        try:
            has_claim = has_claim or _lock_or_claim(descriptor, path, waiting_for, stack)
            # While we waited, the holder may have removed this file, and someone may have made another.
            if _is_file_at(descriptor, path):
                if is_new:
                    return descriptor
                os.unlink(path)
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _open_lock_file(path: Path) -> tuple[int, bool]:
    while True:
        with suppress(FileExistsError):
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        # NFS locks only what is open for writing, but the file may be another user's.
        access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
        with suppress(FileNotFoundError):
            if os.path.islink(path):
                os.unlink(path)
            return os.open(path, access | os.O_NOFOLLOW), False


def _is_file_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return False


def _lock_or_claim(descriptor: int, path: Path, waiting_for: str | None, stack: ExitStack) -> bool:
    """Lock with flock, or else with a claim file. Return True if a claim file was used."""
    try:
        lock_descriptor(descriptor, waiting_for)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        log.debug("cannot lock %s (%s), so using a claim file", path, error.strerror)
        _lock_by_claim_file(path, waiting_for, stack)
        return True
    return False


def _lock_by_claim_file(path: Path, waiting_for: str | None, stack: ExitStack) -> None:
    """Lock on a file system without locks: create our claim file, and back off while another exists."""
    from _thread import get_native_id
    from random import SystemRandom

    own = path.with_name(f"{path.name}@{os.uname().nodename[:64]}@{get_native_id()}")
    stack.callback(own.unlink, missing_ok=True)
    announced = False
    while True:
        os.close(os.open(own, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        others = [claim for claim in _live_claim_files(path) if claim != own]
        if not others:
            return
        own.unlink()
        if waiting_for is None:
            raise BlockingIOError
        if not announced:
            # We cannot tell whether a process on another machine is alive.
            with progress.task(f"waiting for {waiting_for} (if there is none, delete {others[0]})"):
                announced = True
        time.sleep(SystemRandom().uniform(0.01, 0.1))


def _live_claim_files(path: Path) -> Iterator[Path]:
    """Yield the claim files for `path`, deleting those of dead processes on this machine."""
    for name in os.listdir(path.parent):
        if name.startswith(f"{path.name}@"):
            host, _, process = name[len(path.name) + 1 :].rpartition("@")
            if host == os.uname().nodename[:64] and not os.path.exists(f"/proc/{process}"):
                path.with_name(name).unlink(missing_ok=True)
            else:
                yield path.with_name(name)
