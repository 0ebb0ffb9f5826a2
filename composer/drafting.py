"""The slow half of a build: sources -> candidates -> resolution -> draft. A cached draft skips it."""

import os
from functools import partial
from pathlib import Path

from composer import shipped
from composer.errors import ComposerError
from composer.findings import abridge
from composer.inputs.record import Record, recording
from composer.lock.digests import file_digests
from composer.lock.file import current_lock
from composer.plan import cached
from composer.plan.draft import STAND_IN, Draft, is_plain
from composer.plan.planner import make_draft
from composer.resolve.resolution import Resolution
from composer.resolve.resolver import resolve
from composer.resolve.stocktaking import take_inventory
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.spec.toml_text import is_shipped
from composer.store.access import Unpacker, borrow


def draft_anew(request: cached.Order, lock: Lock | None, unpacker: Unpacker, *, remember: bool) -> Draft:
    """Resolve and plan from scratch, recording the inputs. Cache the result only if `remember` is set."""
    with recording() as record:
        cached.note_own_files()
        resolution = resolve_under(request.profile, lock, unpacker)
        digests = file_digests(resolution, remember=remember)
        prefix = STAND_IN if _is_relocatable(request.prefix, resolution) else request.prefix
        draft = make_draft(resolution, prefix, request.mode, digests)
        if request.active_environment:
            from composer.diagnose.doctor.wheels import overridden_by

            draft = draft._replace(advice=overridden_by(draft.plan, os.environ))
    _check_inputs_unchanged(record)
    if remember:
        cached.remember(request, lock, draft, record)
    return draft


def resolve_under(
    profile: Profile, lock: Lock | None, unpacker: Unpacker = borrow, *, files: bool = True
) -> Resolution:
    """Resolve a profile under `lock`. Every resolution goes through here.

    The default unpacker does not write to the store, and its files may last only as long as this process.
    A caller that links to them must pass one that unpacks to the store. With `files=False`, the result
    cannot be used for a plan.
    """
    inventory = take_inventory(profile)
    if not any(source.kind == "archives" for source in inventory.sources):
        return resolve(profile, inventory, lock)
    from composer.store.choosing import settle

    return settle(inventory, partial(resolve, profile, lock=lock), unpacker, files=files)


def resolve_profile(profile: Profile, unpacker: Unpacker = borrow, *, files: bool = True) -> Resolution:
    """Resolve a profile under its own lock, if it has one."""
    return resolve_under(profile, current_lock(profile), unpacker, files=files)


def _is_relocatable(prefix: Path, resolution: Resolution) -> bool:
    """Return True if a placeholder prefix is safe. A user's template might do more than print the path."""
    own = (choice for choice in resolution.choices.values() if not is_shipped(choice.candidate.recipe.path))
    return is_plain(prefix) and not any(output.generated for choice in own for output in choice.outputs)


def _check_inputs_unchanged(record: Record) -> None:
    shipped_directories = f"{shipped.PACKAGE}/", f"{shipped.RECIPES}/"
    if paths := [path for path in record.rewritten() if not path.startswith(shipped_directories)]:
        message = f"{abridge(paths)} changed while the build was reading it"
        raise ComposerError(message, "let the package manager finish, and build again")
