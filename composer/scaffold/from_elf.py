"""Dependencies inferred from ELF files or from the machine, and how they are merged."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from composer.elf.loader import LoadedFile, Loader
from composer.elf.reader import read_elf
from composer.errors import ComposerError, InvalidInput
from composer.inventory.candidate import Candidate
from composer.inventory.inventory import Inventory
from composer.inventory.scan import usable_outputs
from composer.project.libraries import LibraryNeed
from composer.spec.facts import is_driver_library, toolkit_facts
from composer.spec.fields import Output
from composer.spec.recipe import Recipe
from composer.versions import ANY, Constraint, Numbers, parse_version

TOOLKIT = "toolkit"


@dataclass(frozen=True)
class NeededComponent:
    """A component for the profile to request, inferred from a program, a distribution or the machine."""

    component: str
    level: Output
    reason: str = ""
    version: Constraint = ANY
    cuda: int | None = None
    is_required: bool = True
    """False for a guess, which is left out if it cannot be satisfied."""
    libraries: tuple[str, ...] = ()
    """The names that a program will ask the loader for."""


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
    """Return a dependency for each library that the files need and a recipe provides."""
    host = Loader()
    return [_library_dependency(*found, inventory, host) for found in _provided_libraries(paths, inventory)]


def library_dependencies(needs: Iterable[LibraryNeed], inventory: Inventory) -> Iterator[NeededComponent]:
    """Yield a dependency for each library of a distribution. That of an optional plugin is optional."""
    host = Loader()
    for need in needs:
        is_found = host.find(need.library, list_hidden=False).found is not None
        if recipe := _providing_recipe(need.library, inventory, is_found=is_found):
            dep = _library_dependency(recipe, need.library, os.path.basename(need.user), inventory, host)
            yield replace(dep, cuda=dep.cuda or need.cuda, is_required=need.is_required and dep.is_required)


def _provided_libraries(paths: Sequence[str], inventory: Inventory) -> Iterator[tuple[Recipe, str, str]]:
    """Yield (recipe, library, file that needs it), following the libraries that no recipe provides."""
    loader, seen = Loader.from_environ(os.environ), set()
    files = [
        LoadedFile(path, os.path.realpath(path), facts)
        for path in paths
        if (facts := read_elf(path)) and facts.is_native
    ]
    for file in files:  # the list grows during the loop
        for name in file.facts.needed:
            if name in seen or name in inventory.catalogue.glibc or is_driver_library(name):
                continue
            seen.add(name)
            found = loader.find(name, file, list_hidden=False).found
            if recipe := _providing_recipe(name, inventory, is_found=found is not None):
                yield recipe, name, os.path.basename(file.path)
            elif found:
                files.append(found)


def _providing_recipe(library: str, inventory: Inventory, *, is_found: bool) -> Recipe | None:
    """Return the recipe that provides a library, preferring one for which a source has it.

    If no source has it, ignore a non-CUDA library, such as TBB, that the program already finds.
    """
    recipes = inventory.catalogue.merged
    providers = [recipe for recipe in recipes if f"lib/{library}" in recipe.outputs[Output.runtime].files]
    for recipe in providers:
        if any(candidate.has_library(library) for candidate in inventory.candidates(recipe.name)):
            return recipe
    if is_found and any(recipe.cuda is None for recipe in providers):
        return None
    return next(iter(providers), None)


def _library_dependency(
    recipe: Recipe, library: str, dependent: str, inventory: Inventory, host: Loader
) -> NeededComponent:
    numbers = parse_version(library.partition(".so.")[2])
    candidates = inventory.candidates(recipe.name)
    cuda = inventory.catalogue.library_major(library) if recipe.cuda else None
    version = _versions_with_soname(recipe, library, numbers, candidates)
    is_constrained = cuda is not None or version != ANY
    # The unversioned libX.so of a versioned library is only in the dev output.
    places = (file.place for candidate in candidates for file in candidate.all_files)
    is_dev_link = library.endswith(".so") and any(place.startswith(f"lib/{library}.") for place in places)
    level = Output.dev if is_dev_link else Output.runtime
    # Optional if the host's own copy will do, as for libOpenCL or libibverbs.
    is_required = is_constrained or not host.find(library, list_hidden=False).found
    reason = f"{dependent} needs {library}"
    return NeededComponent(recipe.name, level, reason, version, cuda, is_required, (library,))


def _versions_with_soname(
    recipe: Recipe, library: str, numbers: Numbers, candidates: Sequence[Candidate]
) -> Constraint:
    """Return the versions that have this SONAME, judged by installed candidates or else by its number."""
    matching = [candidate.version for candidate in candidates if candidate.has_library(library)]
    if not matching:
        return recipe.versions_with_soname(library)
    usable = (candidate for candidate in candidates if candidate.levels)
    others = [candidate.version for candidate in usable if not candidate.has_library(library)]
    best = matching[0]
    min_parts = 1 if numbers[:1] == best[:1] and not recipe.is_release else 0
    ranges = (Constraint.under(best[:parts]) for parts in range(min_parts, len(best)))
    exclusive = (constraint for constraint in ranges if not any(map(constraint.admits, others)))
    return next(exclusive, Constraint.under(best))


def machine_dependencies(inventory: Inventory, majors: Collection[int] | None) -> list[NeededComponent]:
    """Return the installed toolkit components and the libraries built on them, all as optional.

    With `majors`, return only those that are there for one of these, and the compiler in any case.
    """
    recipes = inventory.catalogue.recipes
    members = {*recipes[TOOLKIT].members, *recipes[TOOLKIT].optional_members}
    compiler = toolkit_facts().compiler.component

    def is_usable(candidate: Candidate) -> bool:
        return bool(usable_outputs(candidate)) and not (
            majors and candidate.cuda and candidate.cuda[0] not in majors
        )

    return [
        NeededComponent(name, Output.dev, is_required=False)
        for name, recipe in recipes.items()
        # Skip the parts of a CUDA release that the toolkit group deliberately omits, such as compat.
        if (name in members or (recipe.cuda and not recipe.is_release))
        and recipe.has_content(Output.dev)
        and (any(map(is_usable, inventory.candidates(name))) or (majors and name == compiler))
    ]


def merge_dependencies(deps: Iterable[NeededComponent]) -> list[NeededComponent]:
    """Merge the dependencies into one per component. An optional one never narrows a required one."""
    by_component: dict[str, list[NeededComponent]] = defaultdict(list)
    for dep in deps:
        by_component[dep.component].append(dep)
    return [_intersect(_prefer_required(group)) for _, group in sorted(by_component.items())]


def implied_cuda_major(deps: Sequence[NeededComponent], subject: str) -> int | None:
    """Return the CUDA major that the dependencies imply, if any. Raise ComposerError if they disagree."""
    tied = _prefer_required([dep for dep in deps if dep.cuda])
    reasons = {dep.cuda: dep.reason for dep in reversed(tied)}
    if len(reasons) > 1:
        conflict = " and ".join(sorted(f"CUDA {major} ({reason})" for major, reason in reasons.items()))
        name_extra = f"name an extra, as {subject}[EXTRA]"
        remedy = "rebuild or reinstall it for one" if tied[0].is_required else name_extra
        raise ComposerError(f"{subject} needs both {conflict}", f"a prefix has one CUDA major: {remedy}")
    return next(iter(reasons), None)


def _prefer_required(deps: list[NeededComponent]) -> list[NeededComponent]:
    return [dep for dep in deps if dep.is_required] or deps


def _intersect(deps: Sequence[NeededComponent]) -> NeededComponent:
    version = ANY
    for dep in deps:
        version &= dep.version
    if version.is_empty:
        reasons = "; ".join(dict.fromkeys(dep.reason for dep in deps))
        message = f"no {deps[0].component} can meet all of: {reasons}"
        raise ComposerError(message, "install compatible versions")
    return replace(
        next((dep for dep in deps if dep.version == version), deps[0]),
        level=max(dep.level for dep in deps),
        version=version,
        libraries=tuple(dict.fromkeys(name for dep in deps for name in dep.libraries)),
    )
