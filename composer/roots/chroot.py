"""Write a root to a directory, or cache one for the sandbox."""

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from composer.layout import ROOT_RECORD, is_root
from composer.roots.destination import check_outside_sources, check_root_destination
from composer.roots.model import RootPlan
from composer.roots.planner import plan_root
from composer.roots.record import roots_directory
from composer.roots.tree import entries_fingerprint
from composer.roots.write import write_tree
from composer.spec.profile import Profile
from composer.write.swap import directory_lock


def make_root(profile: Profile, target: Path) -> RootPlan:
    """Plan the profile's root, write it to `target` and return the plan."""
    check_root_destination(target)
    with plan_root(profile) as root:
        check_outside_sources(target, root.entries, root.prefix, root.resolution)
        with directory_lock(target):
            write_tree(root.entries, target, f"writing {target}", ROOT_RECORD, check=check_root_destination)
    return root


def cached_root(root: RootPlan) -> tuple[Path, int, bool]:
    """Cache the root. Return its path, a descriptor that blocks its removal, and whether it is new.

    Each profile keeps one root: older ones are removed once no sandbox is using them.
    """
    profile_path = os.fsencode(root.resolution.problem.profile.path)
    target = (
        roots_directory() / hashlib.sha256(profile_path).hexdigest()[:16] / entries_fingerprint(root.entries)
    )
    # One lock covers all of the profile's roots, because the others are removed under it.
    with directory_lock(target.parent):
        target.parent.mkdir(exist_ok=True)
        is_new = not is_root(target)
        if is_new:
            write_tree(root.entries, target, "making the sandbox's root", ROOT_RECORD, share=True)
        lock_fd = os.open(target / ROOT_RECORD, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(lock_fd, fcntl.LOCK_SH)
        for other in target.parent.iterdir():
            if other != target:
                _remove_if_idle(other)
    return target, lock_fd, is_new


def _remove_if_idle(root: Path) -> None:
    with suppress(OSError), open(root / ROOT_RECORD, "rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (root / ROOT_RECORD).unlink()
    if not is_root(root):
        shutil.rmtree(root, ignore_errors=True)
