"""The #! line, which makes a script a program."""

import os
import re
from typing import NamedTuple

_HEAD_SIZE = 256  # as much as the kernel reads
# Linux gives env the rest of a #! line as one word, unless -S splits it.
_ENV_COMMAND = re.compile(r"-S\s*(\w[\w.+-]*)(?:\s.*)?|([^-=][^=]*)")


class Shebang(NamedTuple):
    interpreter: str
    argument: str

    @property
    def command(self) -> str:
        """Return the program that env looks up on the caller's PATH, or "" if that is not certain."""
        match = _ENV_COMMAND.fullmatch(self.argument) if self.interpreter.endswith("/env") else None
        return match[1] or match[2] if match else ""

    @property
    def likely_command(self) -> str:
        """Return env's first word that is neither an option nor an assignment, or ""."""
        words = self.argument.split() if self.interpreter.endswith("/env") else []
        return next((word for word in words if not word.startswith("-") and "=" not in word), "")


def read_head(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(_HEAD_SIZE)


def is_script(path: str | os.PathLike[str]) -> bool:
    return read_head(path).startswith(b"#!")


def parse_shebang(head: bytes) -> Shebang | None:
    """Parse the #! line at the start of a file, or return None if there is none."""
    match = re.match(r"#![ \t]*([^ \t\n\0]+)([^\n\0]*)", os.fsdecode(head[:_HEAD_SIZE]))
    return match and Shebang(match[1], match[2].strip(" \t"))
