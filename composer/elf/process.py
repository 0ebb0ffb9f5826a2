"""The result of loading one program or library: its dependency tree, and what is missing from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from composer.elf.facts import ElfFacts
from composer.elf.symbols import Symbol, read_symbols
from composer.spec.versions import parse_version


class SkippedFile(NamedTuple):
    path: str
    reason: str


@dataclass(eq=False)
class LoadedFile:
    """A program or shared library that the loader has mapped."""

    path: str
    """The path as the loader reports it, inside the root: symlinks and `..` are kept."""
    real: str
    """The host's path of the file itself."""
    facts: ElfFacts
    cause: Need | None = field(default=None, repr=False)
    """The need that caused it to be loaded. None for the first file."""
    needs: list[Need] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return self.cause.name if self.cause else self.path.rpartition("/")[2]

    @property
    def chain(self) -> list[LoadedFile]:
        """Return the files that led to this one, from the first file to this one."""
        chain = [self]
        while cause := chain[-1].cause:
            chain.append(cause.user)
        return chain[::-1]


@dataclass(eq=False)
class Need:
    """One file's request for a library, and its outcome."""

    user: LoadedFile = field(repr=False)
    name: str
    is_dlopen: bool = False
    """Whether it comes from dlopen and not from a NEEDED entry."""
    found: LoadedFile | None = None
    rule: str = ""
    """One of `RPATH`, `LD_LIBRARY_PATH`, `RUNPATH`, `ld.so.cache`, `default`, `path` or `loaded`."""
    hides: tuple[str, ...] = ()
    """Other files of that name, further along the search."""
    skipped: tuple[SkippedFile, ...] = ()
    """Files of that name that the search skipped."""
    blocker: SkippedFile | None = None
    """A file of that name that is not a library, which ends the search."""

    @property
    def missing_versions(self) -> tuple[str, ...]:
        """Return the required symbol versions that the library lacks, oldest first."""
        # For a library with no versions at all, the loader only warns.
        defined = self.found.facts.versions_defined if self.found else None
        required = self.user.facts.versions_needed.get(self.name, frozenset())
        return tuple(sorted(required - defined, key=symbol_version_key)) if defined else ()


@dataclass
class Process:
    files: list[LoadedFile]
    """The loaded files in load order, starting with the one that was asked for."""
    missing_interpreter: str = ""
    implicit_files: list[LoadedFile] = field(default_factory=list)
    """The files loaded without being needed: ld.so itself, and libc if the first file is a library."""

    @property
    def main(self) -> LoadedFile:
        return self.files[0]

    @property
    def needs(self) -> list[Need]:
        return [need for file in self.files for need in file.needs]

    @property
    def missing(self) -> list[Need]:
        return [need for need in self.needs if not need.found]

    @property
    def too_old(self) -> list[Need]:
        return [need for need in self.needs if need.missing_versions]

    def undefined(self, file: LoadedFile) -> list[Symbol]:
        """Return the symbols of `file` that nothing defines, like `ldd -r`, or none if that is unknown."""
        own = read_symbols(file.real)
        pending = list(own.imported) if own else []
        for other in (*self.files, *self.implicit_files):
            if not pending or (table := read_symbols(other.real)) is None:
                return []
            pending = [symbol for symbol in pending if not table.defines(symbol)]
        return pending

    def walk(self) -> Iterator[tuple[int, Need]]:
        """Yield (depth, need), depth first. A file's needs appear once, under the need that loaded it."""
        pending = [(0, need) for need in reversed(self.main.needs)]
        while pending:
            depth, need = pending.pop()
            yield depth, need
            if need.found and need.found.cause is need:
                pending += [(depth + 1, child) for child in reversed(need.found.needs)]


def symbol_version_key(version: str) -> tuple[str, tuple[int, ...]]:
    family, _, number = version.rpartition("_")
    return family, parse_version(number)
