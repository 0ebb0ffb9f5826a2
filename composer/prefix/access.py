"""What the users who can read a prefix cannot use in it, judged by mode bits."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding, abbreviate_list
from composer.prefix.compare import is_symlink
from composer.prefix.model import LinkMode, Plan


class Blocked(NamedTuple):
    audience: str
    barriers: dict[str, str]
    """For each path in the prefix, the first file or directory on the way that the audience may not use."""


def find_blocked(plan: Plan, prefix: Path) -> Blocked | None:
    """Return what other users, or else the prefix's group, cannot use. `prefix` is a real path."""
    for group, audience in ((None, "other users"), (prefix.stat().st_gid, "members of its group")):
        barrier = _barrier_finder(group)
        if barrier(str(prefix)):
            continue
        files = {path: f"{prefix}/{path}" for path in plan.entries}
        sourced = ((path, entry) for path, entry in plan.entries.items() if entry.is_sourced)
        targets = {path: entry.value for path, entry in sourced if is_symlink(entry, plan.mode)}
        barriers = {
            path: part
            for path, file in files.items()
            if (part := barrier(file.rpartition("/")[0]) or barrier(targets.get(path, file)))
        }
        if barriers:
            return Blocked(audience, barriers)
    return None


def sharing_findings(plan: Plan, command: str) -> Iterator[Finding]:
    """Warn about a prefix outside the user's home that its readers cannot use. `command` rebuilds it."""
    prefix, home = plan.prefix.resolve(), os.path.expanduser("~")
    if os.path.isabs(home) and home != "/" and prefix.is_relative_to(os.path.realpath(home)):
        return
    if not (blocked := find_blocked(plan, prefix)):
        return
    barriers = list(dict.fromkeys(blocked.barriers.values()))
    is_own = [Path(barrier).is_relative_to(prefix) for barrier in barriers]
    message = f"{blocked.audience} can read {plan.prefix}, but cannot use it: they have no access to "
    if plan.mode != LinkMode.COPY and (plan.mode == LinkMode.HARDLINK or not all(is_own)):
        command += " --mode copy"
    if any(is_own):
        command = f"(umask 022 && {command} --force)"
    yield Finding("prefix-not-shareable", "warning", message + abbreviate_list(barriers, 2), command)


def _barrier_finder(group: int | None) -> Callable[[str], str]:
    """Return a function that gives the first part of a path that a non-owner in `group` cannot access."""

    @cache
    def barrier(path: str) -> str:
        if path != "/" and (above := barrier(path.rpartition("/")[0] or "/")):
            return above
        try:
            status = os.lstat(path)
            bits = status.st_mode >> 3 if status.st_gid == group else status.st_mode
            if bits & (stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH):
                return ""
            return "" if group is not None and _has_acl(path) else path
        except OSError:
            return ""  # reported as a dangling link

    return barrier


def _has_acl(path: str) -> bool:
    """Return True if an ACL may give a group more than the mode shows."""
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError:
        return False
