"""`composer chroot`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from composer.cli import output
from composer.cli.arguments import json_option, open_profile, source_option
from composer.cli.progress import format_size
from composer.layout import ENV_SCRIPT
from composer.plan.model import Plan


@click.command()
@click.argument("profile")
@click.option("-o", "--output", "directory", metavar="DIR", help="Make a complete root in DIR.")
@click.option(
    "--into", metavar="DIR", help="Add only the prefix to another tool's root or staging directory."
)
@click.option("--mode", type=click.Choice(("copy", "symlink")), help="With --into. By default copy.")
@source_option
@json_option
def chroot(
    profile: str,
    directory: str | None,
    into: str | None,
    mode: str | None,
    sources: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make a self-contained root from PROFILE, or add its prefix to another root."""
    if [directory, into].count(None) != 1 or not (directory or into):
        raise click.UsageError("give either -o DIR or --into DIR")
    if mode and not into:
        raise click.UsageError("--mode needs --into: a whole root is always a copy")
    from composer.roots.chroot import make_root
    from composer.roots.into import add_prefix
    from composer.roots.model import sizes_by_owner

    loaded = open_profile(profile, sources)
    path = Path(os.path.realpath(os.path.expanduser(directory or into or "")))
    root = None if into else make_root(loaded, path)
    result = root or add_prefix(loaded, path, mode or "copy")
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
