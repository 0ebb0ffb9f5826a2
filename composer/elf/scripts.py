"""The #! line, which makes a script a program."""

import os
import re
from typing import NamedTuple

_HEAD_SIZE = 256  # as much as the kernel reads
# Linux gives env the rest of a #! line as one word, unless -S splits it.
_ENV_COMMAND = re.compile(r"-S\s*(?:(?!PATH=)\w+=\S*\s+)*(\w[\w.+-]*)(?:\s.*)?|([^-=][^=]*)")


class Shebang(NamedTuple):
    interpreter: str
    command: str
    """If the interpreter is env, the program that it looks up on PATH. Empty if that is unclear."""


def read_head(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(_HEAD_SIZE)


def is_script(path: str | os.PathLike[str]) -> bool:
    return read_head(path).startswith(b"#!")


def parse_shebang(head: bytes) -> Shebang | None:
    """Parse the #! line at the start of a file, or return None if there is none."""
    match = re.match(r"#![ \t]*([^ \t\n\0]+)([^\n\0]*)", os.fsdecode(head[:_HEAD_SIZE]))
    if not match:
        return None
    command = _ENV_COMMAND.fullmatch(match[2].strip(" \t")) if match[1].endswith("/env") else None
    return Shebang(match[1], command[1] or command[2] if command else "")
