"""Tell a real driver library from stubs and broken files, without loading it."""

import mmap
import os
import re

from composer.elf.facts import CORRUPT_ELF_ERRORS, open_elf, read_elf
from composer.elf.symbols import read_symbols
from composer.spec.driver import driver_facts

# Stubs are far smaller, and the largest real libraries take seconds to read.
_MAX_STUB_BYTES = 4 << 20


def unusable_reason(real: str | None) -> tuple[str, str] | None:
    """Return why a file is unusable as a run-time library, as (stable code, description), or None."""
    if real is None:
        return "dangling", "a dangling link"
    if not os.access(real, os.R_OK):
        return "unreadable", "not readable"
    facts = read_elf(real)
    if facts is None:
        is_empty = os.path.isfile(real) and not os.path.getsize(real)
        return ("empty", "an empty file") if is_empty else ("damaged", "not a shared library")
    if not facts.is_native:
        return "foreign", f"built for {facts.description}"
    return ("stub", "a stub") if is_stub(real) else None


def is_stub(real: str) -> bool:
    """Return True if a library is a link-time stub, even one that was copied or renamed."""
    facts = read_elf(real)
    if facts is None or os.path.getsize(real) > _MAX_STUB_BYTES:
        return False
    if os.path.basename(os.path.dirname(real)) == "stubs" or search_file(real, driver_facts().stub_text):
        return True
    symbols = read_symbols(real) if facts.soname == driver_facts().library else None
    return symbols is not None and not symbols.imported


def version_from_name(name: str) -> str:
    """Return the driver version at the end of a library's file name, or ""."""
    match = driver_facts().version.fullmatch(name.rpartition(".so.")[2])
    return match[1] if match else ""


def library_version(real: str) -> str:
    return version_from_name(real) or search_file(real, driver_facts().version_text)


def is_compat_driver(real: str) -> bool:
    if real in driver_facts().compat_directories:
        return True
    try:
        with open_elf(real) as elf:
            return elf.get_section_by_name(driver_facts().compat_section) is not None
    except CORRUPT_ELF_ERRORS:
        return False


def search_file(real: str, pattern: str) -> str:
    """Return the first group of the first match in a file of any size, or ""."""
    try:
        with open(real, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            match = re.search(os.fsencode(pattern), data)
            return os.fsdecode(match[1]) if match else ""
    except (OSError, ValueError):
        return ""
