"""Put the files of a distribution's packages in a root's tree, from an installed system or from archives."""

import os
import posixpath
import stat
from collections import defaultdict

from composer.host.driver import is_driver_file
from composer.rootfs import model, package_files
from composer.rootfs.installed import InstalledSystem
from composer.rootfs.model import SKELETON, Owner, OwnerKind, RootTree, usr_merged
from composer.rootfs.package_files import PackagedFile
from composer.sources.archives.streams import Member
from composer.sources.model import Package
from composer.spec.facts import root_facts

Problems = defaultdict[str, set[str]]
"""The names that each finding concerns, by its code."""


def package_owner(package: Package) -> Owner:
    return Owner(OwnerKind.PACKAGE, package.name)


class InstalledCopier:
    def __init__(self, system: InstalledSystem, tree: RootTree, problems: Problems) -> None:
        self.system, self._tree, self._problems = system, tree, problems
        self._aliases: list[tuple[str, Package, str]] = []
        self._first_steps: dict[str, str] = {}
        """For each link, where it leads on the system before any other link is followed."""
        for name in root_facts().merged:
            self._add_links(f"usr/{name}")

    def add_listed(self, package: Package, path: str) -> None:
        located = package.root.locate(path)
        if located and (actual := package.root.redirection(path)):
            self._aliases.append((located, package, actual))
        elif located and os.path.lexists(located):
            self._add_links(posixpath.dirname(path))
            self._add_path(located, self.system.path_in_root(located), package_owner(package))
        elif path.endswith("/copyright") or path.startswith("usr/share/licenses/"):
            self._problems["licence-missing"].add(package.name)
        elif path not in root_facts().documentation and path not in root_facts().never:
            self._problems["package-files-missing"].add(f"/{path} ({package.name})")

    def add_file(self, path: str, owner: Owner) -> None:
        """Add one file and the links that lead to it."""
        if real := self.system.root.resolve(path):
            self._add_links(path, owner)
            self._add_path(real, self.system.path_in_root(real), owner)

    def add_aliases(self) -> None:
        """Add alternatives and diverted files, preferring the system's own choice if it is in the root."""

        def is_inactive(alias: tuple[str, Package, str]) -> bool:
            return self.system.root.resolve(self.system.root.relative(alias[0])) != alias[2]

        for located, package, actual in sorted(self._aliases, key=is_inactive):
            path, target = self.system.path_in_root(located), self.system.path_in_root(actual)
            if target in self._tree.entries:
                self._tree.add_link(path, target, package_owner(package))
            elif os.path.lexists(actual):
                # Without the package that diverted it, a file gets its original name back.
                self._add_path(actual, target if path in self._tree.entries else path, package_owner(package))
        self._aliases.clear()

    def mend_links(self) -> None:
        """Redirect the links whose file an archive has replaced with one of another version in its name."""
        for path, step in self._first_steps.items():
            if path in self._tree.entries and self._tree.resolve(path) is None and self._tree.resolve(step):
                self._tree.add_link(path, step, self._tree.entries.pop(path).owner)

    def _add_path(self, located: str, path: str, owner: Owner) -> None:
        if _is_left_out(path, self._problems):
            return
        mode = os.lstat(located).st_mode
        if stat.S_ISLNK(mode):
            # Link to the final target, so that it needs no /etc/alternatives and cannot escape the root.
            if target := self.system.root.resolve(self.system.root.relative(located)):
                self._tree.add_link(path, self.system.path_in_root(target), owner)
                self._first_steps[path] = package_files.link_target(Member(path, target=os.readlink(located)))
        elif stat.S_ISDIR(mode):
            self._tree.add_if_absent(path, model.directory_entry())
        elif not mode & stat.S_IROTH:
            # Go by the mode, so that the superuser gets the same result as anyone else, with no secrets.
            self._problems["private-files-left-out"].add(f"/{path}")
        elif stat.S_ISREG(mode):
            self._tree.add_if_absent(self._tree.locate(path), model.copied_entry(located, owner))

    def _add_links(self, path: str, owner: Owner = SKELETON) -> None:
        """Add the symlinks among `path` and its parents, such as Arch's /usr/lib64."""
        while path.strip("/"):
            if located := self.system.root.locate(path):
                in_root = self.system.path_in_root(located)
                if in_root not in self._tree.entries and os.path.islink(located):
                    self._add_path(located, in_root, owner)
            path, owner = posixpath.dirname(path), SKELETON


class ArchiveCopier:
    def __init__(self, tree: RootTree, problems: Problems) -> None:
        self._tree, self._problems = tree, problems
        self._added: list[Package] = []

    def add_package(self, package: Package) -> None:
        self._added.append(package)
        for member in package_files.members(package):
            self._add_member(package, member)

    def add_file(self, file: PackagedFile, owner: Owner) -> None:
        """Add one file and the links that lead to it."""
        for path, target in file.links.items():
            self._tree.add_link(self._tree.locate(path), target, owner)
        self._add_member(file.package, file.member, owner)

    def add_alternatives(self) -> None:
        """Add the links that install scripts would have made, such as awk."""
        for link, target in package_files.alternatives(self._added):
            path, real = self._tree.locate(link), self._tree.resolve(target)
            if real and not _is_left_out(path, self._problems):
                self._tree.add_link(path, real, self._tree.entries[real].owner)

    def _add_member(self, package: Package, member: Member, owner: Owner | None = None) -> None:
        path, owner = self._tree.locate(usr_merged(member.path)), owner or package_owner(package)
        if _is_left_out(path, self._problems):
            return
        if member.target:
            self._tree.add_link(path, package_files.link_target(member), owner)
        else:
            real = package_files.unpacked_path(package, member)
            entry = model.file_entry(real, member.size, owner, executable=member.executable)
            self._tree.add_if_absent(path, entry)


def _is_left_out(path: str, problems: Problems) -> bool:
    if path in root_facts().never:
        return True
    if is_driver := is_driver_file(path):
        problems["driver-left-out"].add(f"/{path}")
    return is_driver
