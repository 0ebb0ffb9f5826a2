"""Detect a library that would dlopen its own parts, as cuDNN does, from another copy."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

from composer.diagnose.doctor.libraries import library_names_in
from composer.diagnose.doctor.origins import Library, LibraryIndex
from composer.diagnose.driver_files import search_file
from composer.elf.facts import read_elf
from composer.elf.loader import Loader
from composer.elf.process import LoadedFile
from composer.findings import Finding, abbreviate_list
from composer.spec.catalogue import Catalogue
from composer.spec.recipe import Recipe
from composer.spec.versions import parse_version


def mixed_part_findings(
    paths: Iterable[str], visible: set[str], loader: Loader, origins: LibraryIndex, catalogue: Catalogue
) -> Iterator[Finding]:
    """Report libraries that would load one of their parts from another copy.

    `paths` are the libraries that programs would load, and `visible` the names on the search path.
    """
    seen = set()
    # Shortest name first: a part's name extends that of its main library.
    for path in sorted(paths, key=lambda path: len(os.path.basename(path))):
        library = origins.identify(path)
        recipe = catalogue.provider(library.name)
        if (
            library.real in seen
            or not recipe
            or not recipe.dlopen_targets(library.name)
            or not read_elf(library.real)
        ):
            continue
        dirs = dict.fromkeys(map(os.path.dirname, (library.path, library.real)))
        siblings = {
            name: f"{directory}/{name}"
            for directory in reversed(dirs)
            for name in library_names_in(directory)
        }
        part_names = {name for name in (*visible, *siblings) if catalogue.provider(name) is recipe}
        process = loader.load(
            path, partial(_opened_parts, library, recipe, part_names, set(map(_stem, siblings)))
        )
        seen |= {file.real for file in process.files}
        parts = [file for file in process.files[1:] if file.name in part_names]
        if foreign := [
            file for file in parts if not _is_own_part(origins.identify(file.path), siblings, origins)
        ]:
            # A wheel with no RUNPATH relies on its user to load its parts first, as frameworks do.
            is_expected = library in origins.wheels and all(file.name in siblings for file in foreign)
            yield _mixed_parts_finding(library, recipe, [file.path for file in foreign], is_expected)


def _mixed_parts_finding(library: Library, recipe: Recipe, foreign: list[str], is_expected: bool) -> Finding:
    message = f"{library.path} would load {abbreviate_list(foreign)}, from another copy of {recipe.name}"
    if is_expected:
        hint = "preload the wheel's own copy by its path, if your framework does not"
        return Finding("library-part-elsewhere", "note", message, hint)
    hint = f"uninstall that copy, or take {os.path.dirname(foreign[0])} off the loader's search path"
    return Finding("library-part-elsewhere", "warning", message, hint)


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _is_own_part(part: Library, siblings: dict[str, str], origins: LibraryIndex) -> bool:
    counterparts = (path for name, path in siblings.items() if _stem(name) == _stem(part.name))
    return any(part.is_same_build(origins.identify(path)) for path in counterparts)


def _opened_parts(
    library: Library, recipe: Recipe, names: set[str], stems: set[str], file: LoadedFile
) -> list[str]:
    """Return the name that `file` tries first for each part: the longest that matches the version."""
    version = library.version or parse_version(library.name.rpartition(".so.")[2])
    patterns = recipe.dlopen_targets(file.facts.soname or file.name)
    chosen = {}
    for name in sorted((name for name in names if name in patterns), key=lambda name: (len(name), name)):
        numbers, stem = parse_version(name.rpartition(".so.")[2]), _stem(name)
        # A part that only a later version has is never asked for.
        if numbers == version[: len(numbers)] and (stem in stems or search_file(file.real, f"({stem})")):
            chosen[stem] = name
    return list(chosen.values())
