"""A build from start to end: profile -> draft -> plan -> prefix."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer.pipeline.cache import BuildRequest, load_plan
from composer.pipeline.lockfile import (
    current_lock,
    report_changes,
    require_unchanged,
    required_lock,
    rollback_finding,
    update_lock,
)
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
    lock = required_lock(profile) if locked else current_lock(profile)
    with open_store() as store:
        draft = _load_or_compute_draft(
            profile, lock, prefix, mode or default_mode(prefix), None if dry_run else store
        )
        if locked and lock:
            require_unchanged(profile, lock, draft.lock)
        plan = draft.relocate(prefix)
        check_no_overlap(plan, draft.sources)
        outcome = InstallResult(changed=False)
        if not dry_run:
            store.register(plan)
            outcome = install(plan)
    findings = (*plan.findings, *path_findings(plan), *outcome.findings)
    findings += (*report_changes(lock, draft.lock), *draft.relocate_findings(prefix, draft.advice))
    if write_lock and not (locked or dry_run):
        findings += update_lock(profile, lock, draft.lock)
    return BuildResult(replace(plan, findings=findings), outcome.changed)


def _load_or_compute_draft(
    profile: Profile, lock: Lock | None, prefix: Path, mode: LinkMode, store: Store | None
) -> RelocatablePlan:
    """Return the cached draft, or compute one. Without a `store`, write to neither store nor cache."""
    sources = tuple(default_sources()) if profile.sources is None else profile.sources
    request = BuildRequest(profile, sources, prefix, mode, active_environment(os.environ))
    if draft := load_plan(request, lock):
        return draft
    from composer.pipeline.resolving import compute_plan

    return compute_plan(
        request, lock, store.unpack_to_store if store else unpack_temporary, remember=store is not None
    )


def roll_back_prefix(prefix: Path) -> BuildResult:
    """Reinstall the prefix's previous plan."""

    with open_store() as store:
        plan = previous_plan(prefix)
        store.register(plan)
        outcome = install(plan)
    findings = (*outcome.findings, rollback_finding(plan))
    return BuildResult(replace(plan, findings=findings), outcome.changed)
