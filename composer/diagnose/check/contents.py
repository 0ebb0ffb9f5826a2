"""Findings about files that were added to, changed in or removed from the prefix."""

import filecmp
import os
from collections.abc import Iterator

from composer.diagnose.check.subject import CheckedPrefix
from composer.diagnose.load_faults import FileFinding
from composer.findings import Finding, abbreviate_list
from composer.write.directory import is_symlink
from composer.write.survey import compare_prefix, file_problem


def content_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    plan, prefix = subject.plan, subject.prefix
    if subject.root:
        message = f"this is {plan.prefix} in the root {subject.root}, so only its own files were checked"
        hint = f"to test that its libraries load, run `composer check {plan.prefix}` inside that root"
        yield FileFinding("prefix-in-root", "note", message, hint)
    elif not subject.is_in_place:
        message = f"{prefix} was built at {plan.prefix}, and its scripts and wrappers still name that path"
        yield FileFinding(
            "prefix-moved", "error", message, f"move it back, or run: {subject.rebuild_command}"
        )
    state = compare_prefix(plan, prefix)
    for owner, paths in subject.by_owner(state.missing).items():
        message = f"missing from the prefix: {abbreviate_list(paths)} ({owner})"
        yield FileFinding(
            "file-missing", "error", message, subject.rebuild_command, paths, subject.package(paths[0])
        )
    missing, suspect = set(state.missing), set(state.changed)
    changed = [
        path
        for path in plan.entries
        if path in state.not_executable
        or (path not in missing and _is_changed(subject, path, path in suspect))
    ]
    for owner, paths in subject.by_owner(changed).items():
        message = f"changed in the prefix: {abbreviate_list(paths)} ({owner})"
        hint = f"move away or delete what changed, then run: {subject.rebuild_command}"
        if any(_is_hard_linked(subject, path) for path in paths):
            hint = f"editing a hard link changes the source too, so reinstall {owner}; {hint}"
        yield FileFinding("file-changed", "error", message, hint, paths, subject.package(paths[0]))
    yield from _added_file_findings(subject, state.added)


def _is_changed(subject: CheckedPrefix, path: str, is_suspect: bool) -> bool:
    entry, file = subject.plan.entries[path], f"{subject.prefix}/{path}"
    if is_symlink(entry, subject.plan.mode) or os.path.islink(file):
        return is_suspect
    if not entry.is_sourced:
        return is_suspect
    # The quick comparison accepts any change to a hard link and rejects a copy whose time changed,
    # so decide by content here.
    if not (is_suspect or subject.deep or _is_hard_linked(subject, path)):
        return False
    if not entry.digest and os.path.isfile(file) and not file_problem(entry):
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
