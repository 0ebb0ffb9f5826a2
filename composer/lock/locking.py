"""Lock a profile without building it."""

from composer.drafting import resolve_profile, resolve_with_lock
from composer.findings import Finding
from composer.lock import file as lock_file
from composer.lock.digests import file_digests
from composer.lock.record import make_lock
from composer.spec.lock import Lock
from composer.spec.profile import Profile


def lock_profile(profile: Profile, *, update: bool) -> tuple[Lock | None, Lock, tuple[Finding, ...]]:
    """Write the profile's lock. Return the old lock, the new lock and the resolution's findings."""
    path = lock_file.require_lock_path(profile)
    old = lock_file.replaceable_lock(profile) if update else lock_file.current_lock(profile)
    resolution = resolve_with_lock(profile, None if update else old)
    new = make_lock(resolution, file_digests(resolution, remember=True))
    if old != new:
        lock_file.write_lock(path, new)
    return old, new, resolution.findings


def preview_lock(profile: Profile) -> Lock:
    resolution = resolve_profile(profile)
    return make_lock(resolution, file_digests(resolution, remember=False))
