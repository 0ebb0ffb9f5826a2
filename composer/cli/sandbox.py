"""`composer run --sandbox`: find or make the target's root, and enter it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from composer.cli import output
from composer.cli.fetch import fetch_first
from composer.cli.options import BuildOptions, open_as_profile, profile_of
from composer.errors import ComposerError
from composer.layout import is_root
from composer.prefix import manifest
from composer.prefix.model import Plan
from composer.rootfs import sandbox
from composer.rootfs.binds import parse_bind
from composer.spec.profile import Profile, RootBase


class NotInSandbox(ComposerError):
    exit_code = 127


def sandbox_argv(
    target: str | None,
    build: BuildOptions,
    command: Sequence[str],
    use_gpu: bool,
    driver: str | None,
    paths: Sequence[str],
) -> list[str]:
    """Return the bubblewrap command line that runs `command`, or a shell, in the target's root."""
    requested = list(map(parse_bind, paths))
    program = sandbox.find_bubblewrap()
    # Load the profile first: its data may say where the driver is.
    profile, prefix = _open_sandbox_target(target, build)
    libraries = None if driver is None else Path(os.path.expanduser(driver))
    gpu = sandbox.find_gpu(os.environ, libraries) if use_gpu else None
    output.findings(gpu.findings if gpu else ())
    root, lock_options = _acquire_root(profile, prefix) if profile else (Path(target or "").resolve(), [])
    variables = sandbox.sandbox_environment(root, os.environ, gpu)
    binds = sandbox.sandbox_binds(root, Path.cwd(), requested, gpu)
    argv = list(command) or ["bash" if sandbox.has_program(root, binds, "bash", variables, gpu) else "sh"]
    options = sandbox.bubblewrap_options(root, binds, variables, gpu)
    if not sandbox.has_program(root, binds, argv[0], variables, gpu):
        hint = "name its package in [chroot] packages, or the file in [chroot] programs"
        raise NotInSandbox(f"cannot run {argv[0]}: the sandbox has no such program", hint)
    return [program, *lock_options, *options, "--", *argv]


def _open_sandbox_target(target: str | None, build: BuildOptions) -> tuple[Profile | None, Plan | None]:
    """Return the profile to make a root from, unless the target is one, and the target if it is a prefix."""
    if target is not None and is_root(Path(target)):
        build.refuse_for(target)
        return None, None
    if target is not None and manifest.is_prefix_after_restore(Path(target)):
        build.refuse_for(target)
        prefix = manifest.load(Path(target))
        return _load_prefix_profile(prefix), prefix
    profile = open_as_profile(target, architectures=build.architectures)
    profile = fetch_first(profile, locked=build.locked) if build.fetch else profile
    if build.locked:
        from composer.pipeline.resolving import require_locked

        require_locked(profile)
    return profile, None


def _acquire_root(profile: Profile, prefix: Plan | None) -> tuple[Path, list[str]]:
    """Build or reuse a cached root. Return it and the options that keep it locked while the sandbox runs."""
    from composer.rootfs.chroot import cached_root
    from composer.rootfs.planner import plan_root
    from composer.store.store import open_store

    # Archives are kept in the store, or each run would unpack them again.
    with open_store() as store:
        root = plan_root(profile, store.unpack_to_store)
        if prefix and _component_keys(prefix) != _component_keys(root.prefix):
            message = (
                f"{profile.label} no longer matches {prefix.prefix}, and a sandbox is made from the profile"
            )
            raise ComposerError(message, "build the prefix again, or give the profile as TARGET")
        path, lock_fd, is_new = cached_root(root)
    output.findings(root.findings if is_new else ())
    os.set_inheritable(lock_fd, True)
    return path, ["--sync-fd", str(lock_fd)]


def _load_prefix_profile(prefix: Plan) -> Profile:
    if prefix.is_for_root:
        message = "that prefix is part of a root, and does not record the profile that a sandbox is made from"
        raise ComposerError(message, "give the root or the profile as TARGET")
    profile = profile_of(prefix)
    return replace(profile, chroot=replace(profile.chroot, base=RootBase.BUILD))


def _component_keys(plan: Plan) -> set[tuple[object, ...]]:
    return {(item.name, item.version, item.cuda, *item.outputs) for item in plan.components}
