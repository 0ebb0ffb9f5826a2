"""A build from start to end: profile -> plan -> prefix."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer.pipeline import lockfile
from composer.pipeline.cache import BuildRequest, load_plan
from composer.prefix.destination import check_destination, check_no_overlap, path_findings, prefix_path
from composer.prefix.install import InstallResult, install, previous_plan
from composer.prefix.manifest import default_mode
from composer.prefix.model import LinkMode, Plan
from composer.prefix.relocate import RelocatablePlan
from composer.sources.defaults import active_environment, default_sources
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.store.store import Store, open_store, unpack_temporary


class BuildResult(NamedTuple):
    plan: Plan
    changed: bool


def build_prefix(
    profile: Profile,
    output: Path | None = None,
    mode: LinkMode | None = None,
    *,
    locked: bool = False,
    dry_run: bool = False,
    write_lock: bool = True,
) -> BuildResult:
    """Plan a profile, install the plan into its prefix and update the lock."""
    prefix = prefix_path(output or profile.default_prefix)
    check_destination(prefix)
    lock = lockfile.required_lock(profile) if locked else lockfile.current_lock(profile)
    mode = mode or default_mode(prefix)
    with open_store() as store:
        planned = _load_or_compute_plan(profile, lock, prefix, mode, None if dry_run else store)
        if locked and lock:
            lockfile.require_unchanged(profile, lock, planned.lock)
        plan = planned.relocate(prefix)
        check_no_overlap(plan, planned.sources)
        outcome = InstallResult(changed=False)
        if not dry_run:
            store.register(plan)
            outcome = install(plan)
    findings = (*plan.findings, *path_findings(plan), *outcome.findings)
    findings += (
        *lockfile.report_changes(lock, planned.lock),
        *planned.relocate_findings(prefix, planned.advice),
    )
    if write_lock and not (locked or dry_run):
        findings += lockfile.update_lock(profile, lock, planned.lock)
    return BuildResult(replace(plan, findings=findings), outcome.changed)


def _load_or_compute_plan(
    profile: Profile, lock: Lock | None, prefix: Path, mode: LinkMode, store: Store | None
) -> RelocatablePlan:
    """Return the cached plan, or compute one. Without a `store`, write to neither store nor cache."""
    sources = tuple(default_sources()) if profile.sources is None else profile.sources
    request = BuildRequest(profile, sources, prefix, mode, active_environment(os.environ))
    if cached := load_plan(request, lock):
        return cached
    from composer.pipeline.resolving import compute_plan

    unpacker = store.unpack_to_store if store else unpack_temporary
    return compute_plan(request, lock, unpacker, save_cache=store is not None)


def roll_back_prefix(prefix: Path) -> BuildResult:
    """Reinstall the prefix's previous plan."""

    with open_store() as store:
        plan = previous_plan(prefix)
        store.register(plan)
        outcome = install(plan)
    findings = (*outcome.findings, lockfile.rollback_finding(plan))
    return BuildResult(replace(plan, findings=findings), outcome.changed)
