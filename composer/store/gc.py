"""Garbage collection of the unpacked archives that no prefix uses."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote

from composer.dirs import store_directory
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.fs.atomic import has_leftovers, remove_tree
from composer.layout import MANIFEST, PREVIOUS
from composer.prefix import manifest
from composer.store import store
from composer.store.store import Registration, used_addresses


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


def collect_garbage(*, dry_run: bool = False, forget: Sequence[Path] = ()) -> GcResult:
    """Free the store entries that no prefix uses. `forget` names unreachable prefixes to unregister."""
    top = store_directory()
    result = GcResult(top)
    store_exists = (top / store.LOCK).exists()
    with store.store_lock(top / store.LOCK, "a build to finish") if store_exists else nullcontext():
        usage = _refresh_registrations(result, {os.path.realpath(path) for path in forget}, dry_run)
        if store_exists and not dry_run:
            store.remove_leftovers(top)
        packages = top / store.PACKAGES
        for entry in sorted(packages.iterdir()) if store_exists and packages.is_dir() else ():
            if store.ADDRESS.fullmatch(entry.name):
                prefixes = [prefix for prefix, used in usage.items() if entry.name in used]
                (result.kept if prefixes else result.freed).append(_describe_entry(entry, prefixes))
        for entry in () if dry_run else (Path(freed.path) for freed in result.freed):
            # Rename first, so that a build never finds a half-deleted entry.
            remove_tree(entry.rename(store.hidden_sibling(entry, "partial")))
    return result


def _refresh_registrations(result: GcResult, forget: set[str], dry_run: bool) -> dict[str, set[str]]:
    """Return the addresses that each registered prefix uses, and update the registrations."""
    registrations = store.load_registrations(result.store)
    if unknown := sorted(forget - {registration.prefix for registration in registrations}):
        raise InvalidInput(f"{unknown[0]} is not a prefix that uses the store", "see `composer gc --dry-run`")
    usage = {}
    for registration in registrations:
        try:
            used = _addresses_in_use(registration)
        except (ComposerError, OSError) as error:
            used = set() if registration.prefix in forget else set(registration.packages)
            result.findings += [_unreachable_finding(registration, error)] if used else []
        if used and registration.prefix in forget:
            message = f"{registration.prefix} still exists and uses the store"
            result.findings.append(Finding("prefix-in-use", "warning", message, "delete it first"))
        usage[registration.prefix] = used
        if not dry_run and not used:
            store.registration_path(result.store, registration.prefix).unlink(missing_ok=True)
        elif not dry_run and used != set(registration.packages):
            store.save_registration(result.store, registration._replace(packages=sorted(used)))
    return usage


def _addresses_in_use(registration: Registration) -> set[str]:
    """Return the addresses in a prefix's manifests, or none if it was deleted. Raise if it is unreachable."""
    prefix = Path(registration.prefix)
    siblings = os.listdir(prefix.parent)
    if prefix.name not in siblings or not os.listdir(prefix):
        if registration.host != os.uname().nodename:
            raise ComposerError(f"it was built on {registration.host}")
        if registration.mount != store.mount_point(str(prefix.parent)):
            raise ComposerError(f"{registration.mount} is no longer mounted in the same place")
        if has_leftovers(prefix):
            raise ComposerError("a build of it was interrupted")
        return set()
    used = used_addresses(manifest.load(prefix))
    if os.path.lexists(prefix / PREVIOUS):
        # Read the current manifest again, because a rollback may have just swapped the two.
        for name in (PREVIOUS, MANIFEST):
            used |= used_addresses(manifest.load(prefix, name))
    return used


def _unreachable_finding(registration: Registration, error: Exception) -> Finding:
    reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
    message = f"kept the files of {registration.prefix}, which cannot be reached ({reason})"
    hint = f"if it is gone for good: composer gc --forget {quote(registration.prefix)}"
    return Finding("prefix-unreachable", "note", message, hint)


def _describe_entry(entry: Path, prefixes: list[str]) -> StoreEntry:
    statuses = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(entry) for name in names)
    size = sum({status.st_ino: status.st_size for status in statuses}.values())
    origin = entry / store.ORIGIN
    archive = os.fsdecode(origin.read_bytes()) if origin.is_file() else entry.name
    return StoreEntry(archive, str(entry), size, prefixes)
