"""The `chroot` and `export` commands."""

import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from composer.cli import output
from composer.cli.fetch import fetch_first
from composer.cli.options import (
    arch_option,
    architecture_list,
    enum_choice,
    fetch_option,
    json_option,
    open_profile,
    open_target,
    profile_of,
    source_option,
)
from composer.cli.output import format_size
from composer.dirs import expand_user
from composer.errors import ComposerError, InvalidInput
from composer.export import ExportFormat
from composer.findings import abbreviate_list
from composer.layout import ENV_SCRIPT, RELOCATE
from composer.prefix.model import LinkMode, Plan

if TYPE_CHECKING:
    from composer.export.prefix import PrefixExport
    from composer.rootfs.model import Owner


@click.command()
@click.argument("profile", required=False)
@click.option("-o", "--output", "directory", metavar="DIR", help="Make a complete root in DIR.")
@click.option("--into", metavar="DIR", help="Add only the prefix to another root or a staging directory.")
@click.option("--mode", **enum_choice(LinkMode.COPY, LinkMode.SYMLINK), help="With --into. By default copy.")
@source_option
@arch_option
@fetch_option
@json_option
def chroot(
    profile: str | None,
    fetch: bool,
    architectures: tuple[str, ...],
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

    loaded = open_profile(profile, sources, architectures)
    loaded = fetch_first(loaded) if fetch else loaded
    path = Path(os.path.realpath(expand_user(directory or into or "")))
    root = None if into else make_root(loaded, path)
    result = root or add_prefix(loaded, path, mode or LinkMode.COPY)
    sizes = sizes_by_owner(result.entries)
    output.findings(result.findings)
    if as_json:
        document = {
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
        output.result_json(document)
        return
    _print_size_table(result.prefix, sizes)
    where, size = output.short_path(path), format_size(sum(sizes.values()))
    if root:
        output.result(f"\nMade {where} ({size}). To use it:")
        output.result(f"  composer run {shlex.quote(where)} --sandbox -- COMMAND")
    else:
        output.result(f"\nAdded {result.prefix.prefix} to {where} ({size}). To use it, inside:")
        output.result(f"  . {shlex.quote(str(result.prefix.prefix / ENV_SCRIPT))}")


def _print_size_table(prefix: Plan, sizes: "dict[Owner, int]") -> None:
    from composer.rootfs.model import SKELETON, OwnerKind

    versions = {component.name: component.version or "?" for component in prefix.components}
    parts = sizes.items()
    rows = [(name, versions[name], size) for (kind, name), size in parts if kind == OwnerKind.COMPONENT]
    rows += [(name, "program", size) for (kind, name), size in parts if kind == OwnerKind.PROGRAM]
    if packages := [size for owner, size in parts if owner.kind == OwnerKind.PACKAGE]:
        rows.append(("system packages", f"{len(packages)} of them", sum(packages)))
    rows.append(("composer's own files", "", sizes[SKELETON]))
    output.table(("part", "version", "size"), [(*part, format_size(size)) for *part, size in rows])


@click.command()
@click.argument("profile", required=False)
@click.option(
    "--format",
    "file_format",
    **enum_choice(*ExportFormat),
    required=True,
    help="A tar of the root, a container image, a CycloneDX bill of materials, or a tar of the prefix alone.",
)
@click.option("-o", "--output", "file", metavar="FILE", required=True, help="The file to write.")
@click.option("--tag", metavar="NAME[:TAG]", help="The image's name. By default the profile's.")
@source_option
@arch_option
@fetch_option
@json_option
def export(
    profile: str | None,
    fetch: bool,
    architectures: tuple[str, ...],
    file_format: ExportFormat,
    file: str,
    tag: str | None,
    sources: tuple[str, ...],
    as_json: bool,
) -> None:
    """Pack the root that `chroot` makes from PROFILE, describe it, or pack only the prefix.

    With --format prefix, PROFILE may be a prefix that was built from one.

    The same packages give the same bytes. Every timestamp in the file is SOURCE_DATE_EPOCH, or else 0.
    """
    from composer.export.export import export_prefix, export_root
    from composer.export.oci import image_reference
    from composer.export.tar import export_path, source_date_epoch
    from composer.rootfs.planner import plan_root

    if tag is not None and file_format != ExportFormat.OCI:
        raise InvalidInput(f"--tag names an image, and --format {file_format} makes none", "leave out --tag")
    time, target = source_date_epoch(), export_path(file)
    if file_format == ExportFormat.PREFIX:
        alone = _plan_prefix_export(profile, sources, architectures, fetch=fetch)
        plan, (size, image, findings) = alone.prefix, export_prefix(alone, target, time)
    else:
        loaded = open_profile(profile, sources, architectures)
        reference = image_reference(tag, loaded.name)
        root = plan_root(fetch_first(loaded) if fetch else loaded, is_image=True)
        plan, (size, image, findings) = root.prefix, export_root(root, file_format, target, reference, time)
    output.findings(findings)
    if as_json:
        document = {
            "file": str(target),
            "format": file_format,
            "size": size,
            "image": image and asdict(image),
            "components": [asdict(component) for component in plan.components],
            "findings": [asdict(finding) for finding in findings],
        }
        output.result_json(document)
        return
    if image:
        rows = []
        for layer in image.layers:
            contents = abbreviate_list(layer.components, 6) or f"({layer.kind})"
            rows.append((layer.digest[:19], format_size(layer.size), contents))
        output.table(("layer", "size", "holds"), rows)
    else:
        output.component_table(plan.components)
    image_note = f", the image {image.reference}" if image else ""
    output.result(f"\nWrote {output.short_path(target)} ({format_size(size)}){image_note}.")
    if file_format == ExportFormat.PREFIX:
        output.result("To use it, on any machine:")
        output.result(f"  mkdir DIR && tar -xf {shlex.quote(target.name)} -C DIR && sh DIR/{RELOCATE}")


def _plan_prefix_export(
    target: str | None, sources: tuple[str, ...], architectures: tuple[str, ...], *, fetch: bool
) -> "PrefixExport":
    """Plan the export of a profile, or of the profile and sources that a prefix was built from."""
    from composer.export.prefix import check_same_components, plan_prefix_export

    loaded = open_target(target, sources)
    built = loaded if isinstance(loaded, Plan) else None
    if built and (built.is_for_root or not os.path.exists(built.profile)):
        hint = "give a profile, which may have this prefix among its sources"
        raise ComposerError(f"an export is made from a profile, and that of {target} is not here", hint)
    profile = profile_of(loaded) if isinstance(loaded, Plan) else loaded
    if architectures := architectures or (built.architectures if built else ()):
        profile = replace(profile, architectures=architecture_list(architectures))
    export = plan_prefix_export(fetch_first(profile) if fetch else profile)
    if built:
        check_same_components(built, export.prefix)
    return export
