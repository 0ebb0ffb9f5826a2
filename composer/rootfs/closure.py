"""Add the user's programs to a root, and every library and interpreter that its files need."""

import os
import posixpath
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer import log
from composer.dirs import cache_directory
from composer.elf.loader import Loader, Need, SearchRule
from composer.elf.reader import read_elf
from composer.elf.scripts import is_script, parse_shebang, read_head
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.fs.sysroot import Sysroot
from composer.host.driver import is_driver_file
from composer.layout import APPLICATIONS, RELOCATE
from composer.plan.libraries import private_library_directory
from composer.prefix.model import Plan
from composer.rootfs.base import BaseBuilder, ld_cache_libraries
from composer.rootfs.lacking import as_advice
from composer.rootfs.model import Owner, OwnerKind, RootEntryKind, RootTree, copied_entry, entries_fingerprint
from composer.spec.catalogue import Catalogue
from composer.spec.facts import is_driver_library
from composer.spec.profile import Profile


class UnmetDependency(NamedTuple):
    """A library or interpreter that the file at `needed_by` needs and the root does not provide."""

    needed_by: str
    name: str
    """A library's name, or an interpreter's path."""
    version: str = ""
    """The missing symbol version, if the library is present but too old."""

    def __str__(self) -> str:
        return f"/{self.needed_by} needs {self.name}" + (f" with {self.version}" if self.version else "")


class _PlannedSysroot(Sysroot):
    """A sysroot that maps each planned path to its source file on the host."""

    def __init__(self, tree: RootTree) -> None:
        super().__init__(Path("/"))
        self._tree = tree
        self._paths_by_source: dict[str, str] = {}

    def resolve(self, relative: str) -> str | None:
        path = self._tree.resolve(relative)
        if not path or not (real := self._tree.entries[path].source):
            return None
        self._paths_by_source[real] = path
        return real

    def locate(self, relative: str) -> None:
        return None

    def relative(self, real: str) -> str:
        return self._paths_by_source[real]


def validate_programs(profile: Profile) -> list[Path]:
    """Validate and return the profile's `[chroot] programs`."""
    by_name: dict[str, Path] = {}
    for path in profile.chroot.programs:
        elf = read_elf(str(path))
        problem, hint = "", "build it first; the path is relative to the profile"
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
        elif not (elf.is_native if elf else is_script(path)):
            problem, hint = "cannot run on this machine", "name an executable, or a script with #!"
        elif is_driver_file(f"bin/{path.name}"):
            problem, hint = "belongs to the driver", "leave it out: the host's driver supplies it"
        elif by_name.setdefault(path.name, path) != path:
            problem, hint = f"has the same name as {by_name[path.name]}", "rename one"
        if problem:
            raise InvalidInput(f"{profile.label} names the program {path}, which {problem}", hint)
    return list(by_name.values())


def add_programs(tree: RootTree, programs: list[Path], catalogue: Catalogue, prefix: str) -> None:
    """Add the programs, and the private libraries that they find through RPATH or RUNPATH."""
    for path in programs:
        owner = Owner(OwnerKind.PROGRAM, path.name)
        tree.add(f"usr/local/bin/{path.name}", copied_entry(os.path.realpath(path), owner, executable=True))
        for need in program_needs(path, catalogue):
            is_private = _is_private(need, catalogue)
            if need.found and is_private and tree.resolve(f"{prefix}/lib/{need.name}") is None:
                tree.add_if_absent(f"usr/local/lib/{need.name}", copied_entry(need.found.real, owner))


def program_needs(program: Path, catalogue: Catalogue) -> Iterator[Need]:
    """Yield the needs of a program and of the private libraries on its RPATH, as in a build tree."""
    if not read_elf(str(program)):
        return
    for need in Loader().load(str(program)).needs:
        causes = (loaded.cause for loaded in need.user.chain if loaded.cause)
        if all(_is_private(cause, catalogue) for cause in causes):
            yield need


def _is_private(need: Need, catalogue: Catalogue) -> bool:
    """Return True for a library on an RPATH, unless it must come from the profile, base system or host."""
    if need.rule not in (SearchRule.RPATH, SearchRule.RUNPATH):
        return False
    return not (catalogue.provider(need.name) or need.name in catalogue.glibc or is_driver_library(need.name))


def add_dependencies(
    base: BaseBuilder, catalogue: Catalogue, plan: Plan, vital: Set[str], *, whole: bool
) -> list[Finding]:
    """Add missing libraries and interpreters, and return warnings for those that cannot be supplied.

    With `whole`, each comes with its entire package. An unmet need is an error for a user's program, and
    for the `vital` files, which a build root compiles with.
    """
    tree = base.tree
    plugins = [f"{plan.prefix}/{path}"[1:] for path, entry in plan.entries.items() if entry.optional]
    private = _private_library_directories(plan)
    tried: set[str] = set()
    # Reading every ELF file takes seconds, and the sandbox plans its root on every run, so cache success.
    marker = cache_directory() / "closed" / entries_fingerprint(tree.entries)
    if is_cached := os.path.exists(marker):
        log.debug("skipping the root's dependency check, which %s records as passed", marker)
    satisfied = set(tree.entries if is_cached else plugins)
    while True:
        cache = {name: [path] for name, path in ld_cache_libraries(tree).items()}
        loader = Loader(_PlannedSysroot(tree), cache=cache)
        pending = [path for path in tree.entries if path not in satisfied]
        unmet = [need for path in pending for need in _unmet_needs(tree, loader, path, private.get(path, ""))]
        satisfied.update(set(pending) - {need.needed_by for need in unmet})
        new = {need.name for need in unmet if not need.version} - tried
        if not unmet and not tried:
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        if not new:
            return _report_unmet(unmet, base, catalogue, vital)
        tried.update(new)
        for name in sorted(new):
            provider = catalogue.provider(name)
            if name.startswith("/"):
                base.supply(name, whole=whole)
            # Do not fill in a component that the profile lacks from another toolkit on the system.
            elif not (provider and provider.cuda):
                supply_library(base, name, whole=whole)


def supply_library(base: BaseBuilder, name: str, *, whole: bool) -> None:
    path = base.system.find_library(name)
    if path and base.supply(path, whole=whole) and name not in ld_cache_libraries(base.tree):
        # The system finds it through loader configuration that the root does not have.
        base.tree.add_link(f"usr/local/lib/{name}", base.tree.resolve(path) or "")


def _private_library_directories(plan: Plan) -> dict[str, str]:
    """Map prefix files to the extra library directory that their wrapper or parent program gives them."""
    by_file = {}
    directories = set(map(posixpath.dirname, plan.entries))
    for path, entry in plan.entries.items():
        if entry.wraps and (directory := private_library_directory(posixpath.basename(path))) in directories:
            by_file[plan.entries[entry.wraps].value] = directory  # one file may have several names
    by_path = {path: by_file[entry.value] for path, entry in plan.entries.items() if entry.value in by_file}
    for path in (path for path in plan.entries if path.startswith(APPLICATIONS)):
        by_path[path] = private_library_directory(path.split("/")[1])
    # A tool loads the libraries in its own directory together, as compute-sanitizer does.
    by_path |= {path: posixpath.dirname(path) for path in plan.entries if ".so" in posixpath.basename(path)}
    return {f"{plan.prefix}/{path}"[1:]: f"{plan.prefix}/{extra}" for path, extra in by_path.items()}


def _unmet_needs(tree: RootTree, loader: Loader, path: str, library_path: str) -> Iterator[UnmetDependency]:
    entry = tree.entries[path]
    is_executable = entry.kind in (RootEntryKind.FILE, RootEntryKind.DATA) and entry.mode == 0o755
    if not (is_executable or (entry.kind == RootEntryKind.FILE and ".so" in posixpath.basename(path))):
        return
    elf = read_elf(entry.source)
    if elf and elf.is_native and elf.needed:
        process = loader.with_library_path(library_path).load(f"/{path}")
        libraries = [need.name for need in process.missing if not is_driver_library(need.name)]
        yield from (UnmetDependency(path, name) for name in (process.missing_interpreter, *libraries) if name)
        yield from (UnmetDependency(path, need.name, need.missing_versions[-1]) for need in process.too_old)
    elif not elf and is_executable and entry.owner.kind != OwnerKind.PACKAGE and not path.endswith(RELOCATE):
        # A stray script in a package should not pull in Perl or Python, nor `relocate` a shell.
        shebang = parse_shebang(read_head(entry.source) if entry.source else entry.content)
        interpreter, command = (shebang.interpreter, shebang.likely_command) if shebang else ("", "")
        needed = (interpreter, command and posixpath.join("/usr/bin", command))
        yield from (UnmetDependency(path, name) for name in needed if name and tree.resolve(name) is None)


def _report_unmet(
    unmet: list[UnmetDependency], base: BaseBuilder, catalogue: Catalogue, vital: Set[str]
) -> list[Finding]:
    def hint(needs: list[UnmetDependency], *, is_fatal: bool = True) -> str:
        providers = sorted({recipe.name for need in needs if (recipe := catalogue.provider(need.name))})
        if providers:
            return f"put a suitable {' and '.join(providers)} in the profile's [components]"
        if fix := base.fix_for_files(need.name for need in needs if not need.version):
            return fix if is_fatal else as_advice(fix)
        if base.system.archive_sources:
            return f"add the package that has it to {base.system.archive_sources[0].name}"
        return "install the package that has it, and name that in [chroot] packages"

    unmet, tree = sorted(set(unmet)), base.tree
    if fatal := [need for need in unmet if need.needed_by in vital]:
        causes = [*map(str, fatal), *(f"no package provides {name}" for name in base.missing_names())]
        raise ComposerError("\n  ".join(["the root could not compile", *causes]), hint(fatal))
    if fatal := [need for need in unmet if tree.entries[need.needed_by].owner.kind == OwnerKind.PROGRAM]:
        lines = ["[chroot] programs would not start in the root", *(f"  {need}" for need in fatal)]
        raise ComposerError("\n".join(lines), hint(fatal))
    message = f"some files will not load in the root: {abbreviate_list([str(need) for need in unmet])}"
    return [Finding("unresolved-in-root", "warning", message, hint(unmet, is_fatal=False))] if unmet else []
