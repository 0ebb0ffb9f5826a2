"""The slow half of a build: sources -> candidates -> resolution -> draft. A cached draft skips it."""

import os
from functools import partial
from pathlib import Path

from composer import shipped
from composer.errors import ComposerError
from composer.findings import abbreviate_list
from composer.inputs.record import InputRecord, recording
from composer.lock.digests import file_digests
from composer.lock.file import current_lock
from composer.plan import cached
from composer.plan.draft import PLACEHOLDER_PREFIX, RelocatablePlan, needs_no_quoting
from composer.plan.planner import make_plan
from composer.resolve.resolution import Resolution
from composer.resolve.resolver import resolve
from composer.resolve.stocktaking import load_inventory
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.toml_text import is_shipped
from composer.store.access import Unpacker, unpack_temporary


def compute_plan(
    request: cached.BuildRequest, lock: Lock | None, unpacker: Unpacker, *, remember: bool
) -> RelocatablePlan:
    """Resolve and plan from scratch, recording the inputs. Cache the result only if `remember` is set."""
    with recording() as record:
        cached.track_own_files()
        resolution = resolve_with_lock(request.profile, lock, unpacker)
        digests = file_digests(resolution, remember=remember)
        prefix = PLACEHOLDER_PREFIX if _is_relocatable(request.prefix, resolution) else request.prefix
        draft = make_plan(resolution, prefix, request.mode, digests)
        if request.active_environment:
            from composer.diagnose.doctor.wheels import prefix_override_findings

            draft = draft._replace(advice=prefix_override_findings(draft.plan, os.environ))
    _check_inputs_unchanged(record)
    if remember:
        cached.save_plan(request, lock, draft, record)
    return draft


def resolve_with_lock(
    profile: Profile, lock: Lock | None, unpacker: Unpacker = unpack_temporary, *, files: bool = True
) -> Resolution:
    """Resolve a profile under `lock`. Every resolution goes through here.

    The default unpacker does not write to the store, and its files may last only as long as this process.
    A caller that links to them must pass one that unpacks to the store. With `files=False`, the result
    cannot be used for a plan.
    """
    inventory = load_inventory(profile)
    if not any(source.kind == "archives" for source in inventory.sources):
        return resolve(profile, inventory, lock)
    from composer.store.choosing import resolve_with_archives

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
    shipped_directories = f"{shipped.PACKAGE}/", f"{shipped.RECIPES}/"
    if paths := [path for path in record.changed_files() if not path.startswith(shipped_directories)]:
        message = f"{abbreviate_list(paths)} changed while the build was reading it"
        raise ComposerError(message, "let the package manager finish, and build again")
