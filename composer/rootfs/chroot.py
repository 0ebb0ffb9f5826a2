"""Write a root to a directory or to the sandbox cache, or add a prefix to another tool's root."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer import dirs, log
from composer.elf.reader import read_elf
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.fs.atomic import directory_lock
from composer.fs.sysroot import Sysroot
from composer.layout import MANIFEST, ROOT_RECORD, is_root
from composer.prefix.model import EntryKind, LinkMode, Plan
from composer.resolve.problem import Resolution
from composer.rootfs import write
from composer.rootfs.compiler import choose_packaged_compiler
from composer.rootfs.installed import InstalledSystem
from composer.rootfs.model import RootEntry, RootPlan, RootTree, entries_fingerprint, roots_directory
from composer.rootfs.planner import plan_root, plan_root_prefix, prefix_root_entries, resolve_for_root
from composer.rootfs.system import BaseSystem, SystemLibraries
from composer.spec.facts import is_driver_library
from composer.spec.fields import PACKAGE_DATABASES
from composer.spec.profile import Profile, SourceSpec


class AddedPrefix(NamedTuple):
    """The result of adding a prefix to an existing root."""

    prefix: Plan
    entries: Mapping[str, RootEntry]
    findings: tuple[Finding, ...]


def make_root(profile: Profile, target: Path) -> RootPlan:
    """Plan the profile's root, write it to `target` and return the plan."""
    write.check_root_destination(target)
    root = plan_root(profile)
    write.check_outside_sources(target, root.entries, root.prefix, root.resolution)
    with directory_lock(target):
        write.write_tree(root.entries, target, ROOT_RECORD, check=write.check_root_destination)
    return root


def cached_root(root: RootPlan) -> tuple[Path, int, bool]:
    """Cache the root. Return its path, a descriptor that blocks its removal, and whether it is new.

    Each profile keeps one root: older ones are removed once no sandbox is using them.
    """
    profile_key = hashlib.sha256(os.fsencode(root.resolution.profile.path)).hexdigest()[:16]
    target = roots_directory() / profile_key / entries_fingerprint(root.entries)
    dirs.require_home(target, "COMPOSER_CACHE")
    # One lock covers all of the profile's roots, because the others are removed under it.
    with directory_lock(target.parent):
        target.parent.mkdir(exist_ok=True)
        if is_new := not is_root(target):
            write.write_tree(root.entries, target, ROOT_RECORD, for_sandbox=True)
        log.debug("%s the sandbox's root %s", "made" if is_new else "reusing", target)
        lock_fd = os.open(target / ROOT_RECORD, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(lock_fd, fcntl.LOCK_SH)
        for other in target.parent.iterdir():
            if other != target and not other.is_symlink():
                _remove_if_idle(other)
    return target, lock_fd, is_new


def add_prefix(profile: Profile, directory: Path, mode: LinkMode) -> AddedPrefix:
    """Write the profile's prefix into `directory`, another tool's root or a staging directory."""
    if directory.exists() and not directory.is_dir():
        raise InvalidInput(f"{directory} is a file, not a directory", "give a root or a staging directory")
    if is_root(directory):
        raise ComposerError(f"{directory} is a root that composer made", "make it again with -o")
    system = InstalledSystem.from_path(directory) if directory.exists() else None
    target = _prefix_host_path(directory, profile.chroot.prefix)
    if system:
        _check_not_package_owned(system, target, profile.chroot.prefix)
    write.check_prefix_destination(target)
    if mode == LinkMode.SYMLINK and system and profile.sources is None:
        profile = replace(profile, sources=(SourceSpec(directory, str(directory)),))
    resolution = resolve_for_root(profile, [])
    # A staging directory has no libraries or compilers, so assume that the target's match this machine's.
    complete = BaseSystem(system) if system and system.find_library("libc.so.6") else None
    compiler = (
        choose_packaged_compiler(resolution, complete)[0]
        if complete and not resolution.host_compiler
        else None
    )
    libraries = SystemLibraries(complete, or_host=True) if complete else None
    plan = plan_root_prefix(resolution, mode, libraries, compiler)
    links = _symlink_targets(plan, resolution, directory, system) if mode == LinkMode.SYMLINK else {}
    prefix, entries = prefix_root_entries(plan, resolution, links)
    tree = RootTree()
    for path, entry in entries.items():
        tree.add(path, entry)
    write.check_outside_sources(target, entries, plan, resolution, into=True)
    for parent in reversed(target.parents):
        if not parent.exists():
            parent.mkdir(exist_ok=True)
            parent.chmod(0o755)  # whatever the umask: it may end up in a package
    with directory_lock(target):
        write.write_tree(tree.entries, target, MANIFEST, check=write.check_prefix_destination)
    findings = _library_findings(plan, complete) if complete else []
    return AddedPrefix(prefix, entries, (*plan.findings, *findings))


def _remove_if_idle(root: Path) -> None:
    with suppress(OSError), open(root / ROOT_RECORD, "rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (root / ROOT_RECORD).unlink()
    if not is_root(root):
        shutil.rmtree(root, ignore_errors=True)


def _prefix_host_path(directory: Path, prefix: str) -> Path:
    """Return the prefix's host path, resolving links such as /opt -> /var/opt inside `directory`."""
    root, parts = Sysroot(directory, confined=True), prefix.strip("/").split("/")
    location = root.path
    for count, part in enumerate(parts, start=1):
        inside = "/".join(parts[:count])
        location = root.resolve(inside) or os.path.join(location, part)
        if os.path.islink(location) or (os.path.exists(location) and not os.path.isdir(location)):
            message = f"/{inside} in {directory} is neither a directory nor a link to one in that root"
            raise ComposerError(message, "move it away, or choose another [chroot] prefix")
    return Path(location)


def _check_not_package_owned(system: InstalledSystem, target: Path, prefix: str) -> None:
    for package in system.packages.values():
        for path in system.paths(package):
            # A listed path counts even if it has been deleted: a reinstall would bring it back.
            if f"/{path}/".startswith(f"{prefix}/") or (
                target.name in path and f"{system.root.locate(path)}/".startswith(f"{target}/")
            ):
                message = f"{prefix} in {system.root.path} belongs to the package {package.name} (/{path})"
                raise ComposerError(message, 'set another place, such as [chroot] prefix = "/opt/composed"')


def _symlink_targets(
    plan: Plan, resolution: Resolution, directory: Path, system: InstalledSystem | None
) -> dict[str, str]:
    """Return each file's symlink target, as seen from inside the root."""
    systems = [source.path for source in resolution.sources if source.kind in PACKAGE_DATABASES]
    links = {}
    for path, entry in plan.entries.items():
        if entry.kind != EntryKind.FILE:
            continue
        choice = resolution.choices.get(entry.component)
        source = choice.candidate.source.path if choice else None
        tops = [Path(os.path.realpath(top)) for top in (directory, *systems) if top in (directory, source)]
        top = next((top for top in tops if Path(entry.value).is_relative_to(top)), None)
        inside = f"/{Path(entry.value).relative_to(top)}" if top else ""
        if not inside or (system and not system.root.resolve(inside)):
            message = f"a link to {entry.value} ({entry.package or path}) would be dangling in {directory}"
            raise ComposerError(message, "install it there and give that as --source, or use --mode copy")
        links[path] = inside
    return links


def _library_findings(plan: Plan, system: BaseSystem) -> list[Finding]:
    files = [entry.value for entry in plan.entries.values() if entry.is_sourced and not entry.optional]
    needed = {name for file in files if (elf := read_elf(file)) for name in elf.needed}
    needed -= {os.path.basename(path) for path in plan.entries}
    names = sorted(name for name in needed if not is_driver_library(name) and not system.find_library(name))
    message = f"the prefix needs libraries that {system.label} lacks: {abbreviate_list(names, 6)}"
    hint = "install their packages there"
    return [Finding("unresolved-in-root", "warning", message, hint)] if names else []
