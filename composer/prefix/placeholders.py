"""Replacing the installation path that conda writes into a package's binaries."""

import os
from collections.abc import Iterator
from pathlib import Path

from composer.errors import ComposerError
from composer.prefix.model import Entry

MAX_LENGTH = 255
"""The length of conda-forge's placeholders, and so of the room for a path."""
_NO_PATH = "@prefix"
"""Shorter than any application's directory, so that it always fits in its place."""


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


def without_origin(entry: Entry, content: bytes) -> Entry:
    """Return the entry of a rewritten copy with no trace of its source, and a digest that survives a move."""
    import hashlib

    neutral = replace_in_strings(content, os.fsencode(entry.rewrite_to), _NO_PATH.encode())
    return entry._replace(rewrite_from=_NO_PATH, digest=f"sha256:{hashlib.sha256(neutral).hexdigest()}")


def string_spans(entry: Entry) -> list[tuple[int, int]]:
    """Return the offset of each string that `rewritten` changes, and the length that it may grow to."""
    data, old = Path(entry.value).read_bytes(), os.fsencode(entry.rewrite_from)
    spans = []
    for start, end in _strings_from(data, old):
        padding = data[end : end + data.count(old, start, end) * MAX_LENGTH + 1]
        spans.append((start, end - start + len(padding) - len(padding.lstrip(b"\0")) - 1))
    return spans


def _strings_from(data: bytes, path: bytes) -> Iterator[tuple[int, int]]:
    """Yield where `path` first occurs in each C string that has it, and where that string ends."""
    start = data.find(path)
    while start >= 0 and (end := data.find(b"\0", start)) >= 0:
        yield start, end
        start = data.find(path, end)


def replace_in_strings(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace `old` in each C string, moving nothing else. A string grows into the NULs that follow it.

    One without that room never held a placeholder, and stays as it is.
    """
    result = bytearray(data)
    for start, end in _strings_from(data, old):
        text = data[start:end].replace(old, new).ljust(end - start, b"\0")
        stop = start + len(text)
        if stop < len(data) and not any(data[end : stop + 1]):
            result[start:stop] = text
    return bytes(result)
