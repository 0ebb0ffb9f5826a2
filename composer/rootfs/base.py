"""Fill a root's base: system packages, the skeleton files that no package ships, and ld.so.cache."""

import os
import posixpath
import re
import shlex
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
from composer.rootfs.copying import ArchiveCopier, InstalledCopier, Problems, package_owner
from composer.rootfs.lacking import Need, as_advice, needs_for_files, package_fix
from composer.rootfs.model import SKELETON, BasePackage, OwnerKind, RootEntryKind, RootTree
from composer.rootfs.package_files import is_archive
from composer.rootfs.system import BaseSystem
from composer.sources.model import Package
from composer.spec.facts import root_facts
from composer.spec.profile import Profile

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

    def __init__(self, system: BaseSystem, tree: RootTree, profile: Profile) -> None:
        self.system, self.tree, self.profile = system, tree, profile
        self.problems: Problems = defaultdict(set)
        self.missing: list[Need] = []
        """The dependencies that no package provides."""
        self._added: set[Package] = set()
        for name in root_facts().merged:
            tree.add_link(name, f"usr/{name}")
        self._installed = InstalledCopier(system.installed, tree, self.problems) if system.installed else None
        self._archives = ArchiveCopier(tree, self.problems)

    def add_packages(self, packages: Iterable[Package]) -> None:
        """Add the packages and all their dependencies."""
        pending = list(packages)
        for package in pending:
            if package in self._added or self._skip_if_driver(package):
                continue
            self._added.add(package)
            if is_archive(package):
                self.system.archives.add_listing(package)
                self._archives.add_package(package)
            elif self._installed:
                for file in self.system.files(package):
                    self._installed.add_listed(package, file.path)
            for names in self.system.relations(package).needs:
                providers = [provider for name in names for provider in self.system.providers(name)]
                if not providers:
                    self.missing.append(names)
                    self.problems["dependency-missing"].add(f"{' | '.join(names)} (for {package.name})")
                elif not any(provider in pending or provider in self._added for provider in providers):
                    pending.append(providers[0])
        self._archives.add_alternatives()
        if self._installed:
            self._installed.add_aliases()
        if self._installed and self.system.archives.packages:
            self._installed.mend_links()

    def supply(self, path: str, *, whole: bool) -> bool:
        """Add a system path (with `whole`, its entire package). Return True if it resolves in the root."""
        if found := self.system.find_archived(path):
            self._add_owner(found.package, whole=whole)
            self._archives.add_file(found, package_owner(found.package))
        elif self._installed and os.path.isfile(real := self._installed.system.root.resolve(path) or ""):
            if package := self._installed.system.owner(real):
                self._add_owner(self.system.packages[package.name], whole=whole)
            else:
                self.problems["unowned-file-taken"].add(path)
            self._installed.add_file(path, package_owner(package) if package else SKELETON)
        else:
            return False
        return self.tree.resolve(path) is not None

    def packages(self) -> tuple[BasePackage, ...]:
        """Return the packages that have files in the tree."""
        packages = self._packages_in_tree()
        return tuple(
            BasePackage(package.name, package.version, package.format, meta.architecture, meta.licence)
            for package, meta in zip(packages, map(self.system.relations, packages), strict=True)
        )

    def missing_names(self) -> list[str]:
        """Return each missing dependency, with the package that needs it."""
        return sorted(self.problems["dependency-missing"])

    def fix(self, needs: Iterable[Need] = ()) -> str:
        """Return the command that gets `needs` and the missing dependencies."""
        return package_fix(self.system, self.profile, (*needs, *self.missing))

    def fix_for_files(self, names: Iterable[str]) -> str:
        """Return the command that downloads the packages of missing libraries, or "" if there is none."""
        needs = needs_for_files(self.system, names)
        return self.fix(needs) if self.system.archive_sources and (needs or self.missing) else ""

    def findings(self) -> Iterator[Finding]:
        yield from excluded_driver_findings(list(self.problems["driver-left-out"]))
        for finding in _FINDINGS:
            if names := sorted(self.problems[finding.code]):
                is_downloadable = finding.code == "dependency-missing" and self.system.archive_sources
                hint = as_advice(self.fix()) if is_downloadable else finding.hint
                yield replace(finding, message=f"{finding.message}: {abbreviate_list(names)}", hint=hint)
        packages = self._packages_in_tree()
        installed = [package.name for package in packages if not is_archive(package)]
        if self.system.is_host_implied and 0 < len(installed) < len(packages):
            message = f"the package files are not a whole system, so {len(installed)} packages are"
            hint = "for a root that is the same on any machine, add the files of a C library and a shell"
            yield Finding("host-packages-taken", "note", f"{message} this machine's", hint)

    def _packages_in_tree(self) -> list[Package]:
        owners = sorted({entry.owner for entry in self.tree.entries.values()})
        return [self.system.packages[name] for kind, name in owners if kind == OwnerKind.PACKAGE]

    def _skip_if_driver(self, package: Package) -> bool:
        # A development package has only the unversioned .so name: keep the package and skip that file.
        paths = (file.path for file in self.system.files(package) if not file.path.endswith(".so"))
        if is_driver := any(map(is_driver_file, paths)):
            self.problems["driver-left-out"].add(package.name)
        return is_driver

    def _add_owner(self, package: Package, *, whole: bool) -> None:
        """Add the package of a supplied file, or else only its licences."""
        if whole:
            self.add_packages([package])
            return
        listed = [file.path for file in package.files if file.path.startswith("usr/share/licenses/")]
        for path in (f"usr/share/doc/{package.name}/copyright", *listed):
            # Debian links a package's documentation directory to that of a dependency.
            if is_archive(package) and (found := self.system.archives.find([path], self._near(package))):
                self._archives.add_file(found, package_owner(package))
            elif self._installed:
                self._installed.add_file(path, package_owner(package))

    def _near(self, package: Package) -> list[Package]:
        """Return a package's archive and those of its direct dependencies."""
        names = (name for need in self.system.relations(package).needs for name in need)
        return [package, *filter(None, map(self.system.archives.packages.get, names))]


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
