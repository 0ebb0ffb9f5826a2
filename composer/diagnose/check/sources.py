"""Findings about source files that have changed since the prefix was built."""

import os
from collections.abc import Iterator, Mapping

from composer.diagnose.check.subject import OVERRIDE, CheckedPrefix
from composer.diagnose.load_faults import FileFinding
from composer.findings import Finding, abbreviate_list
from composer.write.directory import is_symlink
from composer.write.survey import GONE, UNREADABLE


def source_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    plan = subject.plan
    faults = {
        path: subject.file_fault(entry, entry.value, deep=subject.deep and is_symlink(entry, plan.mode))
        for path, entry in plan.entries.items()
        # A copy in a root has no source but itself.
        if entry.is_sourced and (is_symlink(entry, plan.mode) or not subject.is_for_root)
    }
    for owner, paths in subject.by_owner(filter(faults.get, faults)).items():
        entry, package_faults = plan.entries[paths[0]], {path: faults[path] for path in paths}
        records = subject.records.get(entry.component) if entry.package != OVERRIDE else None
        change = (
            records.describe_change(entry.package)
            if records and entry.package and UNREADABLE not in package_faults.values()
            else ""
        )
        yield from _package_findings(subject, owner, package_faults, change)


def _package_findings(
    subject: CheckedPrefix, owner: str, faults: Mapping[str, str], change: str
) -> Iterator[Finding]:
    plan = subject.plan
    linked = {path: fault for path, fault in faults.items() if is_symlink(plan.entries[path], plan.mode)}
    for fault in dict.fromkeys((linked or faults).values()):
        paths = tuple(path for path, path_fault in (linked or faults).items() if path_fault == fault)
        real, package = plan.entries[paths[0]].value, subject.package(paths[0])
        cause = f"{real} {fault}" + (f"; {change}" if change else "")
        if not linked:
            if not _is_same_file_as_source(subject, paths[0]):  # which is reported as changed in the prefix
                message = f"the prefix has its own copy of {abbreviate_list(paths)} ({owner}), but {cause}"
                yield FileFinding(
                    "source-differs",
                    "note",
                    message,
                    f"to pick up the change: {subject.rebuild_command}",
                    paths,
                    package,
                )
            continue
        undo = f"reinstall {package}" if package not in ("", OVERRIDE) else f"restore {real}"
        hint = f"{undo}, or rebuild from what is installed: {subject.rebuild_command}"
        if fault == UNREADABLE:
            code, what = "target-unreadable", "links that this user cannot follow"
            hint = f"have its owner make {real} readable, or build with --mode copy"
        elif fault == GONE:
            code, what = "link-dangling", "dangling links"
        else:
            code, what = "source-changed", "links to files that changed after the build"
        message = f"{what}: {abbreviate_list(paths)} ({owner}): {cause}"
        yield FileFinding(code, "error", message, hint, paths, package)


def _is_same_file_as_source(subject: CheckedPrefix, path: str) -> bool:
    try:
        return os.path.samefile(subject.prefix / path, subject.plan.entries[path].value)
    except OSError:
        return False
