"""The components that ELF files need, read without running them."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence

from composer.discover.wants import NeededComponent
from composer.elf.facts import ElfFacts, read_elf
from composer.elf.host import HostLibraries
from composer.errors import ComposerError, InvalidInput
from composer.resolve.candidate import Candidate
from composer.resolve.inventory import Inventory
from composer.spec.catalogue import Catalogue
from composer.spec.level import Output
from composer.spec.recipe import Recipe
from composer.spec.versions import ANY, Constraint, Numbers, parse_version


def program_dependencies(path: str, inventory: Inventory) -> list[NeededComponent]:
    """Infer dependencies from the libraries that a program or shared library links."""
    facts = read_elf(path) if os.path.isfile(path) else None
    if facts is None:
        problem = "is not a readable ELF file" if os.path.exists(path) else "does not exist"
        hint = "give a compiled program or library; for Python code, the name of a distribution that it uses"
        raise InvalidInput(f"{path} {problem}", hint)
    if not facts.is_native:
        message = f"{path} is for another type of machine ({facts.machine}, {facts.bits}-bit)"
        raise ComposerError(message, "run `composer init` on a machine of that type")
    deps = elf_dependencies([path], inventory)
    if not deps:
        hint = (
            "with the runtime linked in, as nvcc does by default, it needs only the driver; "
            "if it opens libraries with dlopen, run `composer init` without --for"
        )
        raise ComposerError(f"{path} is not linked with any library that a recipe provides", hint)
    return deps


def elf_dependencies(paths: Sequence[str], inventory: Inventory) -> list[NeededComponent]:
    host = HostLibraries()
    return [
        _library_dependency(recipe, library, user, inventory, host)
        for recipe, library, user in _provided_libraries(paths, inventory, host)
    ]


def has_library(candidate: Candidate, library: str) -> bool:
    """Return True if the candidate has `library`, or a longer name that the prefix will link it to."""
    return any(f"{file.place}.".startswith(f"lib/{library}.") for file in candidate.files(Output.runtime))


def _provided_libraries(
    paths: Sequence[str], inventory: Inventory, host: HostLibraries
) -> Iterator[tuple[Recipe, str, str]]:
    """Yield (recipe, library, file that needs it), following the libraries that no recipe provides."""
    pending: deque[tuple[str, tuple[str, ...]]] = deque((path, ()) for path in paths)
    catalogue, seen = inventory.catalogue, set()
    while pending:
        path, inherited = pending.popleft()
        facts = read_elf(path)
        if facts is None or not facts.is_native:
            continue
        directories = (*_expanded_search_path(path, facts), *inherited)
        for library in facts.needed:
            if library in seen or library in catalogue.glibc or library in catalogue.driver:
                continue
            seen.add(library)
            found = _locate_library(library, directories, host)
            if recipe := _providing_recipe(library, inventory, is_found=found is not None):
                yield recipe, library, os.path.basename(path)
            elif found:
                pending.append((found, directories))


def _providing_recipe(library: str, inventory: Inventory, *, is_found: bool) -> Recipe | None:
    """Return the recipe that provides a library, preferring one for which a source has it.

    If no source has it, ignore a non-CUDA library, such as TBB, that the program already finds.
    """
    recipes = inventory.catalogue.recipes.values()
    providers = [recipe for recipe in recipes if f"lib/{library}" in recipe.outputs[Output.runtime].files]
    for recipe in providers:
        if any(has_library(candidate, library) for candidate in inventory.candidates(recipe.name)):
            return recipe
    if is_found and any(recipe.cuda is None for recipe in providers):
        return None
    return next(iter(providers), None)


def _expanded_search_path(path: str, facts: ElfFacts) -> list[str]:
    origin = os.path.dirname(os.path.realpath(path))
    return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in facts.search_path]


def _locate_library(library: str, directories: Sequence[str], host: HostLibraries) -> str | None:
    searched = filter(None, (*directories, *os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    paths = [library] if "/" in library else [os.path.join(directory, library) for directory in searched]
    return next(filter(os.path.isfile, paths), None) or host.find(library)


def _library_dependency(
    recipe: Recipe, library: str, user: str, inventory: Inventory, host: HostLibraries
) -> NeededComponent:
    numbers = parse_version(library.partition(".so.")[2])
    candidates = inventory.candidates(recipe.name)
    cuda = _cuda_major_from_soname(recipe, library, numbers, inventory.catalogue)
    version = _versions_with_soname(recipe, library, numbers, candidates)
    is_constrained = cuda is not None or version != ANY
    # The unversioned libX.so of a versioned library is only in the dev output.
    is_dev_link = library.endswith(".so") and any(
        file.place.startswith(f"lib/{library}.") for candidate in candidates for file in candidate.all_files
    )
    return NeededComponent(
        recipe.name,
        Output.dev if is_dev_link else Output.runtime,
        f"{user} needs {library}",
        version,
        cuda,
        # Optional if the host's own copy will do, as for libOpenCL or libibverbs.
        is_required=is_constrained or host.find(library) is None,
        libraries=(library,),
    )


def _cuda_major_from_soname(
    recipe: Recipe, library: str, numbers: Numbers, catalogue: Catalogue
) -> int | None:
    """Return the CUDA major that a SONAME implies, if any.

    libcudart.so.12 implies 12, but libcusparse.so.12 is in CUDA 13 too.
    """
    if recipe.cuda is None:
        return None
    patterns = (probe.pattern for probe in recipe.cuda.probes if probe.kind == "needed")
    if match := next(filter(None, (re.search(pattern, library) for pattern in patterns)), None):
        numbers = parse_version(match[1] or "")
    elif not recipe.is_release:
        return None
    # Ignore implausibly old majors: libnvvm.so.4 does not mean CUDA 4.
    return numbers[0] if numbers and numbers[0] >= min(catalogue.newest_releases) - 1 else None


def _versions_with_soname(
    recipe: Recipe, library: str, numbers: Numbers, candidates: Sequence[Candidate]
) -> Constraint:
    """Return the versions that have this SONAME, judged by installed candidates or else by its number."""
    matching = [candidate.version for candidate in candidates if has_library(candidate, library)]
    if not matching:
        implies_major = recipe.cuda and not recipe.is_release and numbers[:1] > (0,)
        return Constraint.under(numbers[:1]) if implies_major else ANY
    others = [
        candidate.version
        for candidate in candidates
        if candidate.levels and not has_library(candidate, library)
    ]
    best = matching[0]
    min_parts = 1 if numbers[:1] == best[:1] and not recipe.is_release else 0
    ranges = (Constraint.under(best[:parts]) for parts in range(min_parts, len(best)))
    return next(
        (constraint for constraint in ranges if not any(map(constraint.admits, others))),
        Constraint.under(best),
    )
