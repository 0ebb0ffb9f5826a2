"""Read and write the lock file, STEM.lock, next to its profile."""

import errno
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from composer.errors import ComposerError, InvalidInput, NewerFormat
from composer.findings import Finding
from composer.fs.atomic import remove_partial_file, replacing_file
from composer.fs.files import leads_elsewhere
from composer.layout import LOCK
from composer.prefix.model import Plan
from composer.spec.lock import Difference, Lock, compare_locks, dump_lock, is_composer_lock, read_lock
from composer.spec.profile import Profile
from composer.spec.toml import is_shipped


def current_lock(profile: Profile) -> Lock | None:
    path = profile.lock_path
    return read_lock(path) if path and os.path.lexists(path) else None


def require_lock_path(profile: Profile) -> Path:
    if profile.lock_path is None:
        hint = (
            "composer init"
            if profile.is_automatic
            else f'write a profile of your own with extends = "{profile.stem}"'
        )
        raise InvalidInput(f"{profile.label} is a shipped profile, so it has no lock", hint)
    return profile.lock_path


def required_lock(profile: Profile) -> Lock:
    path = require_lock_path(profile)
    if not os.path.lexists(path):
        raise ComposerError(f"--locked needs {path}, which is not there", _profile_command("lock", profile))
    return read_lock(path)


def replaceable_lock(profile: Profile) -> Lock | None:
    """Return the lock, or None if it is missing or a merge damaged it. Another tool's file is an error."""
    try:
        return current_lock(profile)
    except InvalidInput as error:
        if is_composer_lock(require_lock_path(profile)) and not isinstance(error, NewerFormat):
            return None
        raise


class LockMismatch(ComposerError):
    """The failure of --locked. `command` installs what the lock names, if any command can."""

    def __init__(self, profile: Profile, changes: Sequence[Difference], command: str, fetch: str) -> None:
        message = "\n  ".join([f"what is installed differs from {profile.stem}.lock", *map(str, changes)])
        accept = f"accept the change with: {_profile_command('lock', profile)}"
        if command:
            super().__init__(f"{message}\nto keep what is installed, {accept}", command, fetch)
        else:
            super().__init__(message, f"install what the lock names, or {accept}", fetch)
        self._command = command

    def details(self) -> dict[str, object]:
        return {"command": self._command or None}


def report_changes(old: Lock | None, new: Lock) -> Iterator[Finding]:
    if old and (changes := compare_locks(old, new)):
        yield Finding("lock-changed", "note", "\n  ".join(["changed since the lock", *map(str, changes)]))


def rollback_finding(plan: Plan, *, has_sources: bool) -> Finding:
    if is_shipped(plan.profile) or not has_sources:
        hint = f"to keep it, use the prefix by name: composer run {shlex.quote(str(plan.prefix))} --"
        return Finding("rolled-back", "note", "the next build from the profile undoes this rollback", hint)
    message = "the profile and its lock are unchanged, so the next build undoes this rollback"
    hint = f"to keep it, revert the profile and copy {plan.prefix / LOCK} over its lock"
    return Finding("rolled-back", "note", message, hint)


def update_lock(profile: Profile, old: Lock | None, new: Lock) -> tuple[Finding, ...]:
    """Write the lock after a build. A failure is only a note, since it does not undo the build."""
    try:
        if profile.lock_path and old != new:
            write_lock(profile.lock_path, new)
        elif profile.lock_path and not leads_elsewhere(profile.lock_path):
            remove_partial_file(profile.lock_path.resolve())
    except ComposerError as error:
        return (Finding("lock-not-written", "note", error.message, error.hint),)
    except OSError as error:
        return (Finding("lock-not-written", "note", f"did not write {profile.lock_path}: {error.strerror}"),)
    return ()


def _profile_command(name: str, profile: Profile) -> str:
    return shlex.join(["composer", name, str(profile.path)])


def write_lock(path: Path, lock: Lock) -> None:
    if leads_elsewhere(path):
        real = os.path.realpath(path)
        hint = shlex.join(["cp", "--remove-destination", real, str(path)])
        raise ComposerError(f"did not write {path}, which is a link to {real}", hint)
    path = Path(os.path.realpath(path))
    try:
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        with replacing_file(path) as stream:
            stream.write(dump_lock(lock).encode(errors="backslashreplace"))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
