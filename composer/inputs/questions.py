"""The kinds of tracked query, each a function from a string argument to a string result."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

Status = os.stat_result | None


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
    return (
        f"{status.st_ino} {type_and_owner(status)}"
        if status and stat.S_ISDIR(status.st_mode)
        else stamp(status)
    )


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
    paths = [name] if "/" in name else [os.path.join(directory, name) for directory in os.get_exec_path()]
    found = (path for path in dict.fromkeys(paths) if os.path.isfile(path) and os.access(path, os.X_OK))
    return "\0".join(found)


def _query_on_path(pattern: str) -> str:
    directories = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
    return "\0".join(filter(None, (_query_glob(f"{directory}\0{pattern}") for directory in directories)))


def _query_output(command: str) -> str:
    import subprocess

    try:
        process = subprocess.run(command.split("\0"), input=b"", capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return process.stdout.decode(errors="replace")


QUERIES: dict[str, Callable[[str], str]] = {
    "real": os.path.realpath,
    "glob": _query_glob,
    "programs": _query_programs,
    "on path": _query_on_path,
    "nature": lambda path: type_and_owner(try_stat(path)),
    "listing": lambda path: stamp(try_stat(path)),
    "file": lambda path: path_state(try_stat(path)),
    "entry": _query_entry,
    "output": _query_output,
}
"""Arguments and results that have several parts separate them with NULs."""
