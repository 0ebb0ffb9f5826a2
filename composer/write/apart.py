"""Checks that a prefix does not overlap its sources, which a build would then modify or remove."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from composer.directories import store_directory
from composer.errors import ComposerError
from composer.layout import is_prefix
from composer.plan.model import OVERRIDE, Plan
from composer.sources.usual import SITE_GLOBS

_OVERLAP_HINT = "choose a directory outside the sources with -o"
_CONDA_DIRECTORIES = ("bin", "conda-meta", "include", "lib", "lib64", "libexec", "nvvm", "targets")
_SYSTEM_DIRECTORIES = ("bin", "lib", "lib32", "lib64", "opt", "sbin", "usr")


class SourceLocation(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def path(self) -> Path: ...


def check_no_overlap(plan: Plan, sources: Iterable[SourceLocation], *, may_join_system: bool = False) -> None:
    """Fail if the prefix overlaps a source or the store. `may_join_system` allows system directories."""
    prefix = plan.prefix.resolve()
    _check_chosen_files(plan, prefix)
    if prefix.is_relative_to(store_directory() / "packages"):
        raise ComposerError(f"the prefix {prefix} would lie inside the store", _OVERLAP_HINT)
    for source in sources:
        top = source.path.resolve()
        if top.is_relative_to(prefix):
            raise ComposerError(f"the source {source.name} lies inside the prefix {prefix}", _OVERLAP_HINT)
        if not prefix.is_relative_to(top):
            continue
        inside = prefix.relative_to(top)
        if _is_package_directory(source.kind, top, inside):
            raise ComposerError(
                f"the prefix {prefix} would lie inside the source {source.name}", _OVERLAP_HINT
            )
        in_system = source.kind in ("dpkg", "pacman", "rpm") and inside.parts[0] in _SYSTEM_DIRECTORIES
        # This reads every package's file list, so do it only for a new prefix in a likely place.
        is_likely = source.kind == "conda" or (in_system and not may_join_system)
        if is_likely and len(inside.parts) > 1 and not is_prefix(prefix):
            _check_listed_files(source, prefix, inside)


def _check_chosen_files(plan: Plan, prefix: Path) -> None:
    below = os.path.join(prefix, "")
    files = {entry.value.rpartition("/")[0]: entry for entry in plan.entries.values() if entry.is_sourced}
    for directory, entry in files.items():
        if f"{directory}/".startswith(below):
            raise ComposerError(
                f"{entry.value}, a file of {entry.component}, lies inside the prefix", _OVERLAP_HINT
            )
        # An override is the user's own file, and may well lie beside the profile.
        if below.startswith(f"{directory}/") and entry.package != OVERRIDE:
            raise ComposerError(
                f"the prefix {prefix} would lie among the files of {entry.component}", _OVERLAP_HINT
            )


def _is_package_directory(kind: str, top: Path, inside: Path) -> bool:
    """Return True if only the package manager writes to that part of a source (not an environment's top)."""
    if kind not in ("wheels", "conda"):
        return kind == "tree"
    if any(fnmatchcase(str(inside), f"{site}/*") for site in SITE_GLOBS):
        return True
    return inside.parts[0] in _CONDA_DIRECTORIES if kind == "conda" else any(top.glob("*.dist-info"))


def _check_listed_files(source: SourceLocation, prefix: Path, inside: Path) -> None:
    from composer.sources.kinds import load_reader

    top = source.path.resolve()
    # A directory that all packages share, such as /opt or /usr/lib, belongs to none of them.
    depth = 1 if source.kind == "conda" else 3 if inside.parts[0] == "usr" else 2
    ancestors = {str(top / parent) for parent in inside.parents if len(parent.parts) >= depth}
    for package in load_reader(source.kind).read(source.path).packages if ancestors else ():
        try:
            paths = [os.path.join(package.root.path, file.path.lstrip("/")) for file in package.files]
        except (OSError, ValueError):
            continue
        if any(os.path.dirname(path) in ancestors and os.path.isfile(path) for path in paths):
            raise ComposerError(f"the prefix {prefix} would lie among the files of {package}", _OVERLAP_HINT)
