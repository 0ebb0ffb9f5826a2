"""A build from start to end: profile -> draft -> plan -> prefix."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer.lock import file as lock_file
from composer.plan import cached
from composer.plan.draft import Draft
from composer.plan.model import Plan
from composer.sources.usual import active_environment, usual_places
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.store import access
from composer.write.apart import check_apart
from composer.write.destination import check_destination, path_findings, prefix_path
from composer.write.install import Outcome, install
from composer.write.manifest import mode_to_keep


class Build(NamedTuple):
    plan: Plan
    changed: bool


def build(
    profile: Profile,
    output: Path | None = None,
    mode: str | None = None,
    *,
    locked: bool = False,
    dry_run: bool = False,
    write_lock: bool = True,
) -> Build:
    """Plan a profile, install the plan into its prefix and update the lock."""
    prefix = prefix_path(output or profile.default_prefix)
    check_destination(prefix)
    lock = lock_file.required_lock(profile) if locked else lock_file.current_lock(profile)
    with access.writing() as store:
        draft = _load_or_compute_draft(
            profile, lock, prefix, mode or mode_to_keep(prefix), None if dry_run else store
        )
        if locked and lock:
            lock_file.refuse_changes(profile, lock, draft.lock)
        plan = draft.placed(prefix)
        check_apart(plan, draft.sources)
        outcome = Outcome(changed=False)
        if not dry_run:
            store.register(plan)
            outcome = install(plan)
    findings = (*plan.findings, *path_findings(plan), *outcome.findings)
    findings += (*lock_file.report_changes(lock, draft.lock), *draft.worded_for(prefix, draft.advice))
    if write_lock and not (locked or dry_run):
        findings += lock_file.update(profile, lock, draft.lock)
    return Build(replace(plan, findings=findings), outcome.changed)


def _load_or_compute_draft(
    profile: Profile, lock: Lock | None, prefix: Path, mode: str, store: access.Store | None
) -> Draft:
    """Return the cached draft, or compute one. Without a `store`, write to neither store nor cache."""
    sources = tuple(usual_places()) if profile.sources is None else profile.sources
    request = cached.Order(profile, sources, prefix, mode, active_environment(os.environ))
    if draft := cached.recall(request, lock):
        return draft
    from composer.drafting import draft_anew

    return draft_anew(request, lock, store.keep if store else access.borrow, remember=store is not None)


def rollback(prefix: Path) -> Build:
    """Reinstall the prefix's previous plan."""
    from composer.write.rollback import previous_plan

    with access.writing() as store:
        plan = previous_plan(prefix)
        store.register(plan)
        outcome = install(plan)
    findings = (*outcome.findings, lock_file.after_rollback(plan))
    return Build(replace(plan, findings=findings), outcome.changed)
