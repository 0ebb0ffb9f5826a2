"""Separate the variants of a component within one package, so that no candidate mixes them.

cuTENSOR's archive has lib/11/ and lib/12/, and a /usr can have nvshmem/12/ and nvshmem/13/.

A tree that two versions were copied into has both sets of libraries, and the headers of the last.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from composer.inventory.candidate import ComponentFile, Variant
from composer.inventory.files import deduplicate_places, remove_dev_links
from composer.inventory.matching import library_stem
from composer.inventory.versions import probe_version, usable_paths
from composer.spec.fields import Output, PackageFormat, ProbeKind
from composer.spec.recipe import Recipe
from composer.versions import Numbers, dotted, parse_version

_CUDA_DIRECTORY = re.compile(r"(?:^|/)(?:include|lib|lib64|bin)/(?:.*?[/_])?([0-9]{2}(?:\.[0-9]+)?)/")
_MAJOR_IN_NAME = re.compile(r"_v([0-9]+)\.[ha]$")


class _Library(NamedTuple):
    """One file under all of its names."""

    stem: str
    version: Numbers
    files: list[ComponentFile]


def split_variants(files: Sequence[ComponentFile], recipe: Recipe) -> Iterator[Variant]:
    """Split a component's files into one variant per CUDA major and version."""
    for cuda, listed in _group_by_cuda_directory(files):
        kept = list(remove_dev_links(listed, recipe))
        # Only trees are split: a package manager's list is trusted, and an archive cannot be read yet.
        is_tree = all(file.package.format == PackageFormat.TREE for file in listed)
        for variant in _split_versions(kept, listed, recipe) if is_tree else [Variant(kept)]:
            if variant.files:
                yield Variant(deduplicate_places(variant.files), cuda, variant.header_mismatch)


def _group_by_cuda_directory(files: Sequence[ComponentFile]) -> Iterator[tuple[Numbers, list[ComponentFile]]]:
    variants: dict[str, list[ComponentFile]] = defaultdict(list)
    for file in files:
        match = _CUDA_DIRECTORY.search(file.listed.path)
        # Only a directory that the recipe moved files out of distinguishes variants.
        variants[match[1] if match and f"{match[1]}/" not in file.place else ""].append(file)
    plain = variants.pop("", [])
    # update-alternatives links one of the variants into the standard directories.
    variant_paths = {file.real for variant in variants.values() for file in variant if file.real}
    plain = [file for file in plain if file.real not in variant_paths]
    stands_alone = not variants or any(file.real and library_stem(file.place) for file in plain)
    if stands_alone:
        yield (), plain
    for name, variant in sorted(variants.items()):
        yield parse_version(name)[:1], variant + ([] if stands_alone else plain)


def _split_versions(
    files: list[ComponentFile], listed: Sequence[ComponentFile], recipe: Recipe
) -> list[Variant]:
    """Return one variant per version. `listed` is `files` before the bare `libX.so` names were removed."""
    libraries = _group_libraries(files)
    mains = _main_libraries(libraries, recipe)
    if not mains:
        return [Variant(files)]
    rest = [file for file in files if not (file.real and library_stem(file.place))]
    majors = {main.version[0] for main in mains} if len(mains) > 1 else set()
    marked = [file for file in rest if _major_in_name(file) in majors]
    unmarked = [file for file in rest if _major_in_name(file) not in majors]
    headers = _version_of_headers(unmarked, mains[0], recipe)
    header_owner = _header_owner(mains, headers, listed)
    mismatch = "it lies beside another version, and nothing tells whose the headers are"
    if headers:
        mismatch = f"the headers beside it are those of {dotted(headers)}"
    variants = []
    for main in mains:
        own = _companions_of(main, mains, libraries)
        selected = [file for library in own for file in library.files]
        selected += [file for file in marked if _major_in_name(file) == main.version[0]]
        if main is header_owner:
            # The older copy leaves behind the headers of parts that the newer one does not have.
            others = {library.stem for library in libraries} - {library.stem for library in own}
            selected += [file for file in unmarked if _library_for(file) not in others]
            variants.append(Variant(selected))
        else:
            selected += [file for file in unmarked if len(mains) == 1 and file.level is Output.runtime]
            has_headers = any(file.level > Output.runtime for file in unmarked)
            variants.append(Variant(selected, header_mismatch=mismatch if has_headers else ""))
    return variants


def _group_libraries(files: Sequence[ComponentFile]) -> list[_Library]:
    names: dict[tuple[str, object], list[ComponentFile]] = defaultdict(list)
    for file in files:
        if file.real and (stem := library_stem(file.place)):
            names[stem, _fingerprint(file.real)].append(file)
    return [
        _Library(stem, max((_version_suffix(file) for file in group), key=len), group)
        for (stem, _), group in names.items()
    ]


def _main_libraries(libraries: Sequence[_Library], recipe: Recipe) -> list[_Library]:
    """Return every version of the component's required library."""
    for required in recipe.outputs[Output.runtime].required:
        matching = [library for library in libraries if library.files[0].place in required]
        if matching:
            return [library for library in matching if library.stem == matching[0].stem]
    return []


def _companions_of(main: _Library, mains: list[_Library], libraries: list[_Library]) -> list[_Library]:
    """Return `main` and, for each other library name, the closest copy that no other variant is closer to."""
    closest = [
        library
        for library in libraries
        if library.stem != main.stem
        and _closeness(library, main) == max(_closeness(library, other) for other in mains)
    ]
    closest.sort(key=lambda library: (_closeness(library, main), len(library.files)))
    return [main, *{library.stem: library for library in closest}.values()]


def _version_of_headers(files: Sequence[ComponentFile], main: _Library, recipe: Recipe) -> Numbers:
    """Return the headers' version, or () if the library's name has none to compare, only an ABI number."""
    probes = recipe.version_probes
    if not any(probe.kind == ProbeKind.NAME and main.files[0].place in probe.files for probe in probes):
        return ()
    return probe_version((probe for probe in probes if probe.kind == ProbeKind.MACROS), usable_paths(files))


def _header_owner(
    mains: list[_Library], headers: Numbers, listed: Sequence[ComponentFile]
) -> _Library | None:
    """Return the main library that the headers, static archives and programs came with."""
    # Whichever copy installed them also replaced the bare libX.so.
    bare = {_fingerprint(file.real) for file in listed if file.real and file.place == f"lib/{mains[0].stem}"}
    linked = [main for main in mains if len(mains) == 1 or _fingerprint(main.files[0].real) in bare]
    if not headers:
        return linked[0] if linked else None
    # A SONAME gives only the major: CUDA 11.8 has libcudart.so.11.0.
    shared = {main.version: _common_length(main.version, headers) for main in mains}
    needed = {version: min(len(headers), 2 if version[2:] else 1) for version in shared}
    fitting = [main for main in mains if shared[main.version] >= needed[main.version]]
    return max(fitting, key=lambda main: (shared[main.version], main in linked), default=None)


def _closeness(library: _Library, main: _Library) -> tuple[int, bool]:
    directories = {os.path.dirname(side.files[0].real) for side in (library, main)}
    return _common_length(library.version, main.version), len(directories) == 1


def _common_length(first: Numbers, second: Numbers) -> int:
    """Return how many leading numbers are equal."""
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _fingerprint(real: str) -> object:
    """Return a key shared by the copies that `cp` makes of a library's links."""
    with open(real, "rb") as stream:
        # The build ID is in the first page.
        return os.fstat(stream.fileno()).st_size, hash(stream.read(1 << 16))


def _version_suffix(file: ComponentFile) -> Numbers:
    names = (file.place, os.path.basename(file.real))
    return max((parse_version(name.partition(".so.")[2]) for name in names), key=len)


def _major_in_name(file: ComponentFile) -> int | None:
    """Return the major version in a file's name: 9 for cudnn_v9.h, and for a link to it."""
    found = _MAJOR_IN_NAME.search(file.real)
    return int(found[1]) if found else None


def _library_for(file: ComponentFile) -> str:
    """Return the library that a file goes with: libcudnn_ops.so for cudnn_ops.h or libcudnn_ops_static.a."""
    name = posixpath.basename(file.place).partition(".")[0]
    return f"lib{name.removeprefix('lib').removesuffix('_static')}.so"
