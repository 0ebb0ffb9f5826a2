"""Write a root's entries to a directory atomically."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from composer import progress
from composer.errors import ComposerError
from composer.roots.model import RootEntry
from composer.roots.space import check_space
from composer.write.swap import discard_old, replacing

_FICLONE = 0x40049409
_COPY_CHUNK_SIZE = 8 << 20


def write_tree(
    entries: Mapping[str, RootEntry],
    target: Path,
    title: str,
    marker: str,
    *,
    share: bool = False,
    check: Callable[[Path], None] | None = None,
) -> None:
    """Write `entries` to `target` atomically, `marker` last. The caller must hold the target's lock.

    With `share`, files are hard-linked where possible: use it only for a root that is never written to.
    `check` raises if the target cannot be replaced. It runs again after the copying, which can be slow.
    """
    if check:
        check(target)
    discard_old(target)
    device = os.stat(target.parent).st_dev
    linked = {path for path, entry in entries.items() if share and _can_hard_link(entry, device)}
    copied = sum(entry.size for path, entry in entries.items() if path not in linked)
    check_space(target, copied, len(entries) - len(linked))
    with replacing(target) as staging, progress.task(title, copied) as report:
        staging.chmod(0o755)
        done = 0
        for path in sorted(entries, key=lambda path: (path == marker, path)):
            entry, destination = entries[path], f"{staging}/{path}"
            if path in linked:
                with suppress(OSError):  # two mounts of one file system, or one without hard links
                    os.link(entry.source, destination)
                    continue
            if entry.kind == "file":
                for step in _copy_file(entry, destination):
                    report(done := min(done + step, copied))
            else:
                _create_entry(entry, destination)
        if check:
            check(target)
    discard_old(target)


def _can_hard_link(entry: RootEntry, device: int) -> bool:
    if entry.kind != "file":
        return False
    status = os.stat(entry.source)
    # Store files differ only in the write bit. fs.protected_hardlinks forbids linking another user's file.
    has_mode = stat.S_IMODE(status.st_mode) | stat.S_IWUSR == entry.mode
    return has_mode and status.st_dev == device and os.geteuid() in (0, status.st_uid)


def _create_entry(entry: RootEntry, destination: str) -> None:
    if entry.kind == "link":
        os.symlink(entry.target, destination)
        return
    if entry.kind == "directory":
        os.mkdir(destination)
    else:
        with open(destination, "xb") as stream:
            stream.write(entry.content)
    os.chmod(destination, entry.mode)


def _copy_file(entry: RootEntry, destination: str) -> Iterator[int]:
    """Copy a file, yielding the bytes done in each step. A reflink is safe: it is copy-on-write."""
    with open(entry.source, "rb") as source, open(destination, "xb") as copy:
        before = os.fstat(source.fileno())
        try:
            fcntl.ioctl(copy, _FICLONE, source.fileno())
        except OSError:
            while block := source.read(min(entry.size + 1, _COPY_CHUNK_SIZE)):
                yield copy.write(block)
        else:
            yield entry.size
        status = os.fstat(source.fileno())
    if (status.st_size, status.st_mtime_ns) != (entry.size, before.st_mtime_ns):
        raise ComposerError(f"{entry.source} changed while it was being copied", "try again")
    os.chmod(destination, entry.mode)
    # Keep the source's mtime, so that make rebuilds after an upgrade and only then.
    # A future mtime is dropped: the file would look as if it had been modified in the root.
    if status.st_mtime_ns < os.stat(destination).st_mtime_ns:
        os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
