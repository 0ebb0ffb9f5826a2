"""Bundling of the libraries that the prefix's libraries and programs need in order to load."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from composer.elf.facts import read_elf
from composer.elf.host import HostLibraries
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.plan.dependencies import Binary, LibraryResolution, LibraryResolver, UnmetNeed
from composer.plan.entries import Entries
from composer.plan.model import Entry
from composer.resolve.places import SHARED_LIBRARY
from composer.resolve.resolution import Resolution
from composer.spec.catalogue import Catalogue
from composer.spec.level import Output

_EXECUTABLE = re.compile(r"(?:[^/]+/)?bin/[^/]+(?<!\.so)")


def private_library_directory(program: str) -> str:
    """Return the directory for libraries that only `program` needs. In lib/ they would affect others."""
    return f"libexec/{program}.libs"


def add_bundled_libraries(entries: Entries, resolution: Resolution, host: HostLibraries) -> list[Finding]:
    """Bundle the libraries that the host lacks. Fail if a library or a required program still cannot load."""
    catalogue = resolution.problem.inventory.catalogue
    resolver = LibraryResolver(catalogue, host)
    binaries = _binaries_by_role(resolution)
    linkable = any(choice.level >= Output.dev for choice in resolution.choices.values())

    result = resolver.resolve(binaries["library"], _prefix_libraries(entries))
    findings = _bundle_libraries(entries, result, "lib", linkable)
    fatal = list(result.unmet)

    unloadable = []
    for plugin in binaries["plugin"]:
        # UCX and MPI load modules of their own, so their libraries alone would be of no use.
        result = resolver.resolve([plugin], _prefix_libraries(entries), bundle_missing=False)
        findings += [] if result.unmet else _bundle_libraries(entries, result, "lib", linkable)
        unloadable += [need._replace(binary=plugin) for need in result.unmet[:1]]

    # A library that is private to one wrapper affects nothing else, so it may come from any source.
    resolver = LibraryResolver(catalogue, host, resolution.problem.inventory.sources)
    libraries = _prefix_libraries(entries)
    for program in binaries["program"] + binaries["vital program"]:
        result = resolver.resolve([program], libraries)
        findings += _bundle_libraries(
            entries, result, private_library_directory(program.name), linkable=False
        )
        if program in binaries["vital program"]:
            fatal += result.unmet
        else:
            findings += [
                Finding("program-cannot-start", "warning", str(need), _unmet_need_hint(need, catalogue))
                for need in result.unmet[:1]
            ]

    if fatal:
        raise _load_error(fatal, catalogue)
    return [*findings, *_unloadable_plugin_findings(unloadable, catalogue)]


def _binaries_by_role(resolution: Resolution) -> dict[str, list[Binary]]:
    by_role: dict[str, dict[str, Binary]] = defaultdict(dict)
    for choice in resolution.choices.values():
        files = [
            file
            for file in choice.files
            if SHARED_LIBRARY.fullmatch(file.place) or is_executable_path(file.place)
        ]
        for file in sorted(files, key=lambda file: len(file.place)):
            is_library = SHARED_LIBRARY.fullmatch(file.place)
            if not (facts := read_elf(file.real)):
                continue
            if any(file.place in output.plugins for output in choice.outputs):
                role = "plugin"
            elif is_library or not is_program_path(file.place):
                role = "library"  # or a helper with no wrapper, such as cicc, which searches only lib/
            elif any(file.place in globs for output in choice.outputs for globs in output.required):
                role = "vital program"
            else:
                role = "program"
            binary = Binary(posixpath.basename(file.place), file.real, facts, choice, file.package.root)
            by_role[role].setdefault(file.real if is_library else file.place, binary)
    return defaultdict(list, {role: list(binaries.values()) for role, binaries in by_role.items()})


def is_executable_path(place: str) -> bool:
    """Return True if `place` is in bin/, or in a helper's directory such as nvvm/bin/."""
    return _EXECUTABLE.fullmatch(place) is not None


def is_program_path(place: str) -> bool:
    return is_executable_path(place) and place.startswith("bin/")


def _prefix_libraries(entries: Entries) -> dict[str, str]:
    return {path[4:]: entry.value for path, entry in entries.sourced("lib/")}


def _bundle_libraries(
    entries: Entries, result: LibraryResolution, directory: str, linkable: bool
) -> list[Finding]:
    findings = []
    for soname, (library, need) in result.bundled.items():
        candidate = library.choice.candidate
        entry = Entry("file", library.real, candidate.name)
        entries.add(f"{directory}/{soname}", entry)
        # Without the dev link the linker takes the host's older library, and finds symbols undefined.
        if linkable and (found := SHARED_LIBRARY.fullmatch(f"lib/{soname}")):
            entries.add_if_absent(f"{directory}/{found['stem']}", entry)
        origin = (
            os.path.dirname(library.real) if library.root is not need.binary.root else candidate.source.name
        )
        message = f"brought {soname} from {origin} into {directory}/: {need}"
        findings.append(Finding("library-brought", "note", message))
    return findings


def _unmet_need_hint(need: UnmetNeed, catalogue: Catalogue) -> str:
    candidate = need.binary.choice.candidate
    if need.soname in catalogue.glibc:
        return f"use a build of {candidate.name} made for an older glibc, or a newer system"
    if provider := catalogue.provider(need.soname):
        return f"add a {provider.name} that is compatible with {candidate} to the profile"
    return f"install the package that has {need.soname}, on the host or in {candidate.source.name}"


def _load_error(needs: Sequence[UnmetNeed], catalogue: Catalogue) -> ComposerError:
    distinct = {(need.binary.choice.candidate.name, need.soname): need for need in needs[::-1]}
    ordered = [distinct[key] for key in sorted(distinct)]
    lines = ["some files would fail to load from the prefix, and their sources lack the libraries they need"]
    hints = dict.fromkeys(_unmet_need_hint(need, catalogue) for need in ordered)
    return ComposerError("\n".join(lines + [f"  {need}" for need in ordered]), "; ".join(hints))


def _unloadable_plugin_findings(needs: Sequence[UnmetNeed], catalogue: Catalogue) -> Iterator[Finding]:
    by_component: dict[str, list[UnmetNeed]] = defaultdict(list)
    for need in needs:
        by_component[need.binary.choice.candidate.name].append(need)
    for component, group in by_component.items():
        sonames = sorted({need.soname for need in group})
        plugins = abbreviate_list(sorted(need.binary.name for need in group), 2)
        message = f"optional plugins of {component} ({plugins}) will not load without {', '.join(sonames)}"
        addable = sorted({provider.name for provider in map(catalogue.provider, sonames) if provider})
        yield Finding(
            "plugin-unavailable",
            "note",
            message,
            f"add {', '.join(addable)} if you need those" if addable else "",
        )
