"""The chosen components' files, their library names and aliases, and the headers that must be copied.

gcc opens a system header by its real path when that is shorter than the link's, and then looks for
each `#include "x"` beside the real file. So a linked header can pull in a neighbour from a package
that was not chosen. A copy has no other path.

Under -I that still happens to an `#include "x"` reached from CCCL, which declares itself a system
header. It is the right file then, but dependency files and debug information would name the source.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import networkx as nx

from composer.elf.reader import dlopen_names, read_elf
from composer.errors import InvalidInput
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY
from composer.layout import is_plain_path
from composer.plan.entries import Entries, is_header
from composer.plan.relocation import moved_guard
from composer.prefix.model import Entry, EntryKind
from composer.resolve.problem import Choice, Resolution
from composer.spec.facts import is_driver_library
from composer.spec.fields import Output
from composer.spec.globs import Rename
from composer.spec.templates import VersionParts

# For speed, the pattern starts at a rarer letter than "i".
_QUOTED_INCLUDE = re.compile(rb'lude(?<=include)(?:_next)?[ \t(]*"([^"\0\n]+)"')
_OUTSIDE_PREFIX = ""
_SHELL_SCRIPT = "#!/bin/sh\n"


def add_component_files(entries: Entries, resolution: Resolution) -> None:
    """Add the chosen files, then the libraries' other names and the recipes' aliases where those are free."""
    files_by_component = defaultdict(list)
    for name, choice in resolution.choices.items():
        for file in choice.files:
            entry = Entry(EntryKind.FILE, file.real, name, str(file.package))
            # An application's copy of another component's library, such as libibverbs, gives way to that.
            is_spare = choice.candidate.layout and resolution.catalogue.provider(
                file.place.removeprefix("lib/")
            )
            (entries.add_replaceable if file.is_unnamed or is_spare else entries.add)(file.place, entry)
            files_by_component[name].append((file.place, entry))
    for name, choice in resolution.choices.items():
        names = dict(files_by_component[name])
        for place, entry in files_by_component[name]:
            for other_name in _library_names(place, entry, choice):
                names.setdefault(other_name, entry)
        for place, entry in [*names.items(), *_recipe_aliases(names, choice)]:
            if place not in entries and not is_driver_library(place.removeprefix("lib/")):
                entries.add_if_absent(place, entry)
    _annotate_libraries(entries, resolution)


def _annotate_libraries(entries: Entries, resolution: Resolution) -> None:
    """Record which libraries are plugins and what each opens with dlopen: `check` has no recipes."""
    places = {path: entry.value for path, entry in entries.sourced("lib/") if SHARED_LIBRARY.fullmatch(path)}
    libraries = {path.removeprefix("lib/"): real for path, real in places.items()}
    unnamed = {
        file.real for choice in resolution.choices.values() for file in choice.files if file.is_unnamed
    }
    names_of = defaultdict(list)
    for name, real in libraries.items():
        names_of[real].append(name)
    for path, real in places.items():
        entry = entries.by_path[path]
        choice = resolution.choices[entry.component]
        names = names_of[real]
        rules = filter(None, map(choice.candidate.recipe.dlopen_targets, names))
        opened = {name for rule in rules for name in dlopen_names(rule, libraries)}
        entries.by_path[path] = entry._replace(
            optional=real in unnamed
            or any(f"lib/{name}" in output.plugins for name in names for output in choice.outputs),
            opens=" ".join(sorted(opened - set(names))),
        )


def add_generated_files(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    """Add the files that recipes generate from templates, such as nvcc.profile."""
    values = {
        "prefix": str(prefix),
        "cuda": VersionParts.of(resolution.cuda),
        "has_directory": lambda directory: entries.has_directory(directory),
    }
    for name, choice in resolution.choices.items():
        version = VersionParts.of(choice.candidate.version)
        for output in choice.outputs:
            for path, template in output.generated.items():
                text = template.render(version=version, **values)
                if text.startswith(_SHELL_SCRIPT) and str(prefix) in text:
                    text = text.replace(_SHELL_SCRIPT, _SHELL_SCRIPT + moved_guard(prefix, path), 1)
                entries.add(path, Entry(EntryKind.TEXT, text, name, executable=text.startswith("#!")))


def _library_names(place: str, entry: Entry, choice: Choice) -> list[str]:
    """Return a library's SONAME path and, with the dev output, the unversioned name that `-l` finds."""
    if not (found := SHARED_LIBRARY.fullmatch(place)) or not (facts := read_elf(entry.value)):
        return []
    names = [f"lib/{facts.soname}"] if SHARED_LIBRARY.fullmatch(f"lib/{facts.soname}") else []
    return names + ([f"lib/{found['stem']}"] if choice.level >= Output.dev else [])


def _recipe_aliases(names: dict[str, Entry], choice: Choice) -> Iterator[tuple[str, Entry]]:
    candidate = choice.candidate
    for glob, template in candidate.recipe.aliases:
        rename = Rename(glob, template.render(version=VersionParts.of(candidate.version)))
        for place, entry in names.items():
            alias = rename.apply(place) if rename.target else None
            if alias and not is_plain_path(alias):
                hint = "give a plain path inside the prefix"
                raise InvalidInput(f"{template.origin} gives '{alias}'", hint)
            if alias and (choice.level >= Output.dev or not is_header(alias)):
                yield alias, entry


def copy_leaking_headers(entries: Entries) -> dict[str, int]:
    """Turn leaking headers into copies.

    Return the headers that leak only when the prefix's path is long, each with the longest safe length.
    """
    headers = {path: entry.value for path, entry in entries.sourced() if is_header(path)}
    includes: nx.DiGraph[str] = nx.DiGraph()
    includes.add_node(_OUTSIDE_PREFIX)
    max_prefix_lengths: dict[str, int] = {}
    for path, real in headers.items():
        for name in _quoted_includes(real):
            neighbour = os.path.join(os.path.dirname(real), name)
            spelled = f"{posixpath.dirname(path)}/{name}"
            included = posixpath.normpath(spelled)
            if chosen := _path_in_prefix(neighbour, included, name, headers):
                includes.add_edge(path, chosen)
            elif tracked.is_file(neighbour):
                includes.add_edge(path, _OUTSIDE_PREFIX)
            if included in headers:
                longest = len(headers[included]) - len(f"/bin/../{spelled}")
                max_prefix_lengths[included] = min(longest, max_prefix_lengths.get(included, longest))
    # Once gcc is in the source's directory it stays there, so a header that includes a leak leaks too.
    for path in nx.ancestors(includes, _OUTSIDE_PREFIX):
        entries.by_path[path] = entries.by_path[path]._replace(kind=EntryKind.COPY)
    return max_prefix_lengths


def _quoted_includes(real: str) -> list[str]:
    descriptor = os.open(real, os.O_RDONLY)  # `open` takes twice as long
    try:
        text = b"".join(iter(partial(os.read, descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)
    return sorted(map(os.fsdecode, set(_QUOTED_INCLUDE.findall(text, 0, text.rfind(b'"') + 1))))


def _path_in_prefix(neighbour: str, included: str, name: str, headers: Mapping[str, str]) -> str | None:
    """Return the prefix's path for `neighbour`, if the prefix has that same file under that name."""
    path = included if included in headers else posixpath.normpath(f"include/{name}")
    if path not in headers:
        return None
    if neighbour == headers[path]:
        return path
    return path if tracked.is_file(neighbour) and tracked.realpath(neighbour) == headers[path] else None
