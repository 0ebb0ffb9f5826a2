"""Where a prefix's profile and sources are now, so that hints stay true after a project is renamed."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from composer.prefix.model import Plan


def with_moved_project(plan: Plan, location: Path) -> Plan:
    """Return the plan with its profile's and sources' new paths, if they moved along with the prefix."""
    if location == plan.prefix or plan.is_for_root:
        return plan
    old, new = plan.prefix, Path(os.path.realpath(location))
    if os.path.realpath(old) == str(new):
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
