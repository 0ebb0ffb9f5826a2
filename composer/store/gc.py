"""Garbage collection of the unpacked archives that no prefix uses."""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from shlex import quote

from composer.dirs import store_directory
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.fs.atomic import has_leftovers
from composer.fs.mounts import place_of
from composer.prefix import manifest
from composer.prefix.generations import manifest_files
from composer.store import outputs, registry, store
from composer.store.prefixes import Cleanup, remove_abandoned
from composer.store.registry import Registration
from composer.store.store import used_addresses


@dataclass(frozen=True)
class StoreEntry:
    archive: str
    path: str
    bytes: int
    prefixes: list[str]


@dataclass
class GcResult:
    store: Path
    freed: list[StoreEntry] = field(default_factory=list)
    kept: list[StoreEntry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def collect_garbage(*, dry_run: bool = False, forget: Sequence[Path] = ()) -> tuple[GcResult, Cleanup]:
    """Free what is kept for projects that are gone, and then the store entries that no prefix uses.

    `forget` names unreachable prefixes to unregister.
    """
    top, forgotten = store_directory(), {os.path.realpath(path) for path in forget}
    known = {one.prefix for one in registry.load_registrations(top)} | {
        one.path for one in outputs.load_records()
    }
    if unknown := sorted(forgotten - known):
        raise InvalidInput(f"{unknown[0]} is not a prefix that composer knows of", "see `composer prefixes`")
    for path in () if dry_run else filterfalse(os.path.isdir, forgotten):
        outputs.forget(path)
    cleanup = remove_abandoned(dry_run=dry_run)
    result = GcResult(top, findings=cleanup.findings)
    packages = top / store.PACKAGES
    store_exists = os.path.isdir(packages)
    with store.store_lock(top / store.LOCK, "a build to finish") if store_exists else nullcontext():
        usage = _refresh_registrations(result, forgotten, dry_run)
        for removed in cleanup.removed if dry_run else ():
            usage.pop(removed.path, None)
        if store_exists and not dry_run:
            store.remove_leftovers(top)
        for entry in sorted(packages.iterdir()) if store_exists else ():
            if store.ADDRESS.fullmatch(entry.name):
                prefixes = [prefix for prefix, used in usage.items() if entry.name in used]
                described = _describe_entry(entry, prefixes)
                is_freed = not prefixes and _free(described, result, dry_run)
                (result.freed if is_freed else result.kept).append(described)
    return result, cleanup


def _free(entry: StoreEntry, result: GcResult, dry_run: bool) -> bool:
    """Delete an entry. Return False for another user's, which stays whole and usable."""
    if os.geteuid() != 0 and os.lstat(entry.path).st_uid != os.geteuid():
        reason = "another user unpacked it"
    else:
        try:
            if not dry_run:
                store.remove_entry(Path(entry.path))
            return True
        except OSError as error:
            reason = str(error.strerror)
    message = f"cannot free {entry.archive} in {result.store}: {reason}"
    result.findings.append(Finding("entry-not-freed", "note", message, "run `composer gc` as its owner"))
    return False


def _refresh_registrations(result: GcResult, forget: set[str], dry_run: bool) -> dict[str, set[str]]:
    """Return the addresses that each registered prefix uses, and update the registrations."""
    usage = {}
    for registration in registry.load_registrations(result.store):
        refreshed = _refresh(registration, registration.prefix in forget, result.findings)
        usage[registration.prefix] = {*refreshed.packages, *refreshed.elsewhere}
        if not dry_run and refreshed != registration:
            with suppress(PermissionError):  # another user's, which is refreshed again next time
                registry.save_registration(result.store, refreshed)
    return usage


def _refresh(registration: Registration, is_forgotten: bool, findings: list[Finding]) -> Registration:
    """Return a registration without the addresses that are known to be unused."""
    here = place_of(registration.prefix)
    try:
        used, doubt = _addresses_in_use(Path(registration.prefix)), registration.place.difference(here)
    except (ComposerError, OSError) as error:
        used = set()
        doubt = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
    if is_forgotten:
        if used and not (doubt or registration.elsewhere):
            message = f"{registration.prefix} still exists and uses the store"
            findings.append(Finding("prefix-in-use", "warning", message, "delete it first"))
        return Registration(registration.prefix, here, sorted(used), [])
    if {*(registration.packages if doubt else ()), *registration.elsewhere} - used:
        reason = doubt or "another host or container has used that path"
        findings.append(_unreachable_finding(registration, reason))
    if doubt:
        return registration._replace(elsewhere=sorted(used.union(registration.elsewhere)))
    return registration._replace(packages=sorted(used))


def _addresses_in_use(prefix: Path) -> set[str]:
    """Return the addresses in a prefix's manifests, or none if it is not there. Raise if it is unreadable."""
    if prefix.name not in os.listdir(prefix.parent) or not os.listdir(prefix):
        if has_leftovers(prefix):
            raise ComposerError("a build of it was interrupted")
        return set()
    # A build that takes nothing from the store does not wait for gc, and it renames the manifests.
    while True:
        before = os.stat(prefix).st_ino
        plans = (manifest.load(prefix, file) for file in manifest_files(prefix).values())
        used = {address for plan in plans for address in used_addresses(plan)}
        if os.stat(prefix).st_ino == before:
            return used


def _unreachable_finding(registration: Registration, reason: str) -> Finding:
    message = f"kept the files of {registration.prefix}, which cannot be reached ({reason})"
    hint = f"if it is gone for good: composer gc --forget {quote(registration.prefix)}"
    return Finding("prefix-unreachable", "note", message, hint)


def _describe_entry(entry: Path, prefixes: list[str]) -> StoreEntry:
    statuses = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(entry) for name in names)
    size = sum({status.st_ino: status.st_size for status in statuses}.values())
    origin = entry / store.ORIGIN
    archive = os.fsdecode(origin.read_bytes()) if os.access(origin, os.R_OK) else entry.name
    return StoreEntry(archive, str(entry), size, prefixes)
