"""The slow half of a build: resolving, planning and locking a profile. A cached plan skips it."""

import os
from functools import partial
from pathlib import Path

from composer import dirs
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.fs.tracked import InputRecord, recording
from composer.inventory.inventory import load_inventory
from composer.pipeline.cache import BuildRequest, save_plan, track_own_files
from composer.pipeline.lockfile import current_lock, replaceable_lock, require_lock_path, write_lock
from composer.plan.planner import make_plan
from composer.prefix.relocate import PLACEHOLDER_PREFIX, RelocatablePlan, needs_no_quoting
from composer.resolve.locking import file_digests, make_lock
from composer.resolve.problem import Resolution
from composer.resolve.resolver import resolve, resolve_with_archives
from composer.spec.data import using_data
from composer.spec.fields import SourceKind
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.toml import is_shipped
from composer.store.store import Unpacker, unpack_temporary


def compute_plan(
    request: BuildRequest, lock: Lock | None, unpacker: Unpacker, *, save_cache: bool
) -> RelocatablePlan:
    """Resolve and plan from scratch, recording the inputs. Cache the result only if `save_cache` is set."""
    # Read the user's data again, now that reads are recorded.
    with recording() as record, using_data(request.profile.recipe_directories):
        track_own_files()
        resolution = resolve_with_lock(request.profile, lock, unpacker)
        digests = file_digests(resolution, save_cache=save_cache)
        prefix = PLACEHOLDER_PREFIX if _is_relocatable(request.prefix, resolution) else request.prefix
        planned = make_plan(resolution, prefix, request.mode, digests)
        if request.active_environment:
            from composer.plan.shadowing import prefix_override_findings

            planned = planned._replace(advice=prefix_override_findings(planned.plan, os.environ))
    _check_inputs_unchanged(record)
    if save_cache:
        save_plan(request, lock, planned, record)
    return planned


def resolve_with_lock(
    profile: Profile, lock: Lock | None, unpacker: Unpacker = unpack_temporary, *, files: bool = True
) -> Resolution:
    """Resolve a profile under `lock`. Every resolution goes through here.

    The default unpacker does not write to the store, and its files may last only as long as this process.
    A caller that links to them must pass one that unpacks to the store. With `files=False`, the result
    cannot be used for a plan.
    """
    inventory = load_inventory(profile)
    if not any(source.kind == SourceKind.ARCHIVES for source in inventory.sources):
        return resolve(profile, inventory, lock)

    return resolve_with_archives(inventory, partial(resolve, profile, lock=lock), unpacker, files=files)


def resolve_profile(
    profile: Profile, unpacker: Unpacker = unpack_temporary, *, files: bool = True
) -> Resolution:
    """Resolve a profile under its own lock, if it has one."""
    return resolve_with_lock(profile, current_lock(profile), unpacker, files=files)


def _is_relocatable(prefix: Path, resolution: Resolution) -> bool:
    """Return True if a placeholder prefix is safe. A user's template might do more than print the path."""
    own = (choice for choice in resolution.choices.values() if not is_shipped(choice.candidate.recipe.path))
    return needs_no_quoting(prefix) and not any(
        output.generated for choice in own for output in choice.outputs
    )


def _check_inputs_unchanged(record: InputRecord) -> None:
    shipped_directories = f"{dirs.PACKAGE}/", f"{dirs.RECIPES}/"
    if paths := [path for path in record.changed_files() if not path.startswith(shipped_directories)]:
        message = f"{abbreviate_list(paths)} changed while the build was reading it"
        raise ComposerError(message, "let the package manager finish, and build again")


def lock_profile(profile: Profile, *, update: bool) -> tuple[Lock | None, Lock, tuple[Finding, ...]]:
    """Write the profile's lock. Return the old lock, the new lock and the resolution's findings."""
    path = require_lock_path(profile)
    old = replaceable_lock(profile) if update else current_lock(profile)
    resolution = resolve_with_lock(profile, None if update else old)
    new = make_lock(resolution, file_digests(resolution, save_cache=True))
    if old != new:
        write_lock(path, new)
    return old, new, resolution.findings


def preview_lock(profile: Profile) -> Lock:
    resolution = resolve_profile(profile)
    return make_lock(resolution, file_digests(resolution, save_cache=False))
