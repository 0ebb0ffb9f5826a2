"""Checks on a directory that is to be replaced by a prefix or a root, including overlap with sources."""

import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from composer.dirs import store_directory
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.fs.atomic import restore_directory
from composer.fs.files import nearest_parent
from composer.layout import MANIFEST, is_prefix
from composer.prefix import manifest
from composer.prefix.model import OVERRIDE, Plan
from composer.spec.fields import PACKAGE_DATABASES, SourceKind, SourceLocation
from composer.spec.table import absolute_path

# The loader splits paths at the first two, and nvcc hands paths to a shell.
_FORBIDDEN_CHARACTERS = {":": "':'", ";": "';'", "$": "'$'", "\n": "a newline"}
# nvcc puts its own directory in double quotes for that shell, which leaves a single backslash alone.
_BAD_FOR_NVCC = {'"': "a double quote", "`": "a backtick", "\\\\": "two backslashes in a row"}
_SYSTEM_DIRECTORIES = ("bin", "lib", "lib32", "lib64", "opt", "sbin", "usr")


def prefix_path(given: Path) -> Path:
    """Return the absolute path that the prefix's scripts will use."""
    path = absolute_path(given)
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


def path_findings(plan: Plan) -> tuple[Finding, ...]:
    """Warn if nvcc cannot compile from the prefix's path. Libraries and other programs still work there."""
    found = [name for text, name in _BAD_FOR_NVCC.items() if text in str(plan.prefix)]
    if not found:
        return ()
    from composer.spec.facts import toolkit_facts

    if toolkit_facts().compiler.program not in plan.entries:
        return ()
    message = f"nvcc will not compile from {plan.prefix}: it hands the path, with {found[0]}, to a shell"
    return (Finding("path-breaks-nvcc", "warning", message, "choose another directory with -o"),)


def check_destination(prefix: Path) -> None:
    """Fail unless `prefix` is already a prefix, or is a new or empty directory that can be written."""
    hint = "choose a new or empty directory with -o, or move this one away"
    if not is_prefix(prefix) and check_empty(prefix, hint, unless=_is_restored_prefix):
        check_writable(prefix)


def check_empty(directory: Path, hint: str, unless: Callable[[Path], bool] | None = None) -> bool:
    """Return True if `directory` is empty or absent. Otherwise fail, `unless` it is composer's after all."""
    try:
        # List it only once, because another build may be creating or replacing it.
        names = sorted(os.listdir(directory))
    except FileNotFoundError:
        return True
    except NotADirectoryError:
        file = directory if os.path.exists(directory) else nearest_parent(directory)
        raise ComposerError(f"{file} is a file, not a directory", hint) from None
    except PermissionError as error:
        hint = "make it and the directories above it readable, or choose another directory"
        raise ComposerError(f"cannot read {directory}: {error.strerror}", hint) from error
    if names and not (unless and unless(directory)):
        message = f"{directory} is not empty ({abbreviate_list(names)}), and composer did not make it"
        raise ComposerError(message, hint)
    return not names


def _is_restored_prefix(path: Path) -> bool:
    restore_directory(path)
    with suppress(FileNotFoundError, NotADirectoryError):
        os.stat(path / MANIFEST)  # raises if this is a prefix, but an unreadable one
    return is_prefix(path)


def can_write(prefix: Path) -> bool:
    """Return True if the prefix's parent is writable. A prefix is staged there, not written in place."""
    return os.access(nearest_parent(prefix), os.W_OK | os.X_OK)


def check_writable(prefix: Path, hint: str = "") -> None:
    if can_write(prefix):
        return
    if not hint and os.access(prefix, os.W_OK) and not is_prefix(prefix):
        hint = f"build one level down, with -o {shlex.quote(str(prefix / 'prefix'))}"
    message = f"cannot build {prefix}: {nearest_parent(prefix)} is not writable"
    raise ComposerError(message, hint or "choose another directory with -o of `composer build`")


class _Overlap(ComposerError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "choose a directory outside the sources with -o")


def check_no_overlap(plan: Plan, sources: Iterable[SourceLocation], *, may_join_system: bool = False) -> None:
    """Fail if the prefix overlaps a source or the store. `may_join_system` allows system directories."""
    prefix = plan.prefix.resolve()
    _check_chosen_files(plan, prefix)
    if prefix.is_relative_to(store_directory() / "packages"):
        raise _Overlap(f"the prefix {prefix} would lie inside the store")
    for source in sources:
        top = source.path.resolve()
        if top.is_relative_to(prefix):
            raise _Overlap(f"the source {source.name} lies inside the prefix {prefix}")
        if not prefix.is_relative_to(top):
            continue
        inside = prefix.relative_to(top)
        if _is_package_directory(source.kind, top, inside):
            raise _Overlap(f"the prefix {prefix} would lie inside the source {source.name}")
        in_system = source.kind in PACKAGE_DATABASES and inside.parts[0] in _SYSTEM_DIRECTORIES
        # This reads every package's file list, so do it only for a new prefix in a likely place.
        is_likely = source.kind == SourceKind.CONDA or (in_system and not may_join_system)
        if is_likely and len(inside.parts) > 1 and not is_prefix(prefix):
            _check_listed_files(source, prefix, inside)


def _check_chosen_files(plan: Plan, prefix: Path) -> None:
    below = os.path.join(prefix, "")
    files = {entry.value.rpartition("/")[0]: entry for entry in plan.entries.values() if entry.is_sourced}
    for directory, entry in files.items():
        if f"{directory}/".startswith(below):
            raise _Overlap(f"{entry.value}, a file of {entry.component}, lies inside the prefix")
        # An override is the user's own file, and may well lie beside the profile.
        if below.startswith(f"{directory}/") and entry.package != OVERRIDE:
            raise _Overlap(f"the prefix {prefix} would lie among the files of {entry.component}")


def _is_package_directory(kind: SourceKind | None, top: Path, inside: Path) -> bool:
    """Return True if only the package manager writes to that part of a source (not an environment's top)."""
    if kind not in (SourceKind.WHEELS, SourceKind.CONDA):
        return kind in (SourceKind.TREE, SourceKind.PREFIX)
    from composer.sources.site_packages import SITE_GLOBS
    from composer.spec.globs import Globs

    if str(inside) in Globs(tuple(f"{site}/**" for site in SITE_GLOBS)):
        return True
    if kind == SourceKind.CONDA:
        from composer.spec.facts import toolkit_facts

        return inside.parts[0] in ("conda-meta", "libexec", *toolkit_facts().tree.markers)
    return any(top.glob("*.dist-info"))


def _check_listed_files(source: SourceLocation, prefix: Path, inside: Path) -> None:
    from composer.sources.detect import load_reader

    top = source.path.resolve()
    # A directory that all packages share, such as /opt or /usr/lib, belongs to none of them.
    depth = 1 if source.kind == SourceKind.CONDA else 3 if inside.parts[0] == "usr" else 2
    ancestors = {str(top / parent) for parent in inside.parents if len(parent.parts) >= depth}
    for package in load_reader(source.kind).read(source.path).packages if ancestors and source.kind else ():
        try:
            paths = [os.path.join(package.root.path, file.path.lstrip("/")) for file in package.files]
        except (OSError, ValueError):
            continue
        if any(os.path.dirname(path) in ancestors and os.path.isfile(path) for path in paths):
            raise _Overlap(f"the prefix {prefix} would lie among the files of {package}")
