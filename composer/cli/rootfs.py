"""The `chroot` and `export` commands, and `run --sandbox`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import click

from composer.cli import output
from composer.cli.options import enum_choice, json_option, open_profile, open_target, source_option
from composer.cli.output import format_size
from composer.errors import ComposerError, InvalidInput
from composer.findings import abbreviate_list
from composer.layout import ENV_SCRIPT, is_root
from composer.prefix.model import LinkMode, Plan
from composer.rootfs.model import roots_directory
from composer.rootfs.sandbox import (
    bubblewrap_options,
    find_bubblewrap,
    find_gpu,
    has_program,
    sandbox_environment,
)
from composer.spec.profile import Profile, RootBase, SourceSpec


@click.command()
@click.argument("profile")
@click.option("-o", "--output", "directory", metavar="DIR", help="Make a complete root in DIR.")
@click.option(
    "--into", metavar="DIR", help="Add only the prefix to another tool's root or staging directory."
)
@click.option("--mode", **enum_choice(LinkMode.COPY, LinkMode.SYMLINK), help="With --into. By default copy.")
@source_option
@json_option
def chroot(
    profile: str,
    directory: str | None,
    into: str | None,
    mode: LinkMode | None,
    sources: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make a self-contained root from PROFILE, or add its prefix to another root."""
    if [directory, into].count(None) != 1 or not (directory or into):
        raise click.UsageError("give either -o DIR or --into DIR")
    if mode and not into:
        raise click.UsageError("--mode needs --into: a whole root is always a copy")
    from composer.rootfs.chroot import add_prefix, make_root
    from composer.rootfs.model import sizes_by_owner

    loaded = open_profile(profile, sources)
    path = Path(os.path.realpath(os.path.expanduser(directory or into or "")))
    root = None if into else make_root(loaded, path)
    result = root or add_prefix(loaded, path, mode or LinkMode.COPY)
    sizes = sizes_by_owner(result.entries)
    output.findings(result.findings)
    if as_json:
        output.result_json(
            {
                "root": str(path),
                "prefix": str(result.prefix.prefix),
                "base": loaded.chroot.base,
                "mode": result.prefix.mode,
                "bytes": sum(sizes.values()),
                "sizes": [owner._asdict() | {"bytes": size} for owner, size in sizes.items()],
                "components": [asdict(component) for component in result.prefix.components],
                "packages": [asdict(package) for package in (root.packages if root else ())],
                "findings": [asdict(finding) for finding in result.findings],
            }
        )
        return
    _print_size_table(result.prefix, [(*owner, size) for owner, size in sizes.items()])
    where, size = output.short_path(path), format_size(sum(sizes.values()))
    if root:
        output.result(f"\nMade {where} ({size}). To use it:")
        output.result(f"  composer run {shlex.quote(where)} --sandbox -- COMMAND")
    else:
        output.result(f"\nAdded {result.prefix.prefix} to {where} ({size}). To use it, inside:")
        output.result(f"  . {shlex.quote(str(result.prefix.prefix / ENV_SCRIPT))}")


def _print_size_table(prefix: Plan, sizes: Sequence[tuple[str, str, int]]) -> None:
    versions = {component.name: component.version or "?" for component in prefix.components}
    rows = [(name, versions[name], size) for kind, name, size in sizes if kind == "component"]
    rows += [(name, "program", size) for kind, name, size in sizes if kind == "program"]
    if packages := [size for kind, _, size in sizes if kind == "package"]:
        rows.append(("system packages", f"{len(packages)} of them", sum(packages)))
    rows += [("composer's own files", "", size) for kind, _, size in sizes if kind == "skeleton"]
    output.table(
        ("part", "version", "size"), [(name, version, format_size(size)) for name, version, size in rows]
    )


@click.command()
@click.argument("profile")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(("tar", "oci", "sbom")),
    required=True,
    help="A tar of the root, a container image, or a CycloneDX bill of materials.",
)
@click.option("-o", "--output", "file", metavar="FILE", required=True, help="The file to write.")
@click.option("--tag", metavar="NAME[:TAG]", help="The image's name. By default the profile's.")
@source_option
@json_option
def export(
    profile: str, file_format: str, file: str, tag: str | None, sources: tuple[str, ...], as_json: bool
) -> None:
    """Pack the root that `chroot` makes from PROFILE, or describe it.

    The same packages give the same bytes. Every timestamp in the file is SOURCE_DATE_EPOCH, or else 0.
    """
    from composer.export.export import export_root
    from composer.export.oci import image_reference
    from composer.export.tar import export_path, source_date_epoch
    from composer.rootfs.planner import plan_root

    if tag is not None and file_format != "oci":
        raise InvalidInput(f"--tag names an image, and --format {file_format} makes none", "leave out --tag")
    time, target = source_date_epoch(), export_path(file)
    loaded = open_profile(profile, sources)
    reference = image_reference(tag, loaded.name)
    with plan_root(loaded) as root:
        size, image, findings = export_root(root, file_format, target, reference, time)
    output.findings(findings)
    if as_json:
        output.result_json(
            {
                "file": str(target),
                "format": file_format,
                "size": size,
                "image": image and image._asdict() | {"layers": [layer._asdict() for layer in image.layers]},
                "components": [asdict(component) for component in root.components],
                "findings": [asdict(finding) for finding in findings],
            }
        )
        return
    if image:
        rows = [
            (
                layer.digest[:19],
                format_size(layer.size),
                abbreviate_list(layer.components, 6) or f"({layer.kind})",
            )
            for layer in image.layers
        ]
        output.table(("layer", "size", "holds"), rows)
    else:
        output.component_table(root.components)
    image_note = f", the image {image.reference}" if image else ""
    output.result(f"\nWrote {output.short_path(target)} ({format_size(size)}){image_note}.")


class NotInSandbox(ComposerError):
    exit_code = 127


def sandbox_argv(target: str, command: Sequence[str], use_gpu: bool, driver: str | None) -> list[str]:
    """Return the bubblewrap command line that runs `command`, or a shell, in the target's root."""
    program, workdir = find_bubblewrap(), Path.cwd()
    libraries = None if driver is None else Path(os.path.expanduser(driver))
    loaded = (
        None if is_root(Path(target)) else _sandbox_profile(target)
    )  # its data may say where the driver is
    gpu = find_gpu(os.environ, libraries) if use_gpu else None
    output.findings(gpu.findings if gpu else ())
    root, lock_options = _acquire_root(target, *loaded) if loaded else (Path(target).resolve(), [])
    variables = sandbox_environment(root, os.environ, gpu)
    argv = list(command) or ["bash" if has_program(root, workdir, "bash", variables, gpu) else "sh"]
    options = bubblewrap_options(root, workdir, variables, gpu, roots_directory())
    if not has_program(root, workdir, argv[0], variables, gpu):
        hint = "name its package in [chroot] packages, or the file in [chroot] programs"
        raise NotInSandbox(f"cannot run {argv[0]}: the sandbox has no such program", hint)
    return [program, *lock_options, *options, "--", *argv]


def _sandbox_profile(target: str) -> tuple[Profile, Plan | None]:
    """Return the profile to make a root from, and the target's plan if it is a prefix."""
    loaded = open_target(target)
    return (_load_prefix_profile(loaded), loaded) if isinstance(loaded, Plan) else (loaded, None)


def _acquire_root(target: str, profile: Profile, prefix: Plan | None) -> tuple[Path, list[str]]:
    """Build or reuse a cached root. Return it and the options that keep it locked while the sandbox runs."""
    from composer.rootfs.chroot import cached_root
    from composer.rootfs.planner import plan_root
    from composer.store.store import open_store

    # Archives are kept in the store, or each run would unpack them again.
    with open_store() as store, plan_root(profile, store.unpack_to_store) as root:
        if prefix and _component_keys(prefix) != _component_keys(root.prefix):
            message = f"{profile.label} no longer matches {target}, and a sandbox is made from the profile"
            raise ComposerError(message, "build the prefix again, or give the profile as TARGET")
        path, lock_fd, is_new = cached_root(root)
    output.findings(root.findings if is_new else ())
    os.set_inheritable(lock_fd, True)
    return path, ["--sync-fd", str(lock_fd)]


def _load_prefix_profile(prefix: Plan) -> Profile:
    """Load a prefix's profile with the sources that it was built from, which --source may have replaced."""
    if prefix.is_for_root:
        message = "that prefix is part of a root, and does not record the profile that a sandbox is made from"
        raise ComposerError(message, "give the root or the profile as TARGET")
    profile = open_profile(prefix.profile)
    profile = replace(profile, chroot=replace(profile.chroot, base=RootBase.BUILD))
    used = {Path(component.source_path): component.source for component in prefix.components}
    if set(used) <= {spec.path for spec in profile.sources or ()}:
        return profile
    return replace(profile, sources=tuple(SourceSpec(path, name) for path, name in used.items()))


def _component_keys(plan: Plan) -> set[tuple[object, ...]]:
    return {(item.name, item.version, item.cuda, *item.outputs) for item in plan.components}
