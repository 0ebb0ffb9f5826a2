"""Where a prefix, its profile and its sources are now, so that hints stay true after a move."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from composer.fs.sysroot import Sysroot
from composer.layout import RELOCATE
from composer.prefix.model import LinkMode, Plan


def is_in_place(plan: Plan, location: Path) -> bool:
    """Return True if `location` is the directory that the plan names, even through a link or a bind mount."""
    # The paths are compared first, since a build may replace the directory between two calls of stat.
    if os.path.realpath(location) == os.path.realpath(plan.prefix):
        return True
    try:
        return os.path.samefile(location, plan.prefix)
    except OSError:
        return False


def enclosing_root(plan: Plan, location: Path) -> Path | None:
    """Return the root or staging directory in which `location` has the path that the plan names."""
    real = location.resolve()
    for top in real.parents if plan.is_for_root and not plan.is_exported else ():
        if Sysroot(top, confined=True).resolve(str(plan.prefix)) == str(real):
            return top
    return None


def describe_move(plan: Plan, location: Path, rebuild_command: str) -> tuple[str, str]:
    """Return the message and the hint for a prefix that is not in place."""
    from composer.prefix.relocate import needs_no_quoting

    top = Path(os.path.abspath(location))
    message = (
        f"{location} was built at {plan.prefix}, and was moved or copied: its files still name that path"
    )
    # A build also tells the store where the links are, and copies the headers that a longer path needs.
    needs_build = plan.mode == LinkMode.SYMLINK and not plan.is_for_root
    can_relocate = RELOCATE in plan.entries and needs_no_quoting(plan.prefix) and not needs_build
    # An export has no profile to build, so the script is left to say what is wrong with the path.
    if can_relocate and (plan.is_exported or needs_no_quoting(top)):
        return message, shlex.join(["sh", str(top / RELOCATE)])
    return message, f"move it back, or run: {rebuild_command}"


def with_moved_project(plan: Plan, location: Path) -> Plan:
    """Return the plan with its profile's and sources' new paths, if they moved along with the prefix."""
    if plan.is_for_root or (location == plan.prefix and os.path.exists(plan.profile)):
        return plan
    old, new = plan.prefix, Path(os.path.realpath(location))
    if is_in_place(plan, location):
        # After `relocate`, only a default prefix's place beside its profile tells of the move.
        old, new = Path(plan.profile), new.with_name(Path(plan.profile).name)
        if os.path.exists(old) or plan.prefix.name != f"{old.stem}.prefix" or not os.path.exists(new):
            return plan
    # The directory that was renamed is what remains of the two paths without their common end.
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent

    def moved(path: str) -> str:
        there = new / Path(path).relative_to(old) if Path(path).is_relative_to(old) else path
        return str(there) if os.path.exists(there) else path

    components = tuple(replace(one, source_path=moved(one.source_path)) for one in plan.components)
    return replace(plan, profile=moved(plan.profile), components=components)


def profile_word(plan: Plan) -> str:
    """Return the profile's path for a hint, or a placeholder if it is no longer there."""
    return plan.profile if os.path.exists(plan.profile) else "PROFILE"


def build_command(plan: Plan, location: Path) -> str:
    return shlex.join(["composer", "build", profile_word(plan), "-o", str(location)])
