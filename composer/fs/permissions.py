"""Give a replacement the mode, group and ACLs of what it replaces, so that a team keeps its access."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from composer.errors import ComposerError
from composer.fs.files import scan_tree

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


@contextmanager
def permissions_of(original: Path, new: Path) -> Iterator[None]:
    """Make the empty directory `new` like `original`. What the block creates in it gets its group too."""
    status, default = (original if original.exists() else new).stat(), new.stat()
    mode = stat.S_IMODE(status.st_mode)
    # Files inherit the group, since changing it afterwards would reach a source through a hard link.
    inherit = stat.S_ISGID if status.st_gid != default.st_gid and _set_group(original, new) else 0
    _copy_acls(original, new)
    _set_mode(new, mode | stat.S_IRWXU | inherit)
    yield
    if inherit & ~mode:
        for directory in map(new.joinpath, scan_tree(new)[1]):
            _set_mode(directory, stat.S_IMODE(directory.stat().st_mode) & ~inherit)
    if ~mode & (stat.S_IRWXU | inherit):
        _set_mode(new, mode)


def copy_file_permissions(original: Path, new: Path) -> None:
    """Make the file `new` like `original`, if that is a file, as far as this user may."""
    with suppress(OSError):
        if stat.S_ISREG((status := original.lstat()).st_mode):
            _copy_acls(original, new)
            _set_mode(new, status.st_mode & 0o777)
            os.chown(new, -1, status.st_gid)


def _set_group(original: Path, new: Path) -> bool:
    """Return False if the group cannot be kept. Raise if its members would lose access by that."""
    status = original.stat()
    try:
        os.chown(new, -1, status.st_gid)
    except OSError as error:
        if status.st_mode >> 3 & ~status.st_mode & (stat.S_IROTH | stat.S_IXOTH):
            message = f"replacing {original} would lock out its group {status.st_gid}, which you are not in"
            hint = "join that group, or have a member do this, or delete the directory first"
            raise ComposerError(message, hint) from error
        return False
    return True


def _copy_acls(original: Path, new: Path) -> None:
    for name in _ACLS:
        with suppress(OSError):  # it has none
            os.setxattr(new, name, os.getxattr(original, name))


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:
        path.chmod(mode)
