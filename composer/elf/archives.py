"""The machine type of a static archive."""

import os

from composer.elf.header import HEADER_PREFIX_SIZE, parse_machine

_AR_HEADER_SIZE = 60
# The symbol table and the table of long names come before the first object.
_AR_MEMBERS_TRIED = 4


def archive_machine(path: str) -> str:
    """Return a static archive's machine type in the form of `ElfFacts.machine`, or "" if unknown."""
    try:
        with open(path, "rb") as stream:
            if stream.read(8) != b"!<arch>\n":
                return ""
            for _ in range(_AR_MEMBERS_TRIED):
                size = int(stream.read(_AR_HEADER_SIZE)[48:58])
                start = stream.read(HEADER_PREFIX_SIZE)
                if found := parse_machine(start):
                    return found[0]
                stream.seek(size + size % 2 - len(start), os.SEEK_CUR)
    except (OSError, ValueError):
        pass
    return ""
