"""The limits that keep one archive from exhausting memory, time or the disk."""

import os
from typing import IO

from composer.spec import limits

# Real packages unpack to a few times their size; a decompression bomb of zeros to a thousand times.
_BASE_SIZE_LIMIT, _MAX_RATIO = 64 << 20, 100


class OverLimit(ValueError):
    """An archive that exceeds a limit in `spec.limits`, although it may be undamaged."""

    def __init__(self, problem: str, name: str) -> None:
        super().__init__(f"{problem.format(f'{getattr(limits, name):,}')} (the limit {name})")


def size_limit(file: IO[bytes]) -> int:
    """Return the largest size that the archive `file` may unpack to."""
    return _BASE_SIZE_LIMIT + _MAX_RATIO * os.fstat(file.fileno()).st_size


def bomb_error(what: str) -> ValueError:
    return ValueError(f"{what} to over {_MAX_RATIO} times the archive's size, like a decompression bomb")


def check_index(members: int, size: int) -> None:
    """Check the number of an archive's members, and the size in bytes of their list."""
    if members > limits.MAX_ARCHIVE_MEMBERS:
        raise OverLimit("it has over {} files and directories", "MAX_ARCHIVE_MEMBERS")
    if size > limits.MAX_ARCHIVE_INDEX_BYTES:
        raise OverLimit("the list of its members takes over {} bytes", "MAX_ARCHIVE_INDEX_BYTES")


class MemberCounter:
    """Applies `check_index` to members as they are read."""

    def __init__(self) -> None:
        self._members = self._size = 0

    def add(self, path: str, target: str = "") -> None:
        self._members += 1
        self.add_text(path)
        self.add_text(target)

    def add_text(self, text: str) -> None:
        # One other character makes Python hold a string at up to 4 bytes each, and JSON writes it as 6.
        self._size += len(text) * (1 if text.isascii() and text.isprintable() else 6)
        check_index(self._members, self._size)
