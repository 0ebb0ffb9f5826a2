"""The prefix being checked, and the current state of its sources."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from composer import log
from composer.errors import ComposerError
from composer.layout import is_prefix, is_root
from composer.prefix.compare import file_problem
from composer.prefix.model import OVERRIDE, Entry, LinkMode, Plan
from composer.prefix.origin import enclosing_root, is_in_place, profile_word
from composer.sources.detect import open_source
from composer.sources.model import Package
from composer.spec.profile import SourceSpec, load_profile


@dataclass(frozen=True)
class CheckedPrefix:
    plan: Plan
    prefix: Path
    """The prefix's current location, with symlinks resolved."""
    deep: bool
    # Read on demand, because a healthy prefix seldom needs them.
    _packages_in: Callable[[Path], Sequence[Package] | None] = field(default_factory=lambda: cache(_packages))

    @cached_property
    def is_in_place(self) -> bool:
        return is_in_place(self.plan, self.prefix)

    @cached_property
    def root(self) -> Path | None:
        """Return the root file system that holds the prefix, if it is checked from outside that root."""
        return None if self.is_in_place else enclosing_root(self.plan, self.prefix)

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

    def describe_change(self, entry: Entry) -> str:
        """Describe what happened to an entry's package, or return "" if it is still installed."""
        paths = {component.name: component.source_path for component in self.plan.components}
        if not paths.get(entry.component) or entry.package in ("", OVERRIDE):
            return ""
        if is_prefix(source := Path(paths[entry.component])):
            return ""
        if (packages := self._packages_in(source)) is None:
            return f"its source {source} is {'no longer usable' if source.exists() else 'gone'}"
        if entry.package in map(str, packages):
            return ""
        name = entry.package.rpartition(" ")[0]  # a tree is named after its directory, which may have spaces
        versions = ", ".join(sorted({package.version for package in packages if package.name == name}))
        is_removed = all(package.name != name for package in packages)
        return f"it was removed from {source}" if is_removed else f"it was replaced by {versions} in {source}"

    def file_fault(self, entry: Entry, file: str, *, deep: bool) -> str:
        """Describe how `file` differs from `entry`, if it does. A root records no times to compare."""
        if self.plan.is_for_root:
            with suppress(OSError):  # `value` names the copy itself, which is not the original
                entry = entry._replace(value="", modified=os.stat(file).st_mtime_ns)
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
        if self.plan.is_exported:
            return shlex.join(
                ["composer", "export", profile_word(self.plan), "--format", "prefix", "-o", "FILE"]
            )
        if self.plan.is_for_root:
            option = "-o" if self.root and is_root(self.root) else "--into"
            mode = ["--mode", "symlink"] if self.plan.mode == LinkMode.SYMLINK else []
            root = str(self.root or "DIR")
            return shlex.join(["composer", "chroot", profile_word(self.plan), option, root, *mode])
        words = ["composer", "build", profile_word(self.plan), "-o", str(self.prefix)]
        words += ["--mode", self.plan.mode] if self.plan.mode != LinkMode.SYMLINK else []
        used = dict.fromkeys(component.source_path for component in self.plan.components)
        try:
            listed = {os.path.realpath(spec.path) for spec in load_profile(self.plan.profile).sources or ()}
        except (ComposerError, OSError):
            listed = set()
        if not listed.issuperset(map(os.path.realpath, used)):
            words += [word for path in used for word in ("--source", path)]
        return shlex.join(words)


def _packages(source: Path) -> Sequence[Package] | None:
    """Return a source's current packages, or None if it is no longer a usable source."""
    log.debug("reading the source %s", source)
    try:
        return open_source(SourceSpec(source, str(source))).contents.packages
    except ComposerError:
        return None
