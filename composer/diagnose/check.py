"""Verify a prefix against its manifest, its sources and this machine, without running or writing anything."""

import filecmp
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from composer.diagnose.checked_prefix import CheckedPrefix
from composer.diagnose.loading import loading_findings
from composer.findings import FileFinding, Finding, abbreviate_list, errors_first
from composer.host.driver import is_stub
from composer.prefix.access import find_blocked
from composer.prefix.compare import FileProblem, compare_prefix, file_problem, is_symlink
from composer.prefix.model import OVERRIDE, Plan
from composer.prefix.origin import describe_move, profile_word
from composer.spec.facts import toolkit_facts


def check_prefix(plan: Plan, prefix: Path, *, deep: bool = False) -> list[Finding]:
    """Check a prefix and return the findings, errors first.

    With `deep`, compare contents even if size and modification time match.
    """
    subject = CheckedPrefix(plan, prefix.resolve(), deep)
    findings = list(_content_findings(subject))
    # From outside a root, its links, libraries and compiler would be looked for on the wrong system.
    if subject.is_in_place or not plan.is_for_root:
        findings += [*source_findings(subject), *loading_findings(subject), *_host_findings(subject)]
    return errors_first(findings)


def _content_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    plan, prefix = subject.plan, subject.prefix
    if subject.root:
        message = f"this is {plan.prefix} in the root {subject.root}, so only its own files were checked"
        hint = f"to test that its libraries load, run `composer check {plan.prefix}` inside that root"
        yield FileFinding("prefix-in-root", "note", message, hint)
    elif not subject.is_in_place:
        yield FileFinding("prefix-moved", "error", *describe_move(plan, prefix, subject.rebuild_command))
    state = compare_prefix(plan, prefix)
    for owner, paths in subject.by_owner(state.missing).items():
        message = f"missing from the prefix: {abbreviate_list(paths)} ({owner})"
        hint = subject.rebuild_command
        yield FileFinding("file-missing", "error", message, hint, paths, subject.package(paths[0]))
    present, suspect = plan.entries.keys() - state.missing, set(state.changed)
    changed = {
        *state.not_executable,
        *(path for path in present if _is_changed(subject, path, path in suspect)),
    }
    for owner, paths in subject.by_owner(changed).items():
        message = f"changed in the prefix: {abbreviate_list(paths)} ({owner})"
        hint = f"move away or delete what changed, then run: {subject.rebuild_command}"
        if any(_is_hard_linked(subject, path) for path in paths):
            hint = f"editing a hard link changes the source too, so reinstall {owner}; {hint}"
        yield FileFinding("file-changed", "error", message, hint, paths, subject.package(paths[0]))
    yield from _added_file_findings(subject, state.added)


def _is_changed(subject: CheckedPrefix, path: str, is_suspect: bool) -> bool:
    entry, file = subject.plan.entries[path], f"{subject.prefix}/{path}"
    if is_symlink(entry, subject.plan.mode) or os.path.islink(file) or not entry.is_sourced:
        return is_suspect
    # The quick comparison accepts any change to a hard link and rejects a copy whose time changed,
    # so decide by content here.
    if not (is_suspect or subject.deep or _is_hard_linked(subject, path)):
        return False
    if not (entry.digest or entry.rewrite_to) and os.path.isfile(file) and not file_problem(entry):
        return not filecmp.cmp(file, entry.value, shallow=False)  # a bundled library, which has no digest
    return bool(subject.file_fault(entry, file, deep=subject.deep))


def _is_hard_linked(subject: CheckedPrefix, path: str) -> bool:
    file = subject.prefix / path
    return file.is_file() and file.lstat().st_nlink > 1


def _added_file_findings(subject: CheckedPrefix, added: list[str]) -> Iterator[Finding]:
    dangling = tuple(path for path in added if not os.path.exists(subject.prefix / path))
    if dangling:
        message = f"dangling links that belong to no component: {abbreviate_list(dangling)}"
        yield FileFinding("link-dangling", "warning", message, f"delete them from {subject.prefix}", dangling)
    if others := tuple(sorted(set(added) - set(dangling))):
        message = f"added to the prefix after the build: {abbreviate_list(others)}"
        hint = "delete them, or give them a recipe, so that the profile describes the whole prefix"
        yield FileFinding("file-added", "warning", message, hint, others)


def source_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report the source files that have changed or gone since the build."""
    plan = subject.plan
    faults = {
        path: subject.file_fault(entry, entry.value, deep=subject.deep and is_symlink(entry, plan.mode))
        for path, entry in plan.entries.items()
        # A copy in a root has no source but itself.
        if entry.is_sourced and (is_symlink(entry, plan.mode) or not plan.is_for_root)
    }
    for owner, paths in subject.by_owner(filter(faults.get, faults)).items():
        yield from _package_findings(subject, owner, {path: faults[path] for path in paths})


def _package_findings(subject: CheckedPrefix, owner: str, faults: Mapping[str, str]) -> Iterator[Finding]:
    plan, first = subject.plan, next(iter(faults))
    change = "" if FileProblem.UNREADABLE in faults.values() else subject.describe_change(plan.entries[first])
    linked = {path: fault for path, fault in faults.items() if is_symlink(plan.entries[path], plan.mode)}
    for fault in dict.fromkeys((linked or faults).values()):
        paths = tuple(path for path, path_fault in (linked or faults).items() if path_fault == fault)
        real, package = plan.entries[paths[0]].value, subject.package(paths[0])
        cause = f"{real} {fault}" + (f"; {change}" if change else "")
        if not linked:
            if not _is_same_file_as_source(subject, paths[0]):  # which is reported as changed in the prefix
                message = f"the prefix has its own copy of {abbreviate_list(paths)} ({owner}), but {cause}"
                hint = f"to pick up the change: {subject.rebuild_command}"
                yield FileFinding("source-differs", "note", message, hint, paths, package)
            continue
        undo = f"reinstall {package}" if package not in ("", OVERRIDE) else f"restore {real}"
        hint = f"{undo}, or rebuild from what is installed: {subject.rebuild_command}"
        if fault == FileProblem.UNREADABLE:
            code, what = "target-unreadable", "links that this user cannot follow"
            hint = f"have its owner make {real} readable, or build with --mode copy"
        elif fault == FileProblem.GONE:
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


def _host_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    compiler = subject.plan.host_compiler
    if compiler and not os.access(compiler, os.X_OK):
        nvcc = toolkit_facts().compiler.program
        message = f"{nvcc} ({subject.owner(nvcc)}) uses {compiler}, which this machine lacks"
        hint = f"to compile here, install it, set NVCC_CCBIN, or run: {subject.rebuild_command}"
        yield FileFinding("host-compiler-gone", "warning", message, hint, (nvcc,), subject.package(nvcc))
    yield from _stub_findings(subject)
    yield from _private_target_findings(subject)


def _stub_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report stubs in lib/ and in any other directory that the prefix puts on LD_LIBRARY_PATH."""
    lib = subject.prefix / "lib"
    listed = (Path(entry).resolve() for entry in subject.plan.library_path if os.path.isabs(entry))
    for directory in dict.fromkeys([lib, *listed]):
        stubs = [str(file) for file in sorted(directory.glob("*.so*")) if is_stub(os.path.realpath(file))]
        if paths := tuple(stub.removeprefix(f"{subject.prefix}/") for stub in stubs):
            names = abbreviate_list([f"{path} ({subject.owner(path)})" for path in paths])
            message = f"stubs, which are only for linking, are on the prefix's run-time path: {names}"
            profile = profile_word(subject.plan)
            hint = (
                f"delete them from {lib}"
                if directory == lib
                else f"take {directory} out of [env] in {profile}"
            )
            yield FileFinding("stub-on-path", "error", message, hint, paths, subject.package(paths[0]))


def _private_target_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report link targets that other users, or else the prefix's group, cannot read, by mode bits alone."""
    if not (blocked := find_blocked(subject.plan, subject.prefix)):
        return
    outside = {
        path: part for path, part in blocked.barriers.items() if not Path(part).is_relative_to(subject.prefix)
    }
    if groups := subject.by_owner(outside):
        paths = tuple(path for owned in groups.values() for path in owned)
        names = abbreviate_list([f"{owned[0]} ({owner})" for owner, owned in groups.items()], 2)
        barriers = abbreviate_list(list(dict.fromkeys(outside.values())), 2)
        message = f"{blocked.audience} can read the prefix, but not the link targets of {names}"
        hint = f"to share it, give them access to {barriers}, or build with --mode copy"
        yield FileFinding("targets-private", "note", message, hint, paths, subject.package(paths[0]))
