"""The start of an ELF header, which is all that the loader reads of a file that it rejects."""

import os

from elftools.elf.enums import ENUM_E_MACHINE

_MACHINE_NAMES = {number: name for name, number in ENUM_E_MACHINE.items() if name.startswith("EM_")}
HEADER_PREFIX_SIZE = 20
DAMAGED = "is a damaged ELF file"


def parse_machine(start: bytes) -> tuple[str, int] | None:
    """Return the machine type and word size from a file's first bytes, or None if it is not ELF."""
    if not start.startswith(b"\x7fELF") or len(start) < HEADER_PREFIX_SIZE:
        return None
    number = int.from_bytes(start[18:20], "big" if start[5] == 2 else "little")
    return _MACHINE_NAMES.get(number, ""), 32 * start[4]


def read_machine(real: str) -> tuple[str, int] | None:
    return parse_machine(_read_first_bytes(real))


def describe_machine(name: str, bits: int) -> str:
    return f"{bits}-bit {name.removeprefix('EM_').lower() or 'unknown'}"


def unreadable_reason(real: str) -> str:
    """Return the reason why an existing file cannot be read as ELF."""
    if not os.path.isfile(real):
        return "is a directory" if os.path.isdir(real) else "is not a regular file"
    if not os.access(real, os.R_OK):
        return "is not readable"
    return {b"": "is empty", b"\x7fELF": DAMAGED}.get(_read_first_bytes(real)[:4], "is not an ELF file")


def _read_first_bytes(real: str) -> bytes:
    if not os.path.isfile(real) or not os.access(real, os.R_OK):
        return b""
    with open(real, "rb") as stream:
        return stream.read(HEADER_PREFIX_SIZE)
