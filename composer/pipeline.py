"""A build from start to end: profile -> draft -> plan -> prefix."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer.lock import file as lock_file
from composer.plan import cached
from composer.plan.draft import RelocatablePlan
from composer.plan.model import Plan
from composer.sources.usual import active_environment, default_sources
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.store import access
from composer.write.apart import check_no_overlap
from composer.write.destination import check_destination, path_findings, prefix_path
from composer.write.install import InstallResult, install
from composer.write.manifest import default_mode


class BuildResult(NamedTuple):
    plan: Plan
    changed: bool


def build_prefix(
    profile: Profile,
    output: Path | None = None,
    mode: str | None = None,
    *,
    locked: bool = False,
    dry_run: bool = False,
    write_lock: bool = True,
) -> BuildResult:
    """Plan a profile, install the plan into its prefix and update the lock."""
    prefix = prefix_path(output or profile.default_prefix)
    check_destination(prefix)
    lock = lock_file.required_lock(profile) if locked else lock_file.current_lock(profile)
    with access.open_store() as store:
        draft = _load_or_compute_draft(
            profile, lock, prefix, mode or default_mode(prefix), None if dry_run else store
        )
        if locked and lock:
            lock_file.require_unchanged(profile, lock, draft.lock)
        plan = draft.relocate(prefix)
        check_no_overlap(plan, draft.sources)
        outcome = InstallResult(changed=False)
        if not dry_run:
            store.register(plan)
            outcome = install(plan)
    findings = (*plan.findings, *path_findings(plan), *outcome.findings)
    findings += (*lock_file.report_changes(lock, draft.lock), *draft.relocate_findings(prefix, draft.advice))
    if write_lock and not (locked or dry_run):
        findings += lock_file.update_lock(profile, lock, draft.lock)
    return BuildResult(replace(plan, findings=findings), outcome.changed)


def _load_or_compute_draft(
    profile: Profile, lock: Lock | None, prefix: Path, mode: str, store: access.Store | None
) -> RelocatablePlan:
    """Return the cached draft, or compute one. Without a `store`, write to neither store nor cache."""
    sources = tuple(default_sources()) if profile.sources is None else profile.sources
    request = cached.BuildRequest(profile, sources, prefix, mode, active_environment(os.environ))
    if draft := cached.load_plan(request, lock):
        return draft
    from composer.drafting import compute_plan

    return compute_plan(
        request, lock, store.unpack_to_store if store else access.unpack_temporary, remember=store is not None
    )


def roll_back_prefix(prefix: Path) -> BuildResult:
    """Reinstall the prefix's previous plan."""
    from composer.write.rollback import previous_plan

    with access.open_store() as store:
        plan = previous_plan(prefix)
        store.register(plan)
        outcome = install(plan)
    findings = (*outcome.findings, lock_file.rollback_finding(plan))
    return BuildResult(replace(plan, findings=findings), outcome.changed)
