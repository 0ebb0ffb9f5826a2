"""A build from start to end: profile -> plan -> prefix."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer import dirs
from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs.files import leads_elsewhere
from composer.layout import is_prefix
from composer.pipeline import lockfile
from composer.pipeline.cache import build_request, load_plan
from composer.prefix import manifest
from composer.prefix.destination import (
    check_destination,
    check_no_overlap,
    check_writable,
    path_findings,
    prefix_path,
)
from composer.prefix.install import InstallResult, install
from composer.prefix.model import LinkMode, Plan
from composer.prefix.relocate import RelocatablePlan
from composer.project.directory import project_directory
from composer.project.environment import environment_for
from composer.project.packages import output_stem
from composer.spec.lock import Lock, changed_files
from composer.spec.profile import Profile
from composer.store import outputs
from composer.store.store import Store, open_store, unpack_temporary


class BuildResult(NamedTuple):
    plan: Plan
    changed: bool
    wrote_lock: bool = False


def default_prefix(profile: Profile) -> Path:
    """Return STEM.prefix. That of `auto` lies outside the project, and is one for each Python environment."""
    if not profile.is_auto:
        return Path(f"{output_stem(profile)}.prefix")
    return output_stem(profile, _environment_path(profile))


def _environment_path(profile: Profile) -> str:
    environment = environment_for(profile)
    return os.path.realpath(environment.path) if environment else ""


def writable_default_prefix(profile: Profile) -> Path:
    """Return the default prefix. A link there is followed only to a prefix that this profile was built in."""
    path = dirs.require_home(default_prefix(profile), "XDG_DATA_HOME")
    if leads_elsewhere(path):
        real = Path(os.path.realpath(path))
        built = manifest.load(real, entries=False) if manifest.is_prefix_after_restore(real) else None
        if not built or os.path.realpath(built.profile) != os.path.realpath(profile.path):
            name = profile.stem if profile.is_shipped else str(profile.path)
            command = shlex.join(["composer", "build", name, "-o", str(real)])
            message = f"{path} is a link to {real}, where {profile.label} has not been built"
            raise ComposerError(message, f"delete the link, or to build there, run: {command}")
    return path


def build_prefix(
    profile: Profile,
    output: Path | None = None,
    mode: LinkMode | None = None,
    *,
    locked: bool = False,
    dry_run: bool = False,
    write_lock: bool = True,
    force: bool = False,
) -> BuildResult:
    """Plan a profile, install the plan into its prefix and update the lock. `force` does both anew."""
    prefix = prefix_path(output or writable_default_prefix(profile))
    if profile.is_automatic and not is_prefix(prefix) and prefix.parent == dirs.auto_directory():
        check_writable(prefix, "set XDG_DATA_HOME to a directory that you can write to")
    check_destination(prefix)
    lock = lockfile.required_lock(profile) if locked else lockfile.current_lock(profile)
    before = manifest.load(prefix, entries=False) if manifest.is_prefix_after_restore(prefix) else None
    # A build that names no mode keeps the prefix's, so that copies do not turn into links.
    mode = mode or (before.mode if before else LinkMode.SYMLINK)
    with open_store() as store:
        planned = _load_or_compute_plan(profile, lock, prefix, mode, None if dry_run else store, force)
        if locked and lock and changed_files(lock, planned.lock):
            from composer.pipeline.resolving import require_locked

            require_locked(profile)
        plan = planned.relocate(prefix)
        check_no_overlap(plan, planned.sources)
        outcome = InstallResult(changed=False)
        if not dry_run:
            store.register(plan)
            _remember(profile, prefix, output is None)
            outcome = install(plan, profile.keep, force=force, checksum=planned.checksum)
    findings = (*plan.findings, *path_findings(plan), *outcome.findings)
    findings += (
        *lockfile.report_changes(None if locked else lock, planned.lock),
        *planned.relocate_findings(prefix, planned.advice),
    )
    if before and before.cuda != plan.cuda:
        message = f"the CUDA of {prefix} changes from {before.cuda or 'none'} to {plan.cuda or 'none'}"
        findings += (Finding("cuda-changed", "note", message),)
    may_write = write_lock and not (locked or dry_run) and profile.lock_path is not None
    failures = lockfile.update_lock(profile, lock, planned.lock) if may_write else ()
    wrote_lock = may_write and lock != planned.lock and not failures
    return BuildResult(replace(plan, findings=findings + failures), outcome.changed, wrote_lock)


def _remember(profile: Profile, prefix: Path, is_default: bool) -> None:
    if is_default and profile.is_auto:
        outputs.remember(prefix, str(profile.path), str(project_directory()), _environment_path(profile))
    elif prefix.parent != dirs.auto_directory():  # those keep the record of their project
        outputs.remember(prefix, str(profile.path))


def _load_or_compute_plan(
    profile: Profile, lock: Lock | None, prefix: Path, mode: LinkMode, store: Store | None, force: bool
) -> RelocatablePlan:
    """Return the cached plan, or compute one. Without a `store`, write to neither store nor cache."""
    request = build_request(profile, prefix, mode)
    cached = None if force else load_plan(request, lock)
    if cached and (store is None or store.holds(cached.plan)):
        return cached
    from composer.pipeline.resolving import compute_plan

    unpacker = store.unpack_to_store if store else unpack_temporary
    return compute_plan(request, lock, unpacker, save_cache=store is not None)
