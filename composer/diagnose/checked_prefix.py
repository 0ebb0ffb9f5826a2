"""The prefix being checked, and the current state of its sources."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from composer.errors import ComposerError
from composer.fs.sysroot import Sysroot
from composer.layout import is_root
from composer.prefix.compare import file_problem
from composer.prefix.model import Entry, LinkMode, Plan
from composer.sources.detect import open_source
from composer.sources.model import Package
from composer.spec.profile import SourceSpec, load_profile

# The package name that the manifest records for a file from [overrides].
OVERRIDE = "(override)"


class SourceRecords:
    """A source's current packages, read lazily because a healthy prefix seldom needs them."""

    def __init__(self, source: str) -> None:
        self.path = Path(source)

    @cached_property
    def packages(self) -> tuple[Package, ...] | None:
        """Return the source's packages, or None if it is no longer a usable source."""
        try:
            return open_source(SourceSpec(self.path, str(self.path))).contents.packages
        except ComposerError:
            return None

    def describe_change(self, package: str) -> str:
        """Describe what happened to the package `NAME VERSION`, or return "" if it is still installed."""
        if self.packages is None:
            return f"its source {self.path} is {'no longer usable' if self.path.exists() else 'gone'}"
        if package in map(str, self.packages):
            return ""
        # A tree is named after its directory, which may have spaces.
        versions = sorted({pkg.version for pkg in self.packages if pkg.name == package.rpartition(" ")[0]})
        return (
            f"it was replaced by {', '.join(versions)} in {self.path}"
            if versions
            else f"it was removed from {self.path}"
        )


@dataclass(frozen=True)
class CheckedPrefix:
    plan: Plan
    prefix: Path
    """The prefix's current location, with symlinks resolved."""
    deep: bool

    @cached_property
    def is_in_place(self) -> bool:
        return self.prefix == self.plan.prefix.resolve()

    @cached_property
    def is_for_root(self) -> bool:
        """Return True if `chroot` or `export` made it. Their manifests have no sources or times."""
        return any(not component.source_path for component in self.plan.components)

    @cached_property
    def root(self) -> Path | None:
        """Return the root file system that holds the prefix, if it is checked from outside that root."""
        parents = self.prefix.parents if self.is_for_root and not self.is_in_place else ()
        inside = str(self.plan.prefix)
        return next(
            (top for top in parents if Sysroot(top, confined=True).resolve(inside) == str(self.prefix)), None
        )

    def owner(self, path: str) -> str:
        """Describe who provides an entry: its package, or whatever else put it there."""
        entry = self.plan.entries.get(path)
        if entry is None:
            return "no package"
        if entry.package == OVERRIDE:
            return f"the override for {entry.component}"
        return entry.package or (f"for {entry.component}" if entry.component else "made by composer")

    def package(self, path: str) -> str:
        return self.plan.entries[path].package if path in self.plan.entries else ""

    @cached_property
    def records(self) -> dict[str, SourceRecords]:
        """Return the current package records of each component's source."""
        sources = {
            component.source_path: SourceRecords(component.source_path) for component in self.plan.components
        }
        return {
            component.name: sources[component.source_path]
            for component in self.plan.components
            if component.source_path
        }

    def file_fault(self, entry: Entry, file: str, *, deep: bool) -> str:
        """Describe how `file` differs from `entry`, if it does. A root records no times to compare."""
        if self.is_for_root:
            with suppress(OSError):
                entry = entry._replace(modified=os.stat(file).st_mtime_ns)
        return file_problem(entry, file, deep=deep)

    def by_owner(self, paths: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Group paths by owner, for one finding per package: an uninstall can remove a thousand headers."""
        groups = defaultdict(list)
        for path in sorted(paths, key=lambda path: (not path.startswith(("bin/", "lib/")), path)):
            groups[self.owner(path)].append(path)
        return {owner: tuple(group) for owner, group in groups.items()}

    @cached_property
    def rebuild_command(self) -> str:
        """Return the command that rebuilds the prefix from the same sources."""
        if self.is_for_root:
            option = "-o" if self.root and is_root(self.root) else "--into"
            mode = ["--mode", "symlink"] if self.plan.mode == LinkMode.SYMLINK else []
            return shlex.join(
                ["composer", "chroot", self.plan.profile, option, str(self.root or "DIR"), *mode]
            )
        words = ["composer", "build", self.plan.profile, "-o", str(self.prefix)]
        words += ["--mode", self.plan.mode] if self.plan.mode != LinkMode.SYMLINK else []
        used = dict.fromkeys(component.source_path for component in self.plan.components)
        try:
            listed = {os.path.realpath(spec.path) for spec in load_profile(self.plan.profile).sources or ()}
        except (ComposerError, OSError):
            listed = set()
        if not listed.issuperset(map(os.path.realpath, used)):
            words += [word for path in used for word in ("--source", path)]
        return shlex.join(words)
