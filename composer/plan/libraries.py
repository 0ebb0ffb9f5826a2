"""Lookup and bundling of the shared libraries that the prefix's binaries need."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, product
from typing import NamedTuple

from composer.elf import default_paths
from composer.elf.loader import Loader, expand_tokens, symbol_version_key
from composer.elf.reader import ElfFacts, read_elf
from composer.enums import StrEnum
from composer.errors import ComposerError
from composer.findings import FileFinding, Finding, abbreviate_list
from composer.fs.sysroot import Sysroot
from composer.inventory.matching import SHARED_LIBRARY
from composer.plan.entries import Entries
from composer.prefix.model import Entry, EntryKind
from composer.resolve.problem import Choice, Resolution
from composer.sources.model import Source
from composer.spec.catalogue import Catalogue
from composer.spec.facts import is_driver_library
from composer.spec.fields import Output, SourceKind

_EXECUTABLE = re.compile(r"(?:[^/]+/)?bin/[^/]+(?<!\.so)")


class _Role(StrEnum):
    LIBRARY = "library"
    """A library, or a helper with no wrapper, such as cicc, which searches only lib/."""
    PLUGIN = "plugin"
    PROGRAM = "program"
    REQUIRED_PROGRAM = "required program"


class HostLibraries:
    """The libraries that the host's loader finds with no search path set.

    LD_LIBRARY_PATH is ignored on purpose: a prefix must not depend on the shell that built it.
    """

    findings: tuple[Finding, ...] = ()

    def __init__(self) -> None:
        self._loader = Loader()
        if not self._loader.cache and (problem := default_paths.cache_problem(default_paths.CACHE)):
            message = f"skipped {default_paths.CACHE}: {problem}; only default directories were searched"
            self.findings = (Finding("loader-cache-unreadable", "warning", message, "run ldconfig as root"),)

    def find(self, soname: str) -> str | None:
        found = self._loader.find(soname, list_hidden=False).found
        return found.real if found else None


class Binary(NamedTuple):
    name: str
    real: str
    facts: ElfFacts
    choice: Choice
    root: Sysroot


class UnmetNeed(NamedTuple):
    binary: Binary
    soname: str
    missing_versions: tuple[str, ...] = ()
    """The symbol versions that the library lacks. Empty if there is no library of that name."""
    is_in_prefix: bool = False
    """Whether the library that is too old is the prefix's, and not the host's."""

    def __str__(self) -> str:
        need = f"{self.binary.name} ({self.binary.choice.candidate.name}) needs {self.soname}"
        if not self.missing_versions:
            return f"{need}, which the host lacks"
        owner = "prefix" if self.is_in_prefix else "host"
        return f"{need} with {self.missing_versions[-1]}, and the {owner}'s is too old"


@dataclass
class _Lookup:
    bundled: dict[str, tuple[Binary, UnmetNeed]] = field(default_factory=dict)
    unmet: list[UnmetNeed] = field(default_factory=list)


def add_bundled_libraries(entries: Entries, resolution: Resolution, host: HostLibraries) -> list[Finding]:
    """Bundle the libraries that the host lacks. Fail if a library or a required program still cannot load."""
    catalogue = resolution.catalogue
    resolver = LibraryResolver(catalogue, host)
    binaries = _binaries_by_role(resolution)
    linkable = any(choice.level >= Output.dev for choice in resolution.choices.values())

    result = resolver.resolve(binaries[_Role.LIBRARY], _prefix_libraries(entries))
    findings = bundle_libraries(entries, result, "lib", linkable)
    fatal = list(result.unmet)

    unloadable = []
    for plugin in binaries[_Role.PLUGIN]:
        # UCX and MPI load modules of their own, so their libraries alone would be of no use.
        result = resolver.resolve([plugin], _prefix_libraries(entries), bundle_missing=False)
        findings += [] if result.unmet else bundle_libraries(entries, result, "lib", linkable)
        unloadable += [need._replace(binary=plugin) for need in result.unmet[:1]]

    # A library that is private to one wrapper affects nothing else, so it may come from any source.
    resolver = LibraryResolver(catalogue, host, resolution.sources)
    libraries = _prefix_libraries(entries)
    for program in binaries[_Role.PROGRAM] + binaries[_Role.REQUIRED_PROGRAM]:
        result = resolver.resolve([program], libraries)
        directory = private_library_directory(program.name)
        findings += bundle_libraries(entries, result, directory, linkable=False)
        if program in binaries[_Role.REQUIRED_PROGRAM]:
            fatal += result.unmet
        elif result.unmet:
            need, files = result.unmet[0], (f"bin/{program.name}",)
            hint = unmet_need_hint(need, catalogue)
            findings.append(FileFinding("program-cannot-start", "warning", str(need), hint, files))

    if fatal:
        raise Unloadable(fatal, catalogue)
    return [*findings, *_unloadable_plugin_findings(unloadable, catalogue)]


def _binaries_by_role(resolution: Resolution) -> dict[_Role, list[Binary]]:
    by_role: dict[_Role, dict[str, Binary]] = {role: {} for role in _Role}
    for choice in resolution.choices.values():
        for file in sorted(choice.files, key=lambda file: len(file.place)):
            is_library = SHARED_LIBRARY.fullmatch(file.place)
            # An application's programs run from its own directory, with its own libraries.
            is_program = is_executable_path(file.place) and not choice.candidate.layout
            if not (is_library or is_program) or not (facts := read_elf(file.real)):
                continue
            # No recipe says what an unnamed file needs, so it must not fail a build.
            is_optional = file.is_unnamed and not is_program_path(file.place)
            if is_optional or any(file.place in output.plugins for output in choice.outputs):
                role = _Role.PLUGIN
            elif is_library or not is_program_path(file.place):
                role = _Role.LIBRARY
            elif any(file.place in globs for output in choice.outputs for globs in output.required):
                role = _Role.REQUIRED_PROGRAM
            else:
                role = _Role.PROGRAM
            binary = Binary(posixpath.basename(file.place), file.real, facts, choice, file.package.root)
            by_role[role].setdefault(file.real if is_library else file.place, binary)
    return {role: list(binaries.values()) for role, binaries in by_role.items()}


class LibraryResolver:
    def __init__(self, catalogue: Catalogue, host: HostLibraries, fallbacks: Sequence[Source] = ()) -> None:
        """Make a resolver, which searches `fallbacks` when a binary's own package lacks a library."""
        self.catalogue, self.host, self.fallbacks = catalogue, host, fallbacks
        self._read_elf, self._find_on_host = cache(read_elf), cache(self._search_host)

    def resolve(
        self, binaries: Sequence[Binary], in_prefix: Mapping[str, str], *, bundle_missing: bool = True
    ) -> _Lookup:
        """Return the libraries to bundle for `binaries`, and the needs that remain unmet.

        Without `bundle_missing`, a library is bundled only to replace an older one on the host.
        """
        result = _Lookup()
        required: dict[str, set[str]] = defaultdict(set)
        pending = list(binaries)
        for binary in pending:
            for soname in binary.facts.needed:
                versions = binary.facts.versions_needed.get(soname, frozenset())
                required[soname] |= versions
                own = result.bundled[soname][0].real if soname in result.bundled else in_prefix.get(soname)
                need = self._unmet_need(binary, soname, versions, own)
                if need is None:
                    continue
                may_bundle = soname not in in_prefix and soname not in self.catalogue.glibc
                may_bundle &= bundle_missing or bool(need.missing_versions)
                library = self._find_in_sources(binary, soname, required[soname]) if may_bundle else None
                if library:
                    result.bundled[soname] = library, need
                    pending.append(library)
                else:
                    result.unmet.append(need)
        return result

    def _unmet_need(
        self, binary: Binary, soname: str, versions: Set[str], own: str | None
    ) -> UnmetNeed | None:
        """Return what is wrong with `own`, the prefix's copy of a library, or else with the host's."""
        if is_driver_library(soname):
            return None  # a build machine need not have a driver
        real = own or self._find_on_host(soname)
        facts = self._read_elf(real) if real else None
        if facts is None:
            return UnmetNeed(binary, soname)
        missing = sorted(versions - facts.versions_defined, key=symbol_version_key)
        return UnmetNeed(binary, soname, tuple(missing), is_in_prefix=bool(own)) if missing else None

    def _search_host(self, soname: str) -> str | None:
        # Another toolkit in ld.so.cache must not substitute for a CUDA library that the prefix lacks.
        provider = self.catalogue.provider(soname)
        return None if provider and provider.cuda else self.host.find(soname)

    def _find_in_sources(self, binary: Binary, soname: str, versions: Set[str]) -> Binary | None:
        own = ((binary.root, directory) for directory in _package_search_path(binary))
        for top, directory in () if "/" in soname else chain(own, _source_directories(self.fallbacks)):
            for root, real in top.find_loadable(f"{directory}/{soname}"):
                facts = read_elf(real) if "stubs" not in real.split("/")[-2:] else None
                if facts and facts.is_native and versions <= facts.versions_defined:
                    return binary._replace(name=soname, real=real, facts=facts, root=root)
        return None


def _source_directories(sources: Sequence[Source]) -> Iterator[tuple[Sysroot, str]]:
    for source in sources:
        # Skip archives, so that those that were not chosen stay packed.
        packages = source.contents.packages if source.kind != SourceKind.ARCHIVES else ()
        roots = {package.root.path: package.root for package in packages}
        yield from product(roots.values(), source.contents.library_directories)


def _package_search_path(binary: Binary) -> Iterator[str]:
    """Yield the directories to search for a binary's libraries, relative to its package's root.

    Absolute RPATH entries are skipped: they refer to the machine that built the file.
    """
    origin = os.path.dirname(binary.root.relative(binary.real)) or "."
    for entry in binary.facts.search_path:
        if entry.startswith("$") and (directory := expand_tokens(entry, {"ORIGIN": origin})) != entry:
            yield directory
    yield origin
    yield from binary.choice.candidate.source.contents.library_directories


def _prefix_libraries(entries: Entries) -> dict[str, str]:
    return {path[4:]: entry.value for path, entry in entries.sourced("lib/")}


def bundle_libraries(entries: Entries, result: _Lookup, directory: str, linkable: bool) -> list[Finding]:
    findings = []
    for soname, (library, need) in result.bundled.items():
        candidate = library.choice.candidate
        entry = Entry(EntryKind.FILE, library.real, candidate.name)
        entries.add(f"{directory}/{soname}", entry)
        # Without the dev link the linker takes the host's older library, and finds symbols undefined.
        # For an application that is the only reason: CMake would pair a libxml2.so with the host's headers.
        is_linked = linkable and bool(need.missing_versions or not candidate.layout)
        if is_linked and (found := SHARED_LIBRARY.fullmatch(f"lib/{soname}")):
            entries.add_if_absent(f"{directory}/{found['stem']}", entry)
        is_same_root = library.root is need.binary.root
        origin = candidate.source.name if is_same_root else os.path.dirname(library.real)
        message = f"bundled {soname} from {origin} into {directory}/: {need}"
        findings.append(Finding("library-brought", "note", message))
    return findings


def unmet_need_hint(need: UnmetNeed, catalogue: Catalogue) -> str:
    candidate = need.binary.choice.candidate
    if need.soname in catalogue.glibc:
        return f"use a build of {candidate.name} made for an older glibc, or a newer system"
    if provider := catalogue.provider(need.soname):
        return f"add a {provider.name} that is compatible with {candidate} to the profile"
    return f"install the package that has {need.soname}, on the host or in {candidate.source.name}"


class Unloadable(ComposerError):
    def __init__(self, needs: Sequence[UnmetNeed], catalogue: Catalogue) -> None:
        distinct = {(need.binary.choice.candidate.name, need.soname): need for need in needs[::-1]}
        ordered = [distinct[key] for key in sorted(distinct)]
        self.components = {need.binary.choice.candidate.name: need for need in ordered}
        """One unmet need of each component that has any."""
        lead = "some files would fail to load from the prefix, and their sources lack the libraries they need"
        hints = dict.fromkeys(unmet_need_hint(need, catalogue) for need in ordered)
        super().__init__("\n  ".join([lead, *map(str, ordered)]), "; ".join(hints))


def _unloadable_plugin_findings(needs: Sequence[UnmetNeed], catalogue: Catalogue) -> Iterator[Finding]:
    by_component: dict[str, list[UnmetNeed]] = defaultdict(list)
    for need in needs:
        by_component[need.binary.choice.candidate.name].append(need)
    for component, group in by_component.items():
        sonames = sorted({need.soname for need in group})
        plugins = abbreviate_list(sorted(need.binary.name for need in group), 2)
        message = f"optional plugins of {component} ({plugins}) will not load without {', '.join(sonames)}"
        providers = (catalogue.provider(soname) or catalogue.application_with(soname) for soname in sonames)
        addable = sorted({provider.name for provider in providers if provider})
        hint = f"add {', '.join(addable)} if you need those" if addable else ""
        yield Finding("plugin-unavailable", "note", message, hint)


def private_library_directory(program: str) -> str:
    """Return the directory for libraries that only `program` needs. In lib/ they would affect others."""
    return f"libexec/{program}.libs"


def is_executable_path(place: str) -> bool:
    """Return True if `place` is in bin/, or in a helper's directory such as nvvm/bin/."""
    return _EXECUTABLE.fullmatch(place) is not None


def is_program_path(place: str) -> bool:
    return is_executable_path(place) and place.startswith("bin/")
