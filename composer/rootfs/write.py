"""Write a root's entries to a directory atomically, without losing anyone's files."""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from composer import progress
from composer.errors import ComposerError
from composer.findings import abbreviate_list
from composer.fs.atomic import check_space, discard_old, replacing
from composer.fs.files import copy_file, open_unchanged, scan_tree, write_file
from composer.layout import MANIFEST, ROOT_RECORD, is_prefix, is_root
from composer.prefix import manifest
from composer.prefix.destination import check_empty, check_no_overlap, check_writable
from composer.prefix.model import Entry, EntryKind, Plan
from composer.resolve.problem import Resolution
from composer.rootfs.model import OwnerKind, RootEntry, RootEntryKind, load_root_record
from composer.sources.archives.source import is_mostly_archives
from composer.spec.fields import SourceKind


def write_tree(
    entries: Mapping[str, RootEntry],
    target: Path,
    marker: str,
    *,
    for_sandbox: bool = False,
    check: Callable[[Path], None] = lambda _: None,
) -> None:
    """Write `entries` to `target` atomically, `marker` last. The caller must hold the target's lock.

    With `for_sandbox`, files are hard-linked where possible, since that root is never written to.
    `check` raises if the target cannot be replaced. It runs again after the copying, which can be slow.
    """
    check(target)
    discard_old(target)
    device = os.stat(target.parent).st_dev
    linked = {path for path, entry in entries.items() if for_sandbox and _can_hard_link(entry, device)}
    done, copied = 0, sum(entry.size for path, entry in entries.items() if path not in linked)
    check_space(target, copied, len(entries) - len(linked))
    title = "making the sandbox's root" if for_sandbox else f"writing {target}"
    with replacing(target) as staging, progress.task(title, copied) as report:

        def advance(count: int) -> None:
            nonlocal done
            report(done := min(done + count, copied))

        staging.chmod(0o755)
        for path in sorted(entries, key=lambda path: (path == marker, path)):
            entry, destination = entries[path], f"{staging}/{path}"
            if path in linked:
                with suppress(OSError):  # two mounts of one file system, or one without hard links
                    os.link(entry.source, destination)
                    continue
            if entry.kind == RootEntryKind.LINK:
                os.symlink(entry.target, destination)
                continue
            if entry.kind == RootEntryKind.DIRECTORY:
                os.mkdir(destination)
            elif entry.kind == RootEntryKind.FILE:
                _copy_file(entry, destination, advance)
            else:
                write_file(destination, entry.content)
            os.chmod(destination, entry.mode)
        check(target)
    discard_old(target)


def _can_hard_link(entry: RootEntry, device: int) -> bool:
    if entry.kind != RootEntryKind.FILE:
        return False
    status = os.stat(entry.source)
    # Store files differ only in the write bit. fs.protected_hardlinks forbids linking another user's file.
    has_mode = stat.S_IMODE(status.st_mode) | stat.S_IWUSR == entry.mode
    return has_mode and status.st_dev == device and os.geteuid() in (0, status.st_uid)


def _copy_file(entry: RootEntry, destination: str, report: Callable[[int], None]) -> None:
    with open_unchanged(entry.source, entry.size) as source:
        copy_file(source, destination, report)
        status = os.fstat(source.fileno())
    # Keep the source's mtime, so that make rebuilds after an upgrade and only then.
    # A future mtime is dropped: the file would look as if it had been modified in the root.
    if status.st_mtime_ns < os.stat(destination).st_mtime_ns:
        os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))


def check_root_destination(target: Path) -> None:
    """Fail unless `target` is new, empty, or a root in which nothing was added or changed."""
    hint = "choose a new or empty directory with -o; --into adds to another tool's root"
    if _check_replaceable(target, is_root, hint):
        old = load_root_record(target)
        prefix = old.prefix.strip("/")
        owned = _manifest_paths(target / prefix) if is_prefix(target / prefix) else set()
        _check_unmodified(target, {*old.files, *(f"{prefix}/{path}" for path in owned)}, ROOT_RECORD)


def check_prefix_destination(target: Path) -> None:
    """Fail unless `target` is new, empty, or a prefix in which nothing was added or changed."""
    if _check_replaceable(target, is_prefix, "move it away, or choose another [chroot] prefix"):
        _check_unmodified(target, _manifest_paths(target), MANIFEST)


def _check_replaceable(target: Path, is_ours: Callable[[Path], bool], hint: str) -> bool:
    """Fail unless a directory can be renamed over `target`. Return True if composer made what is there."""
    with suppress(FileNotFoundError):  # the working directory has been deleted
        if Path.cwd().is_relative_to(target):
            message = f"{target} would be replaced, and the working directory with it"
            raise ComposerError(message, "run this from outside that directory")
    is_empty = check_empty(target, hint, unless=is_ours)
    check_writable(target, "choose a directory inside one that you can write to")
    return not is_empty


def _manifest_paths(prefix: Path) -> set[str]:
    return {*manifest.load(prefix).entries, MANIFEST}


def _check_unmodified(target: Path, expected: set[str], marker: str) -> None:
    """Raise if a file is not in `expected`, or is newer than `marker`, which was written last."""
    finished = os.lstat(target / marker).st_mtime_ns
    files, _ = scan_tree(target, enter_mounts=False)
    changed = [path for path, item in files.items() if path not in expected or _newer_than(item, finished)]
    if paths := abbreviate_list(sorted(changed), 10):
        message = f"making {target} again would lose added or changed files: {paths}"
        raise ComposerError(message, "move those files away or delete them, and run this again")


def _newer_than(item: os.DirEntry[str], finished: int) -> bool:
    status = item.stat(follow_symlinks=False)
    if item.is_file(follow_symlinks=False) and status.st_mtime_ns > finished:
        return True
    # mv, tar and package managers keep a file's mtime, so use ctime. chown and cp -a change that too,
    # but leave the directory's mtime alone.
    return status.st_ctime_ns > finished and os.stat(os.path.dirname(item.path)).st_mtime_ns > finished


def check_outside_sources(
    target: Path, entries: Mapping[str, RootEntry], plan: Plan, resolution: Resolution, *, into: bool = False
) -> None:
    """Fail if `target` overlaps a source or changes how one is detected. With `into` it may join a system."""
    files = {
        path: Entry(EntryKind.FILE, entry.source, entry.owner.name or "the root")
        for path, entry in entries.items()
        # Others count only inside the target: they lie in the user's directories or all over a system.
        if entry.source
        and (entry.owner.kind == OwnerKind.COMPONENT or Path(entry.source).is_relative_to(target))
    }
    sources = resolution.sources
    check_no_overlap(replace(plan, prefix=target, entries=files), sources, may_join_system=into)
    explicit = {spec.path for spec in resolution.profile.sources or () if spec.kind}
    for source in sources:
        is_detected = source.kind == SourceKind.ARCHIVES and source.path not in explicit
        if is_detected and _hides_archives(target, source.path):
            message = f"with {target} in it, the source {source.name} would be read as a tree, not archives"
            hint = 'choose a directory outside it, or give that source kind = "archives"'
            raise ComposerError(message, hint)


def _hides_archives(target: Path, downloads: Path) -> bool:
    """Return True if a root at `target` would stop `downloads` being detected as a directory of archives.

    A root looks like an unpacked toolkit, and archives count only while they are the majority.
    """
    if target.parent != downloads.resolve() or target.name.startswith("."):
        return False
    return not is_mostly_archives(downloads, new_directories=int(not target.is_dir()))
