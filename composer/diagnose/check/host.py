"""Findings about how the prefix works on this machine and for its other users."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from composer.diagnose.check.subject import CheckedPrefix
from composer.diagnose.driver_files import is_stub
from composer.diagnose.load_faults import FileFinding
from composer.findings import Finding, abbreviate_list


def host_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    compiler = subject.plan.host_compiler
    if compiler and not os.access(compiler, os.X_OK):
        message = f"bin/nvcc ({subject.owner('bin/nvcc')}) uses {compiler}, which this machine lacks"
        hint = f"to compile here, install it, set NVCC_CCBIN, or run: {subject.rebuild_command}"
        yield FileFinding(
            "host-compiler-gone", "warning", message, hint, ("bin/nvcc",), subject.package("bin/nvcc")
        )
    yield from _stub_findings(subject)
    yield from _private_target_findings(subject)


def _stub_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report stubs in lib/ and in any other directory that the prefix puts on LD_LIBRARY_PATH."""
    changes = (change for change in subject.plan.environment if change.name == "LD_LIBRARY_PATH")
    listed = [
        entry
        for change in changes
        for entry in (*(change.value or "").split(":"), *change.prepend, *change.append)
    ]
    lib = subject.prefix / "lib"
    for directory in dict.fromkeys(
        [lib, *(Path(entry).resolve() for entry in listed if os.path.isabs(entry))]
    ):
        stubs = [str(file) for file in sorted(directory.glob("*.so*")) if is_stub(os.path.realpath(file))]
        if paths := tuple(stub.removeprefix(f"{subject.prefix}/") for stub in stubs):
            names = abbreviate_list([f"{path} ({subject.owner(path)})" for path in paths])
            message = f"stubs, which are only for linking, are on the prefix's run-time path: {names}"
            hint = (
                f"delete them from {lib}"
                if directory == lib
                else f"take {directory} out of [env] in {subject.plan.profile}"
            )
            yield FileFinding("stub-on-path", "error", message, hint, paths, subject.package(paths[0]))


def _private_target_findings(subject: CheckedPrefix) -> Iterator[Finding]:
    """Report link targets that other users, or else the prefix's group, cannot read, by mode bits alone."""
    for group, audience in ((None, "other users"), (subject.prefix.stat().st_gid, "members of its group")):
        barrier = _barrier_finder(group)
        if barrier(str(subject.prefix / "lib")):
            continue
        files = (path for path, entry in subject.plan.entries.items() if entry.is_sourced)
        blocked = {
            path: blocker for path in files if (blocker := barrier(os.path.realpath(subject.prefix / path)))
        }
        if groups := subject.by_owner(blocked):
            paths = tuple(path for owned in groups.values() for path in owned)
            names = abbreviate_list([f"{owned[0]} ({owner})" for owner, owned in groups.items()], 2)
            barriers = abbreviate_list(list(dict.fromkeys(blocked.values())), 2)
            message = f"{audience} can read the prefix, but not the link targets of {names}"
            hint = f"to share it, give them access to {barriers}, or build with --mode copy"
            yield FileFinding("targets-private", "note", message, hint, paths, subject.package(paths[0]))
            return


def _barrier_finder(group: int | None) -> Callable[[str], str]:
    """Return a function that gives the first part of a path that a non-owner in `group` cannot access."""

    @cache
    def barrier(path: str) -> str:
        if path != "/" and (above := barrier(os.path.dirname(path))):
            return above
        try:
            status = os.stat(path)
        except OSError:
            return ""  # reported as a dangling link
        bits = status.st_mode >> 3 if status.st_gid == group else status.st_mode
        return "" if bits & (stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH) else path

    return barrier
