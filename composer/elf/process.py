"""The result of loading one program or library: its dependency tree, and what is missing from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from composer.elf.facts import ElfFacts
from composer.elf.symbols import Symbol, read_symbols
from composer.spec.versions import parse_version


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass(eq=False)
class Loaded:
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
    def chain(self) -> list[Loaded]:
        """Return the files that led to this one, from the first file to this one."""
        chain = [self]
        while cause := chain[-1].cause:
            chain.append(cause.user)
        return chain[::-1]


@dataclass(eq=False)
class Need:
    """One file's request for a library, and its outcome."""

    user: Loaded = field(repr=False)
    name: str
    opened: bool = False
    """Whether it comes from dlopen and not from a NEEDED entry."""
    found: Loaded | None = None
    rule: str = ""
    """One of `RPATH`, `LD_LIBRARY_PATH`, `RUNPATH`, `ld.so.cache`, `default`, `path` or `loaded`."""
    hides: tuple[str, ...] = ()
    """Other files of that name, further along the search."""
    skipped: tuple[Skipped, ...] = ()
    """Files of that name that the search skipped."""
    blocker: Skipped | None = None
    """A file of that name that is not a library, which ends the search."""

    @property
    def lacking_versions(self) -> tuple[str, ...]:
        """Return the required symbol versions that the library lacks, oldest first."""
        # For a library with no versions at all, the loader only warns.
        defined = self.found.facts.versions_defined if self.found else None
        required = self.user.facts.versions_needed.get(self.name, frozenset())
        return tuple(sorted(required - defined, key=by_number)) if defined else ()


@dataclass
class Process:
    files: list[Loaded]
    """The loaded files in load order, starting with the one that was asked for."""
    missing_interpreter: str = ""
    ambient: list[Loaded] = field(default_factory=list)
    """The files loaded without being needed: ld.so itself, and libc if the first file is a library."""

    @property
    def main(self) -> Loaded:
        return self.files[0]

    @property
    def needs(self) -> list[Need]:
        return [need for file in self.files for need in file.needs]

    @property
    def missing(self) -> list[Need]:
        return [need for need in self.needs if not need.found]

    @property
    def too_old(self) -> list[Need]:
        return [need for need in self.needs if need.lacking_versions]

    def undefined(self, file: Loaded) -> list[Symbol]:
        """Return the symbols of `file` that nothing defines, like `ldd -r`, or none if that is unknown."""
        own = read_symbols(file.real)
        pending = list(own.imported) if own else []
        for other in (*self.files, *self.ambient):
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


def by_number(version: str) -> tuple[str, tuple[int, ...]]:
    family, _, number = version.rpartition("_")
    return family, parse_version(number)
