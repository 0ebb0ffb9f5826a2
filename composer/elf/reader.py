"""Readers for the header and dynamic section of ELF files, and the machine type of static archives."""

import os
import stat
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG, ENUM_E_MACHINE, ENUM_SH_TYPE_BASE

from composer import machine
from composer.enums import StrEnum
from composer.errors import is_raised_in
from composer.fs import tracked
from composer.spec.globs import Globs

# What reading raises when an offset or a size in the file is corrupt. See also `open_elf`.
CORRUPT_ELF_ERRORS = (
    *(ELFError, ConstructError, struct.error, zlib.error),
    *(OSError, ValueError, LookupError, ArithmeticError, MemoryError),
)
# Version records are linked lists, and a corrupt count makes pyelftools reread the last one for hours.
MAX_VERSIONS = 256
_MAX_SECTIONS = 1 << 16
_USED_TAGS = {ENUM_D_TAG[f"DT_{name}"] for name in ("NEEDED", "SONAME", "RPATH", "RUNPATH", "FLAGS_1")}
_PT_INTERP = 3
_WEAK_VERSION = 2
_NODEFLIB, _PIE = 0x800, 0x8000000
_MACHINE_NAMES = {number: name for name, number in ENUM_E_MACHINE.items() if name.startswith("EM_")}
_HEADER_PREFIX_SIZE = 20
_AR_HEADER_SIZE = 60
# The symbol table and the table of long names come before the first object.
_AR_MEMBERS_TRIED = 4


class Unreadable(StrEnum):
    """Why a file cannot be read as ELF. Each value follows the file's name in a message."""

    DIRECTORY = "is a directory"
    SPECIAL = "is not a regular file"
    FORBIDDEN = "is not readable"
    EMPTY = "is empty"
    NOT_ELF = "is not an ELF file"
    DAMAGED = "is a damaged ELF file"


@dataclass(frozen=True)
class ElfFacts:
    """The header fields and dynamic section of one ELF file."""

    machine: str
    bits: int
    soname: str
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    """RUNPATH, or else RPATH."""
    versions_needed: Mapping[str, frozenset[str]]
    versions_defined: frozenset[str]
    has_runpath: bool = False
    interpreter: str = ""
    is_executable: bool = False
    """Whether it was linked as a program, which the loader refuses to load as a library."""
    skips_defaults: bool = False
    """Whether it was linked with `-z nodefaultlib`."""

    @property
    def rpath(self) -> tuple[str, ...]:
        """Return the directories searched before LD_LIBRARY_PATH. A RUNPATH turns them off."""
        return () if self.has_runpath else self.search_path

    @property
    def runpath(self) -> tuple[str, ...]:
        return self.search_path if self.has_runpath else ()

    @property
    def is_program(self) -> bool:
        # libc.so.6 has an interpreter too.
        return self.is_executable or (bool(self.interpreter) and not self.soname)

    @property
    def description(self) -> str:
        """Return the machine type in words, such as "64-bit x86_64"."""
        return describe_machine(self.machine, self.bits)

    @property
    def is_native(self) -> bool:
        return self.machine == machine.host().elf and self.bits == 64


def read_elf(path: str) -> ElfFacts | None:
    """Read an ELF file, or return None if `path` is not a readable one."""
    try:
        return _parse_elf(path, file_identity(path))
    except CORRUPT_ELF_ERRORS:
        return None


def file_identity(path: str) -> tuple[int, int, int]:
    """Return a cache key that changes when the file does. Raise ValueError unless it is a regular file."""
    status = tracked.stat(path)
    if not (status and stat.S_ISREG(status.st_mode)):
        raise ValueError(f"{path} is not a regular file")  # opening a pipe would wait for ever
    return status.st_ino, status.st_size, status.st_ctime_ns


@contextmanager
def open_elf(path: str) -> Iterator[Any]:
    """Yield an ELFFile. If the block finds it corrupt, it raises one of CORRUPT_ELF_ERRORS."""
    try:
        with open(path, "rb") as stream:
            yield ELFFile(stream)
    except (AssertionError, AttributeError, TypeError) as error:
        # pyelftools parses lazily, and raises these on corrupt data. From anywhere else they are bugs.
        if is_raised_in(error, "elftools"):
            raise ELFError(error) from error
        raise


def read_sections(elf: Any, *types: str) -> dict[str, Any]:
    """Return the sections of the given types, by type. Parsing only these halves the time per file."""
    names = {ENUM_SH_TYPE_BASE[name]: name for name in types}
    size, count = elf["e_shentsize"], min(elf.num_sections(), _MAX_SECTIONS)
    elf.stream.seek(elf["e_shoff"])
    table = elf.stream.read(size * count)
    layout = f"{'<' if elf.little_endian else '>'}4xI{size - 8}x"
    numbers = [number for (number,) in struct.iter_unpack(layout, table)] if table else []
    if len(numbers) < count:
        raise ValueError("its table of sections is truncated")
    return {names[number]: elf.get_section(index) for index, number in enumerate(numbers) if number in names}


@lru_cache(maxsize=4096)
def _parse_elf(path: str, _identity: tuple[int, int, int]) -> ElfFacts:
    with open_elf(path) as elf:
        found = read_sections(elf, "SHT_DYNAMIC", "SHT_GNU_verneed", "SHT_GNU_verdef")
        if "SHT_DYNAMIC" in found:
            tags = _dynamic_tags(elf, found["SHT_DYNAMIC"])
        else:  # the file was stripped of its section table
            tags = [tag for segment in elf.iter_segments("PT_DYNAMIC") for tag in segment.iter_tags()]
        needs = _versions_needed(found["SHT_GNU_verneed"]) if "SHT_GNU_verneed" in found else {}
        defined = _versions_defined(found["SHT_GNU_verdef"]) if "SHT_GNU_verdef" in found else frozenset()
        interpreter = _read_interpreter(elf)
    flags = sum(tag["d_val"] for tag in tags if tag["d_tag"] == "DT_FLAGS_1")

    def values(name: str) -> list[str]:
        return [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]

    search_paths = values("runpath") or values("rpath")
    return ElfFacts(
        machine=str(elf["e_machine"]),
        bits=elf.elfclass,
        soname="".join(values("soname")[:1]),
        needed=tuple(values("needed")),
        search_path=tuple(entry for text in search_paths if text for entry in text.split(":")),
        versions_needed=needs,
        versions_defined=defined,
        has_runpath=bool(values("runpath")),
        interpreter=interpreter,
        is_executable=elf["e_type"] == "ET_EXEC" or bool(flags & _PIE),
        skips_defaults=bool(flags & _NODEFLIB),
    )


def _dynamic_tags(elf: Any, section: Any) -> list[Any]:
    """Return the dynamic tags that composer uses. Parsing skips the other three quarters."""
    layout = ("<" if elf.little_endian else ">") + ("q8x" if elf.elfclass == 64 else "i4x")
    numbers = [number for (number,) in struct.iter_unpack(layout, section.data())]
    del numbers[numbers.index(0) :]
    return [section.get_tag(index) for index, number in enumerate(numbers) if number in _USED_TAGS]


def _versions_needed(section: Any) -> dict[str, frozenset[str]]:
    needed = {}
    for library, versions in islice(section.iter_versions(), MAX_VERSIONS):
        strong = (item for item in islice(versions, MAX_VERSIONS) if not item["vna_flags"] & _WEAK_VERSION)
        needed[library.name] = frozenset(version.name for version in strong)
    return needed


def _versions_defined(section: Any) -> frozenset[str]:
    definitions = islice(section.iter_versions(), MAX_VERSIONS * 16)
    return frozenset(name.name for _, names in definitions for name in islice(names, 1))


def _read_interpreter(elf: Any) -> str:
    # Not iter_segments, which reads every section header again for the dynamic segment.
    for index in range(min(elf["e_phnum"], 64)):
        elf.stream.seek(elf["e_phoff"] + index * elf["e_phentsize"])
        if int.from_bytes(elf.stream.read(4), "little" if elf.little_endian else "big") == _PT_INTERP:
            elf.stream.seek(-4, os.SEEK_CUR)
            header = elf.structs.Elf_Phdr.parse_stream(elf.stream)
            elf.stream.seek(header["p_offset"])
            return os.fsdecode(elf.stream.read(min(header["p_filesz"], 4096)).partition(b"\0")[0])
    return ""


def read_machine(real: str) -> tuple[str, int] | None:
    return _parse_machine(_read_first_bytes(real))


def _parse_machine(start: bytes) -> tuple[str, int] | None:
    """Return the machine type and word size from a file's first bytes, or None if it is not ELF."""
    if not start.startswith(b"\x7fELF") or len(start) < _HEADER_PREFIX_SIZE:
        return None
    number = int.from_bytes(start[18:20], "big" if start[5] == 2 else "little")
    return _MACHINE_NAMES.get(number, ""), 32 * start[4]


def describe_machine(name: str, bits: int) -> str:
    return f"{bits}-bit {name.removeprefix('EM_').lower() or 'unknown'}"


def unreadable_reason(real: str) -> Unreadable:
    """Return the reason why an existing file cannot be read as ELF."""
    if not os.path.isfile(real):
        return Unreadable.DIRECTORY if os.path.isdir(real) else Unreadable.SPECIAL
    if not os.access(real, os.R_OK):
        return Unreadable.FORBIDDEN
    by_magic = {b"": Unreadable.EMPTY, b"\x7fELF": Unreadable.DAMAGED}
    return by_magic.get(_read_first_bytes(real)[:4], Unreadable.NOT_ELF)


def _read_first_bytes(real: str) -> bytes:
    if not os.path.isfile(real) or not os.access(real, os.R_OK):
        return b""
    with open(real, "rb") as stream:
        return stream.read(_HEADER_PREFIX_SIZE)


def archive_machine(path: str) -> str:
    """Return a static archive's machine type in the form of `ElfFacts.machine`, or "" if unknown."""
    with suppress(OSError, ValueError), open(path, "rb") as stream:
        if stream.read(8) != b"!<arch>\n":
            return ""
        for _ in range(_AR_MEMBERS_TRIED):
            size = int(stream.read(_AR_HEADER_SIZE)[48:58])
            start = stream.read(_HEADER_PREFIX_SIZE)
            if found := _parse_machine(start):
                return found[0]
            stream.seek(size + size % 2 - len(start), os.SEEK_CUR)
    return ""


def dlopen_names(patterns: Globs, libraries: Mapping[str, str]) -> list[str]:
    """Return one name for each file that `patterns` matches in `libraries`, a map of names to real paths.

    Prefer the SONAME if it matches too: TensorRT's resource libraries have one that is not a file name.
    """
    by_file: dict[str, str] = {}
    for name in sorted((name for name in libraries if name in patterns), key=len):
        if facts := read_elf(libraries[name]):
            by_file[libraries[name]] = facts.soname if facts.soname in patterns else name
    return sorted(set(by_file.values()))
