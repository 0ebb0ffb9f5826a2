"""Tracked access to the file system and programs: each query is recorded with its result.

A plan is a function of those results, so a cached plan is valid until one of them changes. All code that
contributes to a plan must therefore use these functions. A test checks that with strace.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from operator import attrgetter, ne
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from composer.environ import outside_prefix, tool_environment

AnyPath = str | Path
Status = os.stat_result | None
QueryResults = dict[str, dict[str, str]]
"""Results by kind of query, then by argument."""

_SECOND = 10**9
# File timestamps advance every few milliseconds, and some file systems store only whole seconds.
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND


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
    # O_NONBLOCK, in case the path is a FIFO.
    with open(
        path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
    ) as stream:
        return stream.readall() or b""


def read_text(path: AnyPath) -> str:
    return read_bytes(path).decode("utf-8", "surrogateescape")


def optional_text(path: AnyPath) -> str:
    """Return a file's text, or "" if it cannot be read."""
    try:
        return read_text(path)
    except OSError:
        return ""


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
    """Return the sorted matches. Unlike `list_directory`, this does not track the directory's other names."""
    return list(map(Path, _query_paths("glob", f"{directory}\0{pattern}")))


def has_match(directory: AnyPath, pattern: str) -> bool:
    """Return True if anything matches. Unlike `glob`, this does not track what."""
    return bool(_run_query("any match", f"{directory}\0{pattern}"))


def realpath(path: AnyPath) -> str:
    return _run_query("real", os.fspath(path))


def variable(name: str) -> str:
    """Return an environment variable, or "". Like `which`, this ignores an active prefix."""
    return _run_query("variable", name)


def which(name: str) -> str | None:
    return next(iter(_query_paths("programs", name)), None)


def glob_on_path(pattern: str) -> list[Path]:
    """Return the matches in PATH order. Only they are tracked, since PATH often changes."""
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


def track_boot() -> None:
    """Make the current result valid only on this machine and until it restarts, as for its hardware."""
    _run_query("kernel", "/proc/sys/kernel/random/boot_id")


def track_packages(names: Iterable[str] = (), globs: Iterable[str] = ()) -> None:
    """Make the current result depend on the wheels of these names, installed or not.

    Call this wherever a wheel is looked for by name: other wheels may come and go under a cached plan.
    """
    if record := current_record.get():
        record.package_names.update(names)
        record.package_globs.update(globs)


def mark_uncacheable(reason: str) -> None:
    """Mark the current result as uncacheable because its cause is untracked, such as a linker failure."""
    if record := current_record.get():
        record.obstacle = reason


def _run_query(kind: str, argument: str) -> str:
    result = QUERIES[kind](argument)
    if record := current_record.get():
        record.add(kind, argument, result)
    return result


def _query_paths(kind: str, argument: str) -> list[str]:
    return list(filter(None, _run_query(kind, argument).split("\0")))


def _record_status(kind: str, path: AnyPath, status: Status) -> Status:
    if record := current_record.get():
        is_directory = status and S_ISDIR(status.st_mode)
        record.add(kind, os.fspath(path), path_state(status), None if is_directory else status)
    return status


def _tracked_mode(path: AnyPath) -> int:
    status = try_stat(path)
    if record := current_record.get():
        record.add("type", os.fspath(path), type_and_owner(status))
    return status.st_mode if status else 0


def _is_elf_file(program: str) -> bool:
    try:
        with open(program, "rb") as stream:
            return stream.read(4) == b"\x7fELF"
    except OSError:
        return False


def try_stat(path: str | Path, *, follow: bool = True) -> Status:
    try:
        return os.stat(path, follow_symlinks=follow)
    except (OSError, ValueError):
        return None


def stamp(status: Status) -> str:
    """Return "inode size mtime/ctime". The ctime cannot be set back, and changes with permissions too."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}/{status.st_ctime_ns}" if status else ""


def type_and_owner(status: Status) -> str:
    """Return the file's type, permissions and owner as a string."""
    return f"{status.st_mode} {status.st_uid} {status.st_gid}" if status else ""


def path_state(status: Status) -> str:
    """Return a file's stamp, or a directory's without its times: /tmp is an ancestor of many files."""
    if status and S_ISDIR(status.st_mode):
        return f"{status.st_ino} {type_and_owner(status)}"
    return stamp(status)


def _query_entry(path: str) -> str:
    """Return the state of a path without following symlinks. It runs for every file, so keep it direct."""
    try:
        return path_state(os.lstat(path))
    except (OSError, ValueError):
        return ""


def _query_glob(argument: str) -> str:
    directory, _, pattern = argument.partition("\0")
    try:
        return "\0".join(sorted(map(str, Path(directory).glob(pattern))))
    except OSError:
        return ""


def _query_programs(name: str) -> str:
    paths = [name] if "/" in name else [os.path.join(top, name) for top in os.get_exec_path(outside_prefix())]
    found = (path for path in dict.fromkeys(paths) if os.path.isfile(path) and os.access(path, os.X_OK))
    return "\0".join(found)


def _query_on_path(pattern: str) -> str:
    directories = dict.fromkeys(filter(os.path.isabs, os.get_exec_path(outside_prefix())))
    return "\0".join(filter(None, (_query_glob(f"{directory}\0{pattern}") for directory in directories)))


def _query_output(command: str) -> str:
    import subprocess

    words = command.split("\0")
    # A script, such as pyenv's shim, picks a program by its variables. Its output is never cached.
    environ = tool_environment() if _is_elf_file(words[0]) else outside_prefix()
    try:
        process = subprocess.run(words, input=b"", env=environ, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return process.stdout.decode(errors="replace")


def _query_kernel(path: str) -> str:
    """Return the text of a file in /proc, whose timestamps mean nothing."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""


QUERIES: dict[str, Callable[[str], str]] = {
    "variable": lambda name: outside_prefix().get(name, ""),
    "kernel": _query_kernel,
    "real": os.path.realpath,
    "glob": _query_glob,
    "any match": lambda argument: _query_glob(argument) and "yes",
    "programs": _query_programs,
    "on path": _query_on_path,
    "type": lambda path: type_and_owner(try_stat(path)),
    "listing": lambda path: stamp(try_stat(path)),
    "file": lambda path: path_state(try_stat(path)),
    "entry": _query_entry,
    "output": _query_output,
}
"""Arguments and results that have several parts separate them with NULs."""


class InputRecord:
    def __init__(self) -> None:
        self.results: QueryResults = {kind: {} for kind in QUERIES}
        self.package_names: set[str] = set()
        self.package_globs: set[str] = set()
        self.obstacle = ""
        """Why the result cannot be cached: something happened that repeating the queries would not detect."""
        self._start = time.time_ns()

    def add(self, kind: str, argument: str, result: str, status: Status = None) -> None:
        """Record a query's first result. Pass `status` if the result depends on that file's timestamps."""
        self.results[kind].setdefault(argument, result)
        # A file changed this recently could change again within the same tick, undetected.
        if status and status.st_ctime_ns > self._start - _COARSE_TICK:
            is_coarse = status.st_ctime_ns % _SECOND == 0
            if is_coarse or status.st_ctime_ns >= self._start - _TICK:
                self.obstacle = f"{argument} changed a moment ago"

    def essential_results(self) -> QueryResults:
        """Return the results, less those that follow from the `lstat` of a path that is not a link."""
        entries, types = self.results["entry"], dict(self.results["type"])
        files = {path: state for path, state in self.results["file"].items() if entries.get(path) != state}
        for path in types.keys() & entries.keys():
            status = try_stat(path, follow=False)
            if (path_state(status), type_and_owner(status)) == (entries[path], types[path]):
                del types[path]
        return self.results | {"file": files, "type": types}

    def changed_files(self) -> Iterator[str]:
        """Yield the files that changed after they were read. A new hard link does not count."""
        for path, result in self.results["file"].items():
            if "/" in result and QUERIES["file"](path).partition("/")[0] != result.partition("/")[0]:
                yield path


current_record: ContextVar[InputRecord | None] = ContextVar("record", default=None)


@contextmanager
def recording() -> Iterator[InputRecord]:
    record = InputRecord()
    token = current_record.set(record)
    try:
        yield record
    finally:
        current_record.reset(token)


def first_change(recorded: QueryResults) -> str:
    """Repeat the queries, and return the first argument whose result differs, or "" if none does."""
    if recorded.keys() != QUERIES.keys():
        return "composer"
    for kind, results in recorded.items():
        for argument in compress(results, map(ne, map(QUERIES[kind], results), results.values())):
            return argument.replace("\0", " ") or "."
    return ""
