"""Replacing the installation path that conda writes into a package's binaries."""

import os
from pathlib import Path

from composer.errors import ComposerError
from composer.prefix.model import Entry

MAX_LENGTH = 255
"""The length of conda-forge's placeholders, and so of the room for a path."""


def rewritten(entry: Entry) -> bytes:
    """Return the content of an entry's source file, with the entry's path in place of the old one."""
    new = os.fsencode(entry.rewrite_to)
    if len(new) > MAX_LENGTH:
        message = (
            f"{entry.package} has room for a path of {MAX_LENGTH} bytes, and {entry.rewrite_to} is longer"
        )
        raise ComposerError(message, "choose a shorter path for the prefix")
    return replace_in_strings(Path(entry.value).read_bytes(), os.fsencode(entry.rewrite_from), new)


def original(entry: Entry, path: str) -> bytes:
    """Undo `rewritten` for the copy at `path`, so that it can be compared with the source's digest."""
    old, new = os.fsencode(entry.rewrite_from), os.fsencode(entry.rewrite_to)
    return replace_in_strings(Path(path).read_bytes(), new, old)


def replace_in_strings(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace `old` in each C string, moving nothing else. A string grows into the NULs that follow it.

    One without that room never held a placeholder, and stays as it is.
    """
    result = bytearray(data)
    start = data.find(old)
    while start >= 0 and (end := data.find(b"\0", start)) >= 0:
        text = data[start:end].replace(old, new).ljust(end - start, b"\0")
        stop = start + len(text)
        if stop < len(data) and not any(data[end : stop + 1]):
            result[start:stop] = text
        start = data.find(old, end)
    return bytes(result)
