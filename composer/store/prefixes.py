"""The state of each prefix that the user built, and the removal of those whose project is gone."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from composer import dirs
from composer.enums import StrEnum
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.fs import atomic
from composer.fs.files import scan_tree
from composer.fs.mounts import place_of
from composer.layout import is_prefix
from composer.prefix import manifest
from composer.prefix.compare import compare_prefix, file_problem, is_symlink
from composer.prefix.generations import manifest_files
from composer.prefix.model import Plan
from composer.store import outputs, registry
from composer.store.outputs import OutputRecord, is_absent


class State(StrEnum):
    OK = "ok"
    BROKEN = "broken"
    PROFILE_GONE = "profile-gone"
    PROJECT_GONE = "project-gone"
    DELETED = "deleted"
    UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class PrefixStatus:
    path: str
    profile: str | None
    project: str | None
    state: State
    cuda: str | None = None
    mode: str | None = None
    generations: int = 0


@dataclass(frozen=True)
class Removed:
    path: str
    bytes: int
    """Without the files that have another hard link."""


@dataclass
class Cleanup:
    removed: list[Removed] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    links: Counter[tuple[int, int]] = field(default_factory=Counter)
    """In a dry run, how many hard links to each device and inode would have been removed."""


def list_prefixes() -> list[PrefixStatus]:
    records = {record.path: record for record in (*_registered_by_user(), *outputs.load_records())}
    return [_status(record) for path, record in sorted(records.items()) if not _is_packages(record)]


def remove_abandoned(*, dry_run: bool) -> Cleanup:
    """Remove what `auto` keeps for projects that are gone, and drop deleted prefixes from the list."""
    cleanup = Cleanup()
    for record in sorted(outputs.load_records()):
        path = Path(record.path)
        try:
            if record.is_abandoned and path.parent == dirs.auto_directory() and os.path.isdir(path):
                _remove(path, cleanup, dry_run)
        except (ComposerError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error.message
            message = f"kept {path}, although its project or environment is gone: {reason}"
            cleanup.findings.append(Finding("prefix-not-freed", "note", message, "delete it yourself"))
        if not dry_run and _is_deleted(record):
            outputs.forget(record.path)
    return cleanup


def _remove(path: Path, cleanup: Cleanup, dry_run: bool) -> None:
    if is_prefix(path):
        state = compare_prefix(manifest.load(path), path)
        if own := state.added + state.changed:
            raise ComposerError(f"it has files that you added or changed ({abbreviate_list(own)})")
    statuses = [item.stat(follow_symlinks=False) for item in scan_tree(path)[0].values()]
    if dry_run:
        cleanup.links.update((status.st_dev, status.st_ino) for status in statuses)
    else:
        atomic.discard(path)
    cleanup.removed.append(Removed(str(path), sum(one.st_size for one in statuses if one.st_nlink == 1)))


def _registered_by_user() -> Iterator[OutputRecord]:
    """Yield the user's prefixes in the store's registry, which is all that the first release recorded."""
    store = dirs.store_directory()
    with suppress(ComposerError, OSError):  # gc reports a damaged registration
        for prefix, place, *_ in registry.load_registrations(store):
            if registry.registration_path(store, prefix).stat().st_uid == os.geteuid():
                yield OutputRecord(prefix, "", place)


def _is_packages(record: OutputRecord) -> bool:
    return bool(record.project) and not record.profile


def _is_deleted(record: OutputRecord) -> bool:
    # As for gc, which keeps its archives: the parent may be a disk that is not mounted.
    is_registered = os.path.exists(registry.registration_path(dirs.store_directory(), record.path))
    if is_registered and is_absent(os.path.dirname(record.path)):
        return False
    is_here = bool(record.project) or record.place.matches(place_of(record.path))
    return is_here and is_absent(record.path) and not atomic.has_leftovers(Path(record.path))


def _status(record: OutputRecord) -> PrefixStatus:
    path, project = Path(record.path), record.project or None
    try:
        plan = manifest.open_prefix(path, in_place=True)
        state = State.PROJECT_GONE if record.is_abandoned else _state_of(plan)
        return PrefixStatus(
            record.path, plan.profile, project, state, plan.cuda, plan.mode, len(manifest_files(path))
        )
    except (ComposerError, OSError):
        state = State.BROKEN if os.access(path, os.R_OK | os.X_OK) else State.UNREACHABLE
    return PrefixStatus(
        record.path, record.profile or None, project, State.DELETED if _is_deleted(record) else state
    )


def _state_of(plan: Plan) -> State:
    linked = (entry for entry in plan.entries.values() if entry.is_sourced and is_symlink(entry, plan.mode))
    if compare_prefix(plan, plan.prefix).needs_repair or any(map(file_problem, linked)):
        return State.BROKEN
    return State.PROFILE_GONE if is_absent(plan.profile) else State.OK
