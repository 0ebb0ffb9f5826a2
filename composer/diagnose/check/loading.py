"""Check that each library and program of the prefix would load on this machine."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from composer.diagnose.check.binaries import LoadedBinary, entry_of, load_binaries
from composer.diagnose.check.subject import CheckedPrefix
from composer.diagnose.load_faults import FileFinding, LoadFault, fault_hint, is_linked, load_faults
from composer.elf.process import Need
from composer.findings import Finding, abbreviate_list
from composer.spec.catalogue import Catalogue, load_catalogue


def loading_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    catalogue = load_catalogue()
    loaded = list(load_binaries(subject))
    if foreign := [binary for binary in loaded if not binary.process.main.facts.is_native]:
        yield from _wrong_machine_findings(subject, foreign)
    similar: dict[tuple[object, ...], list[FileFinding]] = defaultdict(list)
    unloadable: dict[str, str] = {}
    for binary in (binary for binary in loaded if binary not in foreign):
        for fault in (*_binary_faults(binary, catalogue), *_outside_library_faults(subject, binary)):
            if subject.plan.entries[binary.path].optional:
                unloadable.setdefault(binary.path, fault.need.name if fault.need else "a newer library")
                continue
            finding = _prefix_load_finding(subject, binary, fault, catalogue)
            culprit = fault.need.name if fault.need else fault.file.real
            similar[finding.code, finding.severity, culprit].append(finding)
    yield from map(_merge_findings, similar.values())
    for owner, paths in subject.by_owner(unloadable).items():
        missing = ", ".join(sorted({unloadable[path] for path in paths}))
        message = f"optional plugins will not load without {missing}: {abbreviate_list(paths, 2)} ({owner})"
        hint = "install those libraries if you use these plugins"
        yield FileFinding("plugin-unavailable", "note", message, hint, paths, subject.package(paths[0]))


def _wrong_machine_findings(subject: CheckedPrefix, foreign: list[LoadedBinary]) -> Iterator[Finding]:
    descriptions = {binary.path: binary.process.main.facts.description for binary in foreign}
    for owner, paths in subject.by_owner(descriptions).items():
        message = (
            f"for another type of machine ({descriptions[paths[0]]}): {abbreviate_list(paths)} ({owner})"
        )
        hint = "build a separate prefix on a machine of this type"
        yield FileFinding("wrong-machine", "error", message, hint, paths, subject.package(paths[0]))


def _binary_faults(binary: LoadedBinary, catalogue: Catalogue) -> Iterator[LoadFault]:
    for fault in load_faults(binary.process):
        # A login node or a build machine need not have a driver.
        is_driver = fault.code == "library-missing" and fault.need and fault.need.name in catalogue.driver
        if not is_driver and not (fault.code == "interpreter-missing" and binary.has_own_loader):
            yield fault


def _outside_library_faults(subject: CheckedPrefix, binary: LoadedBinary) -> Iterator[LoadFault]:
    """Yield a fault for each library of the prefix where the loader would find another copy, or none."""
    for need in binary.process.needs:
        lib_path = f"lib/{need.name}"
        if not subject.package(lib_path) or not is_linked(need.user) or need.rule == "loaded":
            continue
        if need.found and not _is_prefix_copy(subject, lib_path, need):
            verb = "opens" if need.is_dlopen else "needs"
            problem = f"{verb} {need.name}, and gets {need.found.path} (by {need.rule}), not the prefix's"
            yield LoadFault("library-from-outside", need.user, problem, need)
        elif need.is_dlopen and not need.found and not subject.plan.entries[lib_path].optional:
            yield LoadFault(
                "companion-missing", need.user, f"opens {need.name} with dlopen, which would fail", need
            )


def _is_prefix_copy(subject: CheckedPrefix, lib_path: str, need: Need) -> bool:
    chosen = (os.path.realpath(subject.prefix / lib_path), subject.plan.real_path(lib_path))
    return need.found is not None and need.found.real in chosen


def _prefix_load_finding(
    subject: CheckedPrefix, binary: LoadedBinary, fault: LoadFault, catalogue: Catalogue
) -> FileFinding:
    path = entry_of(subject, fault.file)
    path = binary.path if path is None or fault.file is binary.process.main else path
    via = "" if entry_of(subject, fault.file) else f" loads {fault.file.path}, which"
    message = f"{path} ({subject.owner(path)}){via} {fault.problem}"
    # The build only warns about a non-essential program that cannot start, so that stays a warning here.
    start = f"{posixpath.basename(binary.path)} "
    is_known = any(
        finding.code == "program-cannot-start" and finding.message.startswith(start)
        for finding in subject.plan.findings
    )
    hint = _prefix_load_hint(subject, fault, catalogue)
    return FileFinding(
        fault.code, "warning" if is_known else "error", message, hint, (path,), subject.package(path)
    )


def _prefix_load_hint(subject: CheckedPrefix, fault: LoadFault, catalogue: Catalogue) -> str:
    need = fault.need
    if (
        not need
        or need.name in catalogue.glibc
        or need.name in catalogue.driver
        or fault.code == "stub-loaded"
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


def _merge_findings(similar: list[FileFinding]) -> Finding:
    """Merge similar findings, so that a missing library is reported once however many files need it."""
    first = similar[0]
    files = tuple(dict.fromkeys(path for finding in similar for path in finding.files))
    others = f"; also affects {abbreviate_list(files[1:], 2)}" if files[1:] else ""
    return replace(first, message=first.message + others, files=files)
