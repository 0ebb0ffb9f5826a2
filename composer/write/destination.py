"""Checks on the directory that is to become a prefix."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.layout import MANIFEST, is_prefix
from composer.plan.model import Plan
from composer.write import manifest
from composer.write.swap import restore_directory

# The loader splits paths at the first two, and nvcc hands paths to a shell.
_FORBIDDEN_CHARACTERS = {":": "':'", ";": "';'", "$": "'$'", "\n": "a newline"}
# nvcc puts its own directory in double quotes for that shell, which leaves a single backslash alone.
_BAD_FOR_NVCC = {'"': "a double quote", "`": "a backtick", "\\\\": "two backslashes in a row"}
_UNREADABLE_HINT = "make it and the directories above it readable, or choose another directory with -o"


def prefix_path(given: Path) -> Path:
    """Return the absolute path that the prefix's scripts will use."""
    path = _absolute_path(given)
    # A link to a directory is followed, or the swap would replace the link.
    path = Path(os.path.realpath(path)) if os.path.islink(path) else path
    # Where /home is a link, ~/x and ./x are one prefix, and build directories know its original path.
    if (recorded := _recorded_prefix(path)) and os.path.realpath(recorded) == os.path.realpath(path):
        path = Path(os.path.realpath(recorded)) if os.path.islink(recorded) else recorded
    for character, name in _FORBIDDEN_CHARACTERS.items():
        if character in str(path):
            message = f"the prefix path {str(path)!r} has {name} in it, which nvcc or the loader cannot take"
            raise InvalidInput(message, "choose another directory with -o")
    return path


def _recorded_prefix(path: Path) -> Path | None:
    with suppress(ComposerError):  # without an atomic exchange, another build may just have renamed it
        if is_prefix(path):
            return manifest.load(path, entries=False).prefix
    restore_directory(path)
    return manifest.load(path, entries=False).prefix if is_prefix(path) else None


def _absolute_path(given: Path) -> Path:
    if ".." not in given.parts:
        return Path(os.path.abspath(given))
    from composer.spec.document import absolute_path

    return absolute_path(given)


def path_findings(plan: Plan) -> tuple[Finding, ...]:
    """Warn if nvcc cannot compile from the prefix's path. Libraries and other programs still work there."""
    found = [name for text, name in _BAD_FOR_NVCC.items() if text in str(plan.prefix)]
    if not found or "bin/nvcc" not in plan.entries:
        return ()
    message = f"nvcc will not compile from {plan.prefix}: it hands the path, with {found[0]}, to a shell"
    return (Finding("path-breaks-nvcc", "warning", message, "choose another directory with -o"),)


def check_destination(prefix: Path) -> None:
    """Fail unless `prefix` is already a prefix, or is a new or empty directory that can be written."""
    if is_prefix(prefix):
        return
    hint = "choose a new or empty directory with -o, or move this one away"
    # List the prefix only once, because another build may be creating or replacing it.
    names = []
    try:
        with suppress(FileNotFoundError):
            names = sorted(os.listdir(prefix))
    except NotADirectoryError:
        nearest = next(path for path in (prefix, *prefix.parents) if os.path.exists(path))
        raise ComposerError(f"{nearest} is a file, not a directory", hint) from None
    except PermissionError as error:
        raise ComposerError(f"cannot read {prefix}: {error.strerror}", _UNREADABLE_HINT) from error
    if names:
        restore_directory(prefix)
        if is_prefix(prefix):
            return
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(prefix / MANIFEST)  # raises if this is a prefix, but an unreadable one
        raise ComposerError(
            f"{prefix} is not empty ({abbreviate_list(names)}), and composer did not make it", hint
        )
    check_writable(prefix)


def can_write(prefix: Path) -> bool:
    """Return True if the prefix's parent is writable. A prefix is staged there, not written in place."""
    return os.access(_nearest_parent(prefix), os.W_OK | os.X_OK)


def check_writable(prefix: Path) -> None:
    if can_write(prefix):
        return
    hint = "choose another directory with -o of `composer build`"
    if os.access(prefix, os.W_OK) and not is_prefix(prefix):
        hint = f"build one level down, with -o {shlex.quote(str(prefix / 'prefix'))}"
    raise ComposerError(f"cannot build {prefix}: {_nearest_parent(prefix)} is not writable", hint)


def _nearest_parent(prefix: Path) -> Path:
    return next((parent for parent in prefix.parents if os.path.exists(parent)), prefix)
