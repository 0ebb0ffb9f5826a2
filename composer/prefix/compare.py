"""Comparing a directory, or one file, with its plan."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from composer.enums import StrEnum
from composer.fs.cache import file_digest
from composer.fs.files import scan_tree, with_parents
from composer.layout import GENERATIONS, KEPT_FILES, RECORDS, REQUIRED_DIRECTORIES
from composer.prefix.model import Entry, EntryKind, LinkMode, Plan
from composer.prefix.placeholders import original

_GENERATION_FILE = rf"{GENERATIONS}/(?:[0-9]+|index)\.json|{KEPT_FILES}/[0-9a-f]{{16}}"


class FileProblem(StrEnum):
    """How a file differs from its plan. The value follows the file's name in a message."""

    GONE = "is gone"
    CHANGED = "has changed"
    UNREADABLE = "cannot be read"


class Comparison(NamedTuple):
    added: list[str]
    changed: list[str]
    """Planned paths that now hold something else."""
    missing: list[str]
    directories: list[str]
    """Directories that are not in the plan, parents first."""
    not_executable: list[str]
    """Programs that only lost their execute bit, so a PATH search would find another toolkit's instead."""

    @property
    def needs_repair(self) -> bool:
        return bool(self.missing or self.not_executable)

    @property
    def foreign(self) -> list[str]:
        """Return the added files and the empty added directories."""
        parents = {os.path.dirname(path) for path in self.added + self.directories}
        return sorted(self.added + [path for path in self.directories if path not in parents])


def compare_prefix(plan: Plan | None, prefix: Path) -> Comparison:
    """Compare a directory with its plan. Without a plan, everything in it counts as added."""
    entries, mode = (plan.entries, plan.mode) if plan else ({}, LinkMode.SYMLINK)
    found, directories = scan_tree(prefix)
    changed, missing, unrunnable = [], [], []
    for path, entry in entries.items():
        item = found.pop(path, None)
        if item is None:
            missing.append(path)
        elif not _matches_entry(item, entry, mode):
            changed.append(path)
        elif entry.executable and not item.is_symlink() and not item.stat().st_mode & stat.S_IXUSR:
            unrunnable.append(path)
    added = sorted(path for path in found.keys() - RECORDS if not re.fullmatch(_GENERATION_FILE, path))
    directories -= {*directories_of(entries), GENERATIONS, KEPT_FILES}
    return Comparison(added, changed, missing, sorted(directories), unrunnable)


def is_equivalent(built: Plan, plan: Plan, *, any_time: bool) -> bool:
    """Return True if plans differ only by the links that led to the project, and by what tar does to mtimes.

    With `any_time`, a linked file may have any mtime, as in an image whose times were reset.
    """

    def is_same(old: Entry, new: Entry) -> bool:
        is_time_same = _is_same_mtime(new.modified, old.modified) or (any_time and is_symlink(new, plan.mode))
        return old == new or (is_time_same and old._replace(modified=new.modified) == new)

    if built.entries.keys() != plan.entries.keys():
        return False
    has_same_entries = all(is_same(built.entries[path], entry) for path, entry in plan.entries.items())
    return has_same_entries and _with_real_paths(built) == _with_real_paths(plan)


def _with_real_paths(plan: Plan) -> Plan:
    """Return a plan's header with real paths. A source that was found or given is named by its path."""

    def real(name: str) -> str:
        return os.path.realpath(name) if os.path.isabs(name) else name

    components = tuple(
        replace(one, source=real(one.source), source_path=real(one.source_path)) for one in plan.components
    )
    explanations = {
        name: why._replace(rivals=[rival._replace(source=real(rival.source)) for rival in why.rivals])
        for name, why in plan.explanations.items()
    }
    return replace(
        plan, profile=real(plan.profile), components=components, explanations=explanations, entries={}
    )


def file_problem(entry: Entry, path: str = "", *, deep: bool = False) -> FileProblem | Literal[""]:
    """Return how the source file, or its copy at `path`, differs from the plan. Empty if it does not.

    The content is hashed if only the mtime differs, as after a reinstall, and always with `deep`.
    """
    path = path or entry.value
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return FileProblem.GONE
        if not os.access(path, os.R_OK):
            return FileProblem.UNREADABLE
        is_same = status.st_size == entry.size and _is_same_mtime(status.st_mtime_ns, entry.modified)
        if entry.digest and status.st_size == entry.size and (deep or not is_same):
            is_same = _source_digest(entry, path) == entry.digest
    except PermissionError:
        return FileProblem.UNREADABLE
    except OSError:
        return FileProblem.GONE
    return "" if is_same else FileProblem.CHANGED


def _source_digest(entry: Entry, path: str) -> str:
    algorithm = entry.digest.partition(":")[0]
    if not entry.rewrite_to or path == entry.value:
        return file_digest(path, algorithm)
    import hashlib

    return f"{algorithm}:{hashlib.new(algorithm, original(entry, path)).hexdigest()}"


def directories_of(paths: Iterable[str]) -> set[str]:
    """Return every directory of a prefix that has entries at these paths."""
    return with_parents({*REQUIRED_DIRECTORIES, *(path.rpartition("/")[0] for path in paths)})


def is_symlink(entry: Entry, mode: LinkMode) -> bool:
    return entry.kind == EntryKind.LINK or (entry.kind == EntryKind.FILE and mode == LinkMode.SYMLINK)


def _matches_entry(item: os.DirEntry[str], entry: Entry, mode: LinkMode) -> bool:
    if item.is_symlink():
        return os.readlink(item.path) == entry.value
    if is_symlink(entry, mode) or not item.is_file():
        return False
    if not entry.is_sourced:
        with open(item.path, "rb", buffering=0) as stream:
            return stream.read() == entry.content
    status = item.stat()
    if status.st_size == entry.size and _is_same_mtime(status.st_mtime_ns, entry.modified):
        return True
    # A hard link changes with its source, so replacing it loses nothing.
    with suppress(OSError):
        if os.path.samestat(status, os.stat(entry.value)):
            return True
    return not file_problem(entry, item.path)


def _is_same_mtime(found: int, planned: int) -> bool:
    """Compare two mtimes, allowing for tar and the file systems that drop nanoseconds."""
    return found == planned or (found % 100 == 0 and found // 10**9 == planned // 10**9)
