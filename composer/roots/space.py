"""Check for free disk space before writing."""

import os
from pathlib import Path

from composer.errors import ComposerError


def check_space(target: Path, size: int, files: int = 1) -> None:
    """Raise if the file system of `target` has no room for `files` files totalling `size` bytes."""
    status = os.statvfs(target.parent)
    needed, free = size + files * status.f_frsize, status.f_bavail * status.f_frsize
    # Some network file systems report no size at all.
    if status.f_blocks and needed > free:
        message = f"{target} needs {needed / 1e6:,.1f} MB, and its file system has {free / 1e6:,.1f} MB free"
        raise ComposerError(message, "free some space, or write to another file system")
