"""Fill a root's base: system packages, the skeleton files that no package ships, and ld.so.cache."""

import os
import posixpath
import re
import shlex
import stat
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from composer import machine
from composer.elf.reader import read_elf
from composer.findings import Finding, abbreviate_list
from composer.host.driver import excluded_driver_findings, is_driver_file
from composer.layout import ENV_SCRIPT, ROOT_RECORD
from composer.machine import library_directories
from composer.plan.entries import render
from composer.rootfs import model
from composer.rootfs.model import SKELETON, BasePackage, Owner, OwnerKind, RootEntryKind, RootTree
from composer.rootfs.system import BaseSystem
from composer.sources.model import Package
from composer.spec.facts import root_facts

# Each message is followed by the names that it concerns.
_FINDINGS = (
    Finding("dependency-missing", "warning", "packages lack dependencies", "install them if you need them"),
    Finding("package-files-missing", "warning", "packaged files are missing", "reinstall those packages"),
    Finding("licence-missing", "warning", "packages were installed without their licences", "reinstall them"),
    Finding("private-files-left-out", "note", "left out files that are not world-readable"),
    Finding("unowned-file-taken", "note", "copied files that no package owns"),
)
_LD_CONF_DIRECTORY = "etc/ld.so.conf.d"
_CACHE_HEADER = struct.Struct("=20sII20x")
_CACHE_ENTRY = struct.Struct("=iIIIQ")


class BaseBuilder:
    """A builder that copies packages and files from the base system into a root's tree."""

    def __init__(self, system: BaseSystem, tree: RootTree) -> None:
        self.system, self.tree = system, tree
        self._added: set[Package] = set()
        self._skipped_drivers: set[str] = set()
        self._problems: dict[str, set[str]] = {finding.code: set() for finding in _FINDINGS}
        self._aliases: list[tuple[str, Package, str]] = []
        for name in root_facts().merged:
            tree.add_link(name, f"usr/{name}")
            self._add_links(f"usr/{name}")

    def add_packages(self, packages: Iterable[Package]) -> None:
        """Add the packages and all their dependencies."""
        pending = list(packages)
        for package in pending:
            if package in self._added or self._skip_if_driver(package):
                continue
            self._added.add(package)
            for file in self.system.files(package):
                self._add_listed(package, file.path)
            for names in self.system.relations(package).needs:
                providers = [provider for name in names for provider in self.system.providers(name)]
                if not providers:
                    self._problems["dependency-missing"].add(f"{' | '.join(names)} (for {package.name})")
                elif not any(provider in pending or provider in self._added for provider in providers):
                    pending.append(providers[0])
        self._add_aliases()

    def supply(self, path: str, *, whole: bool) -> bool:
        """Add a system path (with `whole`, its entire package). Return True if it resolves in the root."""
        real = self.system.root.resolve(path)
        if not real or not os.path.isfile(real):
            return False
        package = self.system.owner(real)
        if package and whole:
            self.add_packages([package])
        elif package:
            self._add_licences(package)
        else:
            self._problems["unowned-file-taken"].add(path)
        self._add_file(path, Owner(OwnerKind.PACKAGE, package.name) if package else SKELETON)
        return self.tree.resolve(path) is not None

    def _add_file(self, path: str, owner: Owner) -> None:
        """Add one file and the links that lead to it."""
        if real := self.system.root.resolve(path):
            self._add_links(path, owner)
            self._add_path(real, self.system.path_in_root(real), owner)

    def packages(self) -> tuple[BasePackage, ...]:
        """Return the packages that have files in the tree."""
        owners = sorted({entry.owner for entry in self.tree.entries.values()})
        packages = [self.system.packages[name] for kind, name in owners if kind == OwnerKind.PACKAGE]
        return tuple(
            BasePackage(package.name, package.version, package.format, meta.architecture, meta.licence)
            for package, meta in zip(packages, map(self.system.relations, packages), strict=True)
        )

    def findings(self) -> Iterator[Finding]:
        yield from excluded_driver_findings(list(self._skipped_drivers))
        for finding in _FINDINGS:
            if names := sorted(self._problems[finding.code]):
                yield replace(finding, message=f"{finding.message}: {abbreviate_list(names)}")

    def _skip_if_driver(self, package: Package) -> bool:
        # A development package has only the unversioned .so name: keep the package and skip that file.
        paths = (file.path for file in self.system.files(package) if not file.path.endswith(".so"))
        if any(map(is_driver_file, paths)):
            self._skipped_drivers.add(package.name)
        return package.name in self._skipped_drivers

    def _add_listed(self, package: Package, path: str) -> None:
        located = package.root.locate(path)
        if located and (actual := package.root.redirection(path)):
            self._aliases.append((located, package, actual))
        elif located and os.path.lexists(located):
            self._add_links(posixpath.dirname(path))
            self._add_path(located, self.system.path_in_root(located), Owner(OwnerKind.PACKAGE, package.name))
        elif path.endswith("/copyright") or path.startswith("usr/share/licenses/"):
            self._problems["licence-missing"].add(package.name)
        elif path not in root_facts().documentation and path not in root_facts().never:
            self._problems["package-files-missing"].add(f"/{path} ({package.name})")

    def _add_path(self, located: str, path: str, owner: Owner) -> None:
        if path in root_facts().never:
            return
        mode = os.lstat(located).st_mode
        if is_driver_file(path):
            self._skipped_drivers.add(f"/{path}")
        elif stat.S_ISLNK(mode):
            # Link to the final target, so that it needs no /etc/alternatives and cannot escape the root.
            if target := self.system.root.resolve(self.system.root.relative(located)):
                self.tree.add_link(path, self.system.path_in_root(target), owner)
        elif stat.S_ISDIR(mode):
            self.tree.add_if_absent(path, model.directory_entry())
        elif not mode & stat.S_IROTH:
            # Go by the mode, so that the superuser gets the same result as anyone else, with no secrets.
            self._problems["private-files-left-out"].add(f"/{path}")
        elif stat.S_ISREG(mode):
            self.tree.add_if_absent(path, model.copied_entry(located, owner))

    def _add_aliases(self) -> None:
        """Add alternatives and diverted files, preferring the system's own choice if it is in the root."""

        def is_inactive(alias: tuple[str, Package, str]) -> bool:
            return self.system.root.resolve(self.system.root.relative(alias[0])) != alias[2]

        for located, package, actual in sorted(self._aliases, key=is_inactive):
            path, target = self.system.path_in_root(located), self.system.path_in_root(actual)
            owner = Owner(OwnerKind.PACKAGE, package.name)
            if target in self.tree.entries:
                self.tree.add_link(path, target, owner)
            elif os.path.lexists(actual):
                # Without the package that diverted it, a file gets its original name back.
                self._add_path(actual, target if path in self.tree.entries else path, owner)
        self._aliases.clear()

    def _add_links(self, path: str, owner: Owner = SKELETON) -> None:
        """Add the symlinks among `path` and its parents, such as Arch's /usr/lib64."""
        while path.strip("/"):
            if located := self.system.root.locate(path):
                in_root = self.system.path_in_root(located)
                if in_root not in self.tree.entries and os.path.islink(located):
                    self._add_path(located, in_root, owner)
            path, owner = posixpath.dirname(path), SKELETON

    def _add_licences(self, package: Package) -> None:
        listed = [file.path for file in package.files if file.path.startswith("usr/share/licenses/")]
        for path in (f"usr/share/doc/{package.name}/copyright", *listed):
            self._add_file(path, Owner(OwnerKind.PACKAGE, package.name))


def add_skeleton(base: BaseBuilder, prefix: str) -> None:
    facts, tree = root_facts(), base.tree
    for path in facts.directories:
        tree.add_if_absent(path, model.directory_entry())
    for path in facts.temporary:
        tree.add(path, model.directory_entry(0o1777))
    texts = {
        **facts.files,
        "etc/profile": render("profile.sh", path=facts.path),
        "etc/profile.d/composer.sh": f". {shlex.quote(f'{prefix}/{ENV_SCRIPT}')}\n",
        # Sorted first, so that a component's library takes precedence over a package's.
        f"{_LD_CONF_DIRECTORY}/000-composer.conf": f"{prefix}/lib\n/usr/local/lib\n",
    }
    if release := base.system.release:
        texts["etc/os-release"] = "".join(f'{key}="{value}"\n' for key, value in release.items())
    for path, text in texts.items():
        tree.add(path, model.data_entry(os.fsencode(text)))


def finalize_tree(tree: RootTree, prefix: str, environment: dict[str, str]) -> None:
    """Drop dangling links, then add the files that describe all the others: ld.so.cache and the record."""
    tree.drop_dangling_links()
    tree.add("etc/ld.so.cache", model.data_entry(dump_ld_cache(ld_cache_libraries(tree))))
    files = (path for path, entry in tree.entries.items() if entry.kind != RootEntryKind.DIRECTORY)
    outside = [path for path in files if not path.startswith(f"{prefix[1:]}/")]
    tree.add(ROOT_RECORD, model.data_entry(model.dump_root_record(prefix, environment, outside)))


def ld_cache_libraries(tree: RootTree) -> dict[str, str]:
    """Return the path that ld.so.cache should give for each library name."""
    names = defaultdict(list)
    for path in tree.entries:
        directory, _, name = path.rpartition("/")
        if directory == _LD_CONF_DIRECTORY or (name.startswith(("lib", "ld")) and ".so" in name):
            names[directory].append(name)
    conf_names = [name for name in sorted(names[_LD_CONF_DIRECTORY]) if name.endswith(".conf")]
    conf = b"\n".join(tree.content(f"{_LD_CONF_DIRECTORY}/{name}") for name in conf_names)
    configured = re.findall(r"^\s*(/[^#\n]*?)/*\s*(?:#|$)", os.fsdecode(conf), re.MULTILINE)
    paths: dict[str, str] = {}
    for directory in (*configured, *(f"/{default}" for default in library_directories())):
        for name in names[tree.resolve(directory) or "/"]:
            path = posixpath.join(directory, name)
            entry = tree.entries.get(tree.resolve(path) or "")
            elf = read_elf(entry.source) if entry and name not in paths else None
            if elf and elf.is_native and (elf.soname in ("", name) or name.endswith(".so")):
                paths[name] = path
    return paths


def dump_ld_cache(paths: Mapping[str, str]) -> bytes:
    """Serialise library names and paths in the ld.so.cache format."""
    flags = root_facts().cache_flags.get(machine.host().name, 3)
    start = _CACHE_HEADER.size + _CACHE_ENTRY.size * len(paths)
    table, strings = bytearray(), bytearray()
    for name in sorted(paths, key=_cache_sort_key, reverse=True):
        key = start + len(strings)
        strings += os.fsencode(name) + b"\0"
        table += _CACHE_ENTRY.pack(flags, key, start + len(strings), 0, 0)
        strings += os.fsencode(paths[name]) + b"\0"
    return _CACHE_HEADER.pack(b"glibc-ld.so.cache1.1", len(paths), len(strings)) + table + strings


def _cache_sort_key(name: str) -> tuple[list[tuple[bool, int]], str]:
    """Return the key that ld.so's binary search expects: digit runs are numbers, above other characters."""
    pieces = re.findall(r"([0-9]+)|(.)", name, re.DOTALL)
    return [(bool(digits), int(digits) if digits else ord(other)) for digits, other in pieces], name
