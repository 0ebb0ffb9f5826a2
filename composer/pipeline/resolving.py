"""The slow half of a build: resolving, planning and locking a profile. A cached plan skips it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from composer import dirs
from composer.errors import ComposerError, NoGpu
from composer.findings import Finding, abbreviate_list
from composer.fs.tracked import InputRecord, recording
from composer.inventory.loading import load_inventory
from composer.pipeline.cache import BuildRequest, save_plan, track_own_files
from composer.pipeline.lockfile import (
    LockMismatch,
    current_lock,
    replaceable_lock,
    require_lock_path,
    required_lock,
    write_lock,
)
from composer.pipeline.wheel_inputs import wheel_inputs
from composer.plan.libraries import Unloadable
from composer.plan.planner import make_plan
from composer.prefix.model import Plan
from composer.prefix.relocate import PLACEHOLDER_PREFIX, RelocatablePlan, needs_no_quoting
from composer.project.following import describe_needs, follow_frameworks
from composer.project.packages import fetch_command
from composer.resolve.downloads import can_fetch
from composer.resolve.install_hint import build_install_hint
from composer.resolve.lacking import diagnose_lock
from composer.resolve.locking import file_digests, make_lock
from composer.resolve.problem import Resolution
from composer.resolve.resolver import resolve, resolve_with_archives
from composer.resolve.rules import local_gpu_findings
from composer.spec.data import using_data
from composer.spec.fields import NATIVE, SourceKind, merge_architectures
from composer.spec.lock import Lock, changed_files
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
        resolution, planned = _plan_what_loads(request, lock, unpacker, save_cache)
        planned = planned._replace(advice=tuple(_advice(request, resolution, planned.plan)))
        wheels = wheel_inputs(record)
    _check_inputs_unchanged(record)
    if save_cache:
        save_plan(request, lock, planned, record, wheels)
    return planned


def _plan_what_loads(
    request: BuildRequest, lock: Lock | None, unpacker: Unpacker, save_cache: bool
) -> tuple[Resolution, RelocatablePlan]:
    """Resolve and plan. An automatic profile tries again without the components that would not load."""
    profile, findings = request.profile, list[Finding]()
    while True:
        resolution = resolve_with_lock(profile, lock, unpacker)
        resolution = replace(resolution, findings=(*resolution.findings, *findings))
        digests = file_digests(resolution, save_cache=save_cache)
        prefix = PLACEHOLDER_PREFIX if _is_relocatable(request.prefix, resolution) else request.prefix
        try:
            return resolution, make_plan(resolution, prefix, request.mode, digests)
        except Unloadable as error:
            if not profile.is_automatic:
                raise
            profile = replace(profile, excluded=profile.excluded.union(error.components))
            for name, need in error.components.items():
                findings.append(
                    Finding("component-cannot-load", "warning", f"left out {name}: {need}", error.hint)
                )


def _advice(request: BuildRequest, resolution: Resolution, plan: Plan) -> Iterator[Finding]:
    """Yield the findings about this machine and this Python environment, which are not the prefix's own."""
    if request.environment:
        from composer.plan.shadowing import prefix_override_findings

        yield from prefix_override_findings(plan, request.environment.sites)
    installed = (
        resolution.problem.frameworks.installed if resolution.cuda and not request.profile.frameworks else ()
    )
    if others := [one for one in installed if one.majors and resolution.major not in one.majors]:
        message = f"the prefix has CUDA {plan.cuda}, but {', and '.join(describe_needs(others))}"
        hint = f'to use them together, add frameworks = ["{others[0].name}"], or name no profile'
        yield Finding("framework-other-cuda", "note", message, hint)
    chosen = {name: choice.candidate for name, choice in resolution.choices.items()}
    yield from local_gpu_findings(resolution.profile, resolution.catalogue.rules, chosen)


def resolve_with_lock(
    profile: Profile, lock: Lock | None, unpacker: Unpacker = unpack_temporary, *, files: bool = True
) -> Resolution:
    """Resolve a profile under `lock`. Every resolution goes through here.

    The default unpacker does not write to the store, and its files may last only as long as this process.
    A caller that links to them must pass one that unpacks to the store. With `files=False`, the result
    cannot be used for a plan.
    """
    inventory = load_inventory(profile)
    profile, frameworks = follow_frameworks(_with_local_gpus(profile), inventory.catalogue)
    resolve_in = partial(resolve, profile, lock=lock, frameworks=frameworks)
    if not any(source.kind == SourceKind.ARCHIVES for source in inventory.sources):
        return resolve_in(inventory)
    return resolve_with_archives(profile, inventory, resolve_in, unpacker, files=files)


def _with_local_gpus(profile: Profile) -> Profile:
    """Return the profile with `native` replaced by the architectures of this machine's GPUs."""
    if NATIVE not in profile.architectures:
        return profile
    from composer.host.device import local_architectures

    if not (local := local_architectures()):
        raise NoGpu
    return replace(profile, architectures=merge_architectures({*profile.architectures, *local} - {NATIVE}))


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


def require_locked(profile: Profile) -> None:
    """Fail unless the profile resolves to the files of its lock, with the command that installs those."""
    lock = required_lock(profile)
    resolution = resolve_with_lock(profile, lock)
    if changes := changed_files(lock, make_lock(resolution, file_digests(resolution, save_cache=False))):
        lacking = diagnose_lock(resolution.problem.context, exact=True)
        hint = build_install_hint(lacking, exact=True) if lacking else None
        command = hint.command if hint and not hint.unfixable else ""
        fetch = fetch_command(profile, "--locked") if lacking and can_fetch(lacking, exact=True) else ""
        raise LockMismatch(profile, changes, command, fetch)


def preview_lock(profile: Profile) -> Lock:
    resolution = resolve_profile(profile)
    return make_lock(resolution, file_digests(resolution, save_cache=False))
