"""The command that gets the packages which a base system lacks, without root where that can be done."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from composer.rootfs.system import BaseSystem, host_system
from composer.spec.facts import DistroFacts, root_facts
from composer.spec.profile import Profile

Need = tuple[str, ...]
"""The names of packages, any one of which will do."""


def distro_facts(system: BaseSystem) -> DistroFacts:
    return root_facts().formats[str(system.format)]


def needs_for_files(system: BaseSystem, names: Iterable[str]) -> list[Need]:
    """Return the packages of those libraries and programs whose package is known."""
    known = distro_facts(system).packages
    return [(known[name],) for name in names if name in known]


def package_fix(system: BaseSystem, profile: Profile, needs: Iterable[Need]) -> str:
    """Return a command that gets `needs` and their dependencies to where the next run finds them.

    Only the superuser, and only with no package files among the sources, is told to install them.
    """
    needs, installed = list(dict.fromkeys(needs)), system.installed
    if installed and not system.archive_sources and not os.geteuid():
        *manager, action = installed.source.contents.installer
        if (satisfy := distro_facts(system).satisfy) and any(len(need) > 1 for need in needs):
            return shlex.join((*manager, satisfy, *map(" | ".join, needs)))
        return shlex.join((*manager, action, *(need[0] for need in needs)))
    writable = (source.path for source in system.archive_sources if _is_writable_directory(source.path))
    known = next(writable, profile.packages)
    directory = known or Path(f"{profile.stem}.packages").absolute()
    values = {"directory": directory, "needs": needs, "root": installed.root.path if installed else ""}
    command = distro_facts(system).download.render(**values)
    if not directory.is_dir():
        command = f"mkdir -p {shlex.quote(str(directory))} && {command}"
    conditions = [] if known else [f"add --source {shlex.quote(str(directory))}"]
    if not (installed and installed.is_host) and not system.is_like(host_system()):
        conditions.append(f"on {system.release.get('PRETTY_NAME', 'the distribution of these packages')}")
    return f"{', and '.join(conditions)}, run: {command}" if conditions else command


def as_advice(fix: str) -> str:
    """Return a fix in the form of a finding's hint, where a command follows "run: "."""
    return fix if "run: " in fix else f"run: {fix}"


def _is_writable_directory(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.W_OK)
