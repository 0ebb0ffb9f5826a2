"""Tracked access to the file system and programs: each query is recorded with its result.

A plan is a function of those results, so a cached plan is valid until one of them changes. All code that
contributes to a plan must therefore use these functions. A test checks that with strace.
"""

import os
from operator import attrgetter
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from composer.inputs.questions import QUERIES, Status, path_state, stamp, try_stat, type_and_owner
from composer.inputs.record import current_record

AnyPath = str | Path


def stat(path: AnyPath) -> Status:
    """Stat a file and track its content. Call this before reading the file."""
    return _record_status("file", path, try_stat(path))


def lstat(path: AnyPath) -> Status:
    return _record_status("entry", path, try_stat(path, follow=False))


def is_readable(path: AnyPath) -> bool:
    """Return True if the file is readable. Like `stat`, this tracks its content."""
    return stat(path) is not None and os.access(path, os.R_OK)


def read_bytes(path: AnyPath) -> bytes:
    if current_record.get():
        stat(path)
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def exists(path: AnyPath) -> bool:
    """Return True if the path exists.

    Like `is_file` and `is_dir`, this records only type and owner, so a content change keeps the cache valid.
    """
    return _tracked_mode(path) != 0


def is_file(path: AnyPath) -> bool:
    return S_ISREG(_tracked_mode(path))


def is_dir(path: AnyPath) -> bool:
    return S_ISDIR(_tracked_mode(path))


def list_directory(directory: AnyPath) -> list[os.DirEntry[str]]:
    """List a directory, sorted. This tracks the names and their types, but not symlink targets."""
    if record := current_record.get():
        status = try_stat(directory)
        record.add("listing", os.fspath(directory), stamp(status), status)
    with os.scandir(directory) as items:
        return sorted(items, key=attrgetter("name"))


def glob(directory: AnyPath, pattern: str) -> list[Path]:
    """Return the sorted matches. Unlike `listing`, this does not track the directory's other names."""
    return list(map(Path, _query_paths("glob", f"{directory}\0{pattern}")))


def realpath(path: AnyPath) -> str:
    return _run_query("real", os.fspath(path))


def which(name: str) -> str | None:
    return next(iter(_query_paths("programs", name)), None)


def glob_on_path(pattern: str) -> list[Path]:
    """Return the matches in PATH order. Only they are tracked, since activating a prefix changes PATH."""
    return list(map(Path, _query_paths("on path", pattern)))


def command_output(*command: str) -> str:
    """Return a command's output, or "" if it fails. Cache checks rerun a script or a failed command."""
    argument = "\0".join(command)
    is_tracked = stat(command[0]) is not None
    stdout = QUERIES["output"](argument)
    if stdout and is_tracked and _is_elf_file(command[0]):
        # ccache and similar wrappers run the next program of the same name on PATH.
        for other in _query_paths("programs", os.path.basename(command[0])):
            stat(other)
    elif record := current_record.get():
        record.add("output", argument, stdout)
    return stdout


def mark_uncacheable() -> None:
    """Mark the current result as uncacheable because its cause is untracked, such as a linker failure."""
    if record := current_record.get():
        record.is_cacheable = False


def _run_query(kind: str, argument: str) -> str:
    result = QUERIES[kind](argument)
    if record := current_record.get():
        record.add(kind, argument, result)
    return result


def _query_paths(kind: str, argument: str) -> list[str]:
    return list(filter(None, _run_query(kind, argument).split("\0")))


def _record_status(kind: str, path: AnyPath, status: Status) -> Status:
    if record := current_record.get():
        record.add(
            kind, os.fspath(path), path_state(status), None if status and S_ISDIR(status.st_mode) else status
        )
    return status


def _tracked_mode(path: AnyPath) -> int:
    status = try_stat(path)
    if record := current_record.get():
        record.add("nature", os.fspath(path), type_and_owner(status))
    return status.st_mode if status else 0


def _is_elf_file(program: str) -> bool:
    try:
        with open(program, "rb") as stream:
            return stream.read(4) == b"\x7fELF"
    except OSError:
        return False
