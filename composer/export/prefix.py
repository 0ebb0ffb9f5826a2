"""Plan a prefix that is exported alone, to be unpacked anywhere and then relocated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from composer.errors import ComposerError
from composer.findings import Finding
from composer.layout import EXPORT_PATH
from composer.pipeline.resolving import resolve_profile
from composer.prefix.model import LinkMode, Plan
from composer.resolve.problem import Resolution
from composer.rootfs.model import RootEntry, RootTree
from composer.rootfs.planner import plan_root_prefix, prefix_root_entries
from composer.spec.profile import Profile


class PrefixExport(NamedTuple):
    entries: Mapping[str, RootEntry]
    """The entries, sorted by their paths in the prefix."""
    prefix: Plan
    resolution: Resolution
    findings: tuple[Finding, ...]


def plan_prefix_export(profile: Profile) -> PrefixExport:
    """Plan the prefix as a root's, but for a machine with the libraries and compilers of this one."""
    resolution = resolve_profile(replace(profile, chroot=replace(profile.chroot, prefix=EXPORT_PATH)))
    plan = plan_root_prefix(resolution, LinkMode.COPY, libraries=None, compiler=None, is_image=True)
    prefix, entries = prefix_root_entries(replace(plan, is_exported=True), resolution, {})
    tree = RootTree()
    for path, entry in entries.items():
        tree.add(path, entry)
    return PrefixExport(dict(sorted(tree.entries.items())), prefix, resolution, plan.findings)


def check_same_components(built: Plan, exported: Plan) -> None:
    """Fail unless the export of a built prefix's profile has what that prefix has."""
    old, new = (
        {(one.name, one.version, *one.outputs) for one in plan.components} for plan in (built, exported)
    )
    if old != new:
        message = f"{built.profile} no longer matches {built.prefix}, and an export is made from the profile"
        raise ComposerError(message, "build the prefix again, or give the profile")
