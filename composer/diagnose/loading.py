"""Simulate loading a prefix's libraries and programs, and report those that would fail."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from composer.diagnose.checked_prefix import CheckedPrefix
from composer.diagnose.executables import unwrap
from composer.diagnose.faults import LoadFault, fault_hint, is_linked, load_faults
from composer.elf.loader import LoadedFile, Loader, Process, SearchRule
from composer.elf.reader import read_elf
from composer.findings import FileFinding, Finding, Severity, abbreviate_list
from composer.inventory.matching import SHARED_LIBRARY
from composer.layout import APPLICATIONS, application_directory
from composer.plan.libraries import is_executable_path, is_program_path
from composer.spec.catalogue import Catalogue, load_catalogue
from composer.spec.facts import is_driver_library


class _LoadedBinary(NamedTuple):
    path: str
    """The path in the prefix. For a program, that of its wrapper."""
    process: Process
    has_own_loader: bool


def loading_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report the libraries and programs of a prefix that would fail to load on this machine."""
    catalogue = load_catalogue()
    loaded = list(_load_binaries(subject))
    if foreign := [binary for binary in loaded if not binary.process.main.facts.is_native]:
        yield from _wrong_machine_findings(subject, foreign)
    similar: dict[tuple[object, ...], list[FileFinding]] = defaultdict(list)
    unloadable: dict[str, str] = {}
    for binary in (binary for binary in loaded if binary not in foreign):
        for fault in (*_binary_faults(binary), *_outside_library_faults(subject, binary)):
            if fault.code == "symbol-undefined" and _relies_on_its_loader(subject, binary, fault):
                continue
            if subject.plan.entries[binary.path].optional:
                unloadable.setdefault(binary.path, fault.need.name if fault.need else "a newer library")
                continue
            finding = _prefix_load_finding(subject, binary, fault, catalogue)
            culprit = fault.need.name if fault.need else fault.file.real
            similar[finding.code, finding.severity, culprit].append(finding)
    # A missing library is reported once, however many files need it.
    for group in similar.values():
        files = tuple(dict.fromkeys(path for finding in group for path in finding.files))
        others = f"; also affects {abbreviate_list(files[1:], 2)}" if files[1:] else ""
        yield replace(group[0], message=group[0].message + others, files=files)
    for owner, paths in subject.by_owner(unloadable).items():
        missing = ", ".join(sorted({unloadable[path] for path in paths}))
        message = f"optional plugins will not load without {missing}: {abbreviate_list(paths, 2)} ({owner})"
        hint = "install those libraries if you use these plugins"
        yield FileFinding("plugin-unavailable", "note", message, hint, paths, subject.package(paths[0]))


def _relies_on_its_loader(subject: CheckedPrefix, binary: _LoadedBinary, fault: LoadFault) -> bool:
    """Return True for an application's library, which may use its loader's symbols, as UCX's libucm does."""
    entry = subject.plan.entries[binary.path]
    top = f"{application_directory(entry.component)}/"
    is_library = fault.file is binary.process.main and not entry.wraps
    return is_library and any(path.startswith(top) for path in subject.plan.entries)


def _load_binaries(subject: CheckedPrefix) -> Iterator[_LoadedBinary]:
    """Simulate loading each binary of the prefix. The caller's LD_LIBRARY_PATH is left for `doctor`."""
    plain_loader = Loader()
    for path, entry in subject.plan.entries.items():
        file, library_path, has_own_loader = f"{subject.prefix}/{path}", f"{subject.prefix}/lib", False
        if entry.wraps:
            file, environ, has_own_loader = unwrap(subject.plan, subject.prefix, path, {})
            library_path = environ["LD_LIBRARY_PATH"]
        elif not entry.is_sourced or not (SHARED_LIBRARY.fullmatch(path) or _is_helper_program(path)):
            continue
        if read_elf(file):
            process = plain_loader.with_library_path(library_path).load(file, partial(_entry_opens, subject))
            yield _LoadedBinary(path, process, has_own_loader)


def _is_helper_program(path: str) -> bool:
    """Return True for a program outside bin/, such as nvvm/bin/cicc. Those in bin/ have wrappers."""
    return is_executable_path(path) and not is_program_path(path)


def _entry_opens(subject: CheckedPrefix, file: LoadedFile) -> list[str]:
    path = _entry_of(subject, file)
    return subject.plan.entries[path].opens.split() if path else []


def _entry_of(subject: CheckedPrefix, file: LoadedFile) -> str | None:
    """Return the path of the prefix entry through which a file was found, if any."""
    directory, name = os.path.split(file.path)
    path = os.path.relpath(os.path.join(os.path.realpath(directory), name), subject.prefix)
    return path if path in subject.plan.entries else None


def _wrong_machine_findings(subject: CheckedPrefix, foreign: list[_LoadedBinary]) -> Iterator[Finding]:
    descriptions = {binary.path: binary.process.main.facts.description for binary in foreign}
    for owner, paths in subject.by_owner(descriptions).items():
        names = abbreviate_list(paths)
        message = f"for another type of machine ({descriptions[paths[0]]}): {names} ({owner})"
        hint = "build a separate prefix on a machine of this type"
        yield FileFinding("wrong-machine", "error", message, hint, paths, subject.package(paths[0]))


def _binary_faults(binary: _LoadedBinary) -> Iterator[LoadFault]:
    for fault in load_faults(binary.process):
        # A login node or a build machine need not have a driver.
        is_driver = fault.code == "library-missing" and fault.need and is_driver_library(fault.need.name)
        if not is_driver and not (fault.code == "interpreter-missing" and binary.has_own_loader):
            yield fault


def _outside_library_faults(subject: CheckedPrefix, binary: _LoadedBinary) -> Iterator[LoadFault]:
    """Yield a fault for each library of the prefix where the loader would find another copy, or none."""
    for need in binary.process.needs:
        lib_path = f"lib/{need.name}"
        if not subject.package(lib_path) or not is_linked(need.user) or need.rule == SearchRule.LOADED:
            continue
        own_copies = os.path.realpath(subject.prefix / lib_path), subject.plan.real_path(lib_path)
        if need.found and need.found.path.startswith(f"{subject.prefix}/{APPLICATIONS}"):
            continue  # an application's own copy
        if need.found and need.found.real not in own_copies:
            verb = "opens" if need.is_dlopen else "needs"
            problem = f"{verb} {need.name}, and gets {need.found.path} (by {need.rule}), not the prefix's"
            yield LoadFault("library-from-outside", need.user, problem, need)
        elif need.is_dlopen and not need.found and not subject.plan.entries[lib_path].optional:
            problem = f"opens {need.name} with dlopen, which would fail"
            yield LoadFault("companion-missing", need.user, problem, need)


def _prefix_load_finding(
    subject: CheckedPrefix, binary: _LoadedBinary, fault: LoadFault, catalogue: Catalogue
) -> FileFinding:
    path = _entry_of(subject, fault.file)
    path = binary.path if path is None or fault.file is binary.process.main else path
    via = "" if _entry_of(subject, fault.file) else f" loads {fault.file.path}, which"
    message = f"{path} ({subject.owner(path)}){via} {fault.problem}"
    # The build only warns about a non-essential program that cannot start, so that stays a warning here.
    known = (finding for finding in subject.plan.findings if finding.code == "program-cannot-start")
    is_known = any(isinstance(finding, FileFinding) and binary.path in finding.files for finding in known)
    severity: Severity = "warning" if is_known else "error"
    hint = _prefix_load_hint(subject, fault, catalogue)
    return FileFinding(fault.code, severity, message, hint, (path,), subject.package(path))


def _prefix_load_hint(subject: CheckedPrefix, fault: LoadFault, catalogue: Catalogue) -> str:
    need = fault.need
    if (
        not need
        or fault.code == "stub-loaded"
        or need.name in catalogue.glibc
        or is_driver_library(need.name)
    ):
        return fault_hint(fault, catalogue)
    lib_path = f"lib/{need.name}"
    if lib_path not in subject.plan.entries:
        if fault.code == "library-unusable":
            return fault_hint(fault, catalogue)
        verb = "upgrade" if need.found else "install"
        rebuild = subject.rebuild_command
        return f"{verb} {need.name} on this machine, or rebuild here, which may bundle it: {rebuild}"
    component = subject.plan.entries[lib_path].component
    if fault.code in ("symbol-undefined", "library-too-old"):
        return f"install a newer {component}, then run: {subject.rebuild_command}"
    if need.found and os.path.exists(subject.prefix / lib_path):
        return f"its {need.rule} overrides the prefix: take {component} from there too, or remove that copy"
    return f"restore {lib_path} ({subject.owner(lib_path)}), then run: {subject.rebuild_command}"
