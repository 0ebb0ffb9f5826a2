"""Write a root's entries to a directory atomically, without losing anyone's files."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from composer import progress
from composer.errors import ComposerError
from composer.findings import abbreviate_list
from composer.fs.atomic import check_space, discard_old, replacing
from composer.layout import MANIFEST, ROOT_RECORD, is_prefix, is_root
from composer.prefix import manifest
from composer.prefix.destination import check_no_overlap
from composer.prefix.model import Entry, EntryKind, Plan
from composer.resolve.problem import Resolution
from composer.rootfs.model import OwnerKind, RootEntry, RootEntryKind, load_root_record
from composer.sources.archives.archive import format_of
from composer.spec.fields import SourceKind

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
            if entry.kind == RootEntryKind.FILE:
                for step in _copy_file(entry, destination):
                    report(done := min(done + step, copied))
            else:
                _create_entry(entry, destination)
        if check:
            check(target)
    discard_old(target)


def _can_hard_link(entry: RootEntry, device: int) -> bool:
    if entry.kind != RootEntryKind.FILE:
        return False
    status = os.stat(entry.source)
    # Store files differ only in the write bit. fs.protected_hardlinks forbids linking another user's file.
    has_mode = stat.S_IMODE(status.st_mode) | stat.S_IWUSR == entry.mode
    return has_mode and status.st_dev == device and os.geteuid() in (0, status.st_uid)


def _create_entry(entry: RootEntry, destination: str) -> None:
    if entry.kind == RootEntryKind.LINK:
        os.symlink(entry.target, destination)
        return
    if entry.kind == RootEntryKind.DIRECTORY:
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


def check_root_destination(target: Path) -> None:
    _check_replaceable(target)
    if not is_root(target):
        _check_empty(target, "choose a new or empty directory with -o; --into adds to another tool's root")
        return
    old = load_root_record(target)
    prefix = old.prefix.strip("/")
    owned = (
        {f"{prefix}/{path}" for path in _manifest_paths(target / prefix)}
        if is_prefix(target / prefix)
        else set()
    )
    _check_unmodified(target, owned.union(old.files), ROOT_RECORD)


def check_prefix_destination(target: Path) -> None:
    _check_replaceable(target)
    if is_prefix(target):
        _check_unmodified(target, _manifest_paths(target), MANIFEST)
    else:
        _check_empty(target, "move it away, or choose another [chroot] prefix")


def check_outside_sources(
    target: Path,
    entries: Mapping[str, RootEntry],
    plan: Plan,
    resolution: Resolution,
    *,
    may_join_system: bool = False,
) -> None:
    """Raise if writing `target` would overlap a source or change how one is detected."""
    files = {
        path: Entry(EntryKind.FILE, entry.source, entry.owner.name or "the root")
        for path, entry in entries.items()
        # Others count only inside the target: they lie in the user's directories or all over a system.
        if entry.source
        and (entry.owner.kind == OwnerKind.COMPONENT or Path(entry.source).is_relative_to(target))
    }
    sources = resolution.sources
    check_no_overlap(replace(plan, prefix=target, entries=files), sources, may_join_system=may_join_system)
    explicit = {spec.path for spec in resolution.profile.sources or () if spec.kind}
    for source in sources:
        if (
            source.kind == SourceKind.ARCHIVES
            and source.path not in explicit
            and _hides_archives(target, source.path)
        ):
            message = (
                f"with {target} in it, the source {source.name} would be read as a tree, not as package files"
            )
            raise ComposerError(
                message, 'choose a directory outside it, or give that source kind = "archives"'
            )


def _hides_archives(target: Path, downloads: Path) -> bool:
    """Return True if a root at `target` would stop `downloads` being detected as a directory of archives.

    A root looks like an unpacked toolkit, and archives count only while they are the majority.
    """
    if target.parent != downloads.resolve() or target.name.startswith("."):
        return False
    items = [item for item in downloads.iterdir() if item.name != target.name]
    packages = [item for item in items if format_of(item.name) and not item.name.startswith(".")]
    return sum(map(os.path.isfile, packages)) <= sum(map(os.path.isdir, items))


def _check_replaceable(target: Path) -> None:
    """Raise unless a directory can be written beside `target` and then renamed over it."""
    with suppress(FileNotFoundError):  # the working directory has been deleted
        if Path.cwd().is_relative_to(target):
            message = f"{target} would be replaced, and the working directory with it"
            raise ComposerError(message, "run this from outside that directory")
    parent = next(path for path in target.parents if os.path.lexists(path))
    if not os.path.isdir(parent):
        raise ComposerError(f"cannot make {target}: {parent} is not a directory", "choose another directory")
    if not os.access(parent, os.W_OK | os.X_OK):
        message = f"cannot make {target}: that needs permission to write in {parent}"
        raise ComposerError(message, "choose a directory inside one that you can write to")


def _manifest_paths(prefix: Path) -> set[str]:
    return {*manifest.load(prefix).entries, MANIFEST}


def _check_empty(target: Path, hint: str) -> None:
    if target.exists() and not target.is_dir():
        raise ComposerError(f"{target} is a file, not a directory", hint)
    if names := sorted(os.listdir(target)) if target.exists() else []:
        raise ComposerError(
            f"{target} is not empty ({abbreviate_list(names)}), and composer did not make it", hint
        )


def _check_unmodified(target: Path, expected: set[str], marker: str) -> None:
    """Raise if a file is not in `expected`, or is newer than `marker`, which was written last."""
    finished = os.lstat(target / marker).st_mtime_ns
    changed = [
        path
        for path, item in _walk_files(str(target), "")
        if path not in expected or _newer_than(item, finished)
    ]
    if changed:
        message = (
            f"making {target} again would lose added or changed files: {abbreviate_list(sorted(changed), 10)}"
        )
        raise ComposerError(message, "move those files away or delete them, and run this again")


def _newer_than(item: os.DirEntry[str], finished: int) -> bool:
    status = item.stat(follow_symlinks=False)
    if item.is_file(follow_symlinks=False) and status.st_mtime_ns > finished:
        return True
    # mv, tar and package managers keep a file's mtime, so use ctime. chown and cp -a change that too,
    # but leave the directory's mtime alone.
    return status.st_ctime_ns > finished and os.stat(os.path.dirname(item.path)).st_mtime_ns > finished


def _walk_files(directory: str, relative: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield every file with its relative path. A mount point counts as a file and is not entered."""
    for item in list(os.scandir(directory)):
        if item.is_dir(follow_symlinks=False) and not os.path.ismount(item.path):
            yield from _walk_files(item.path, f"{relative}{item.name}/")
        else:
            yield relative + item.name, item
