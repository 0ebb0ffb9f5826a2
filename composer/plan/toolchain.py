"""A host compiler that is one of the prefix's components: its names, its sysroot and its libraries."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from composer import machine
from composer.elf.reader import read_elf
from composer.errors import ComposerError
from composer.findings import Finding
from composer.plan.application_tree import ApplicationTree
from composer.plan.entries import Entries, render
from composer.plan.host_compiler import HostCompiler, limits_of, unsupported_finding
from composer.plan.libraries import HostLibraries, private_library_directory
from composer.prefix.model import Entry, EntryKind
from composer.resolve.compilers import as_compiler
from composer.resolve.problem import Choice, Resolution
from composer.versions import dotted

_RUNTIME = "lib/compiler"
_DRIVERS = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}
_COMMON_NAMES = (("cc", "c++"), _DRIVERS["gcc"])


def own_compiler(resolution: Resolution, prefix: Path, *, is_for_root: bool) -> HostCompiler | None:
    """Return the host compiler, if the prefix has one of its own."""
    if not (choice := resolution.host_compiler):
        return None
    family = as_compiler(choice.candidate).family
    compiler = as_compiler(choice.candidate, str(prefix / "bin" / _DRIVERS[family][1]))
    limits, findings = limits_of(resolution), [*_sysroot_findings(choice)] * (not is_for_root)
    # The resolver goes by a table, and nvcc by its own header.
    if limits and not limits.supports(compiler):
        findings.append(unsupported_finding(limits, [compiler], "the prefix's compiler is"))
    as_option = bool(limits and not limits.reads_ccbin_variable)
    return HostCompiler(compiler.path, as_option, tuple(findings), compiler, choice.candidate.name)


def _sysroot_findings(choice: Choice) -> Iterator[Finding]:
    libc = choice.candidate.layout.libc[:2] if choice.candidate.layout else ()
    if libc > (here := machine.glibc()[:2]) > ():
        message = f"{choice.candidate} builds for glibc {dotted(libc)}, and this machine has {dotted(here)}"
        hint = "to run its programs here, install an older sysroot beside it, or use `run --sandbox`"
        yield Finding("sysroot-too-new", "warning", message, hint)


def add_toolchain(entries: Entries, resolution: Resolution, host: HostLibraries) -> None:
    """Give the prefix's compiler the usual names, and its programs their libraries."""
    if not (choice := resolution.host_compiler):
        return
    drivers = _DRIVERS[as_compiler(choice.candidate).family]
    for names in _COMMON_NAMES:
        for name, driver in zip(names, drivers, strict=True):
            if name != driver:
                entries.link(f"bin/{name}", f"bin/{driver}")
    tree = ApplicationTree(choice)
    for soname, path in _runtime_libraries(tree).items():
        _add_runtime_library(entries, tree, soname, path, host)


def _runtime_libraries(tree: ApplicationTree) -> dict[str, str]:
    """Map the SONAME of each library that compiled programs load, such as libstdc++, to its path."""
    application, found = tree.choice.candidate.recipe.application, dict[str, str]()
    for path in tree.files:
        directory, name = posixpath.split(path)
        is_listed = (
            application and directory in tree.library_directories and name in application.runtime_libraries
        )
        if is_listed and (library := tree.binary(path)):
            found.setdefault(library.facts.soname or name, path)
    return found


def _add_runtime_library(
    entries: Entries, tree: ApplicationTree, soname: str, path: str, host: HostLibraries
) -> None:
    """Have programs load the newest copy, since everything in a process has to make do with one."""
    own, shared = tree.files[path].real, f"lib/{soname}"
    bundled = entries.by_path[shared].value if shared in entries else None
    other = bundled or host.find(soname)
    if other and _is_newer(own, other):
        # Python loads the library before any extension that the compiler built, so a RUNPATH is too late.
        names = [name for name, entry in entries.sourced("lib/") if entry.value == bundled]
        entries.by_path |= dict.fromkeys([shared, *names], Entry(EntryKind.FILE, own, tree.name))
    elif other and not bundled and _is_newer(other, own):
        return
    target = shared if shared in entries else path
    entries.link(f"{_RUNTIME}/{soname}", target)
    # A library such as conda's NCCL may need more of libstdc++ than the compiler's link-time copy has.
    if soname.startswith("libstdc++."):
        entries.link(f"{_RUNTIME}/libstdc++.so", target)


def _is_newer(library: str, other: str) -> bool:
    ours, theirs = read_elf(library), read_elf(other)
    return bool(ours and theirs and ours.versions_defined > theirs.versions_defined)


def driver_lines(tree: ApplicationTree, name: str, prefix: Path) -> str:
    """Return the lines that a wrapper needs if it is for one of the compiler's drivers."""
    candidate = tree.choice.candidate
    if not candidate.recipe.is_host_compiler or name not in (*_DRIVERS[as_compiler(candidate).family], "cpp"):
        return ""
    header = min((path for path in tree.files if path.endswith("/include/stdio.h")), key=len, default="")
    if not header:
        raise ComposerError(
            f"{candidate} has no sysroot: it lacks stdio.h", "install the C library's headers"
        )
    sysroot = prefix / header.removesuffix("/include/stdio.h").removesuffix("/usr")
    runtime = prefix / _RUNTIME if name != "cpp" else None
    can_hush = name.startswith("clang") and candidate.version >= (14,)
    return render("compiler.sh", sysroot=sysroot, prefix=prefix, runtime=runtime, can_hush=can_hush)


def program_in_source(entries: Entries, choice: Choice, name: str) -> tuple[str, dict[str, str]]:
    """Return the real path of one of the compiler's programs, and its libraries, to run it while planning."""
    tree = ApplicationTree(choice)
    path, private = tree.layout.origins[f"bin/{name}"], f"{private_library_directory(tree.name)}/"
    libraries = {posixpath.basename(place): entry.value for place, entry in entries.sourced(private)}
    libraries |= {soname: library.binary.real for soname, library in tree.libraries_of(path).items()}
    return tree.files[tree.resolve(path)].real, libraries
