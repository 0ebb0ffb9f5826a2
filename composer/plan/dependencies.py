"""Lookup of the libraries that an ELF file needs: in the prefix, on the host, or in its own source."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, product
from typing import NamedTuple

from composer.elf.facts import ElfFacts, read_elf
from composer.elf.host import HostLibraries
from composer.elf.process import symbol_version_key
from composer.resolve.resolution import Choice
from composer.sources.model import Source
from composer.sources.root import Sysroot
from composer.spec.catalogue import Catalogue

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


class Binary(NamedTuple):
    name: str
    real: str
    facts: ElfFacts
    choice: Choice
    root: Sysroot


class UnmetNeed(NamedTuple):
    binary: Binary
    soname: str
    location: str
    """Where a library of that name is too old: `the host` or `the prefix`. Empty if there is none."""
    versions: tuple[str, ...]
    """The symbol versions that the old library lacks."""

    def __str__(self) -> str:
        need = f"{self.binary.name} ({self.binary.choice.candidate.name}) needs {self.soname}"
        if not self.location:
            return f"{need}, which the host lacks"
        return f"{need} with {self.versions[-1]}, and {self.location}'s is too old"


@dataclass
class LibraryResolution:
    bundled: dict[str, tuple[Binary, UnmetNeed]] = field(default_factory=dict)
    unmet: list[UnmetNeed] = field(default_factory=list)


@dataclass(frozen=True)
class LibraryResolver:
    catalogue: Catalogue
    host: HostLibraries
    fallback_sources: Sequence[Source] = ()
    """The sources to search when a binary's own package lacks a library."""
    _read_elf: Callable[[str], ElfFacts | None] = field(default_factory=lambda: cache(read_elf))
    _host_paths: dict[str, str | None] = field(default_factory=dict)

    def resolve(
        self, binaries: Sequence[Binary], in_prefix: Mapping[str, str], *, bundle_missing: bool = True
    ) -> LibraryResolution:
        """Return the libraries to bundle for `binaries`, and the needs that remain unmet.

        Without `bundle_missing`, a library is bundled only to replace an older one on the host.
        """
        result = LibraryResolution()
        required: dict[str, set[str]] = defaultdict(set)
        pending = list(binaries)
        for binary in pending:
            for soname in binary.facts.needed:
                versions = binary.facts.versions_needed.get(soname, frozenset())
                required[soname] |= versions
                need = self._unmet_need(binary, soname, versions, in_prefix, result)
                if need is None:
                    continue
                may_bundle = soname not in in_prefix and soname not in self.catalogue.glibc
                may_bundle &= bundle_missing or bool(need.location)
                library = self._find_in_sources(binary, soname, required[soname]) if may_bundle else None
                if library:
                    result.bundled[soname] = library, need
                    pending.append(library)
                else:
                    result.unmet.append(need)
        return result

    def _unmet_need(
        self,
        binary: Binary,
        soname: str,
        versions: Set[str],
        in_prefix: Mapping[str, str],
        result: LibraryResolution,
    ) -> UnmetNeed | None:
        if soname in self.catalogue.driver:
            return None  # a build machine need not have a driver
        location = "the prefix"
        real = result.bundled[soname][0].real if soname in result.bundled else in_prefix.get(soname)
        if real is None:
            location = "the host"
            real = self._find_on_host(soname)
        facts = self._read_elf(real) if real else None
        if facts is None:
            return UnmetNeed(binary, soname, "", ())
        missing = sorted(versions - facts.versions_defined, key=symbol_version_key)
        return UnmetNeed(binary, soname, location, tuple(missing)) if missing else None

    def _find_on_host(self, soname: str) -> str | None:
        if soname not in self._host_paths:
            # Another toolkit in ld.so.cache must not substitute for a CUDA library that the prefix lacks.
            provider = self.catalogue.provider(soname)
            self._host_paths[soname] = None if provider and provider.cuda else self.host.find(soname)
        return self._host_paths[soname]

    def _find_in_sources(self, binary: Binary, soname: str, versions: Set[str]) -> Binary | None:
        own = ((binary.root, directory) for directory in _package_search_path(binary))
        for top, directory in () if "/" in soname else chain(own, _source_directories(self.fallback_sources)):
            for root, real in top.find_loadable(f"{directory}/{soname}"):
                facts = read_elf(real) if "stubs" not in real.split("/")[-2:] else None
                if facts and facts.is_native and versions <= facts.versions_defined:
                    return binary._replace(name=soname, real=real, facts=facts, root=root)
        return None


def _source_directories(sources: Sequence[Source]) -> Iterator[tuple[Sysroot, str]]:
    for source in sources:
        # Skip archives, so that those that were not chosen stay packed.
        roots = {
            package.root.path: package.root
            for package in source.contents.packages
            if source.kind != "archives"
        }
        yield from product(roots.values(), source.contents.library_directories)


def _package_search_path(binary: Binary) -> Iterator[str]:
    """Yield the directories to search for a binary's libraries, relative to its package's root.

    Absolute RPATH entries are skipped: they refer to the machine that built the file.
    """
    origin = os.path.dirname(binary.root.relative(binary.real)) or "."
    for entry in binary.facts.search_path:
        if found := _ORIGIN.match(entry):
            yield origin + entry[found.end() :]
    yield origin
    yield from binary.choice.candidate.source.contents.library_directories
