"""Resolution over archives: choose from their listings, unpack the chosen ones, and resolve again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from composer.resolve.candidate import Candidate
from composer.resolve.claims import find_matches
from composer.resolve.inventory import Inventory
from composer.resolve.refusal import Unsatisfiable
from composer.resolve.resolution import Choice, Resolution
from composer.sources.archives.shelf import ArchiveRoot
from composer.sources.model import Package, Source
from composer.store.access import Unpacker


def resolve_with_archives(
    inventory: Inventory,
    resolve: Callable[[Inventory], Resolution],
    unpacker: Unpacker,
    *,
    files: bool = True,
) -> Resolution:
    """Resolve and unpack the chosen archives, repeating until nothing new is unpacked.

    Without `files`, an archive is unpacked only if its metadata does not identify it.
    """
    for root in _archive_roots(
        package for source in inventory.sources for package in source.contents.packages
    ):
        root.archive_set.unpacker = unpacker
    while True:
        try:
            resolution = resolve(inventory)
        except Unsatisfiable as refusal:
            _raise_archive_error(inventory, refusal)
            if not any(conflict.rejected for conflict in refusal.diagnosis.conflicts):
                raise  # no archive has what is missing, so unpacking cannot help
            names = refusal.diagnosis.problem.closure.levels
            candidates = (candidate for name in names for candidate in inventory.candidates(name))
            if not _unpack_choices(
                Choice(candidate, max(candidate.levels))
                for candidate in candidates
                if candidate.levels and _is_unidentified(candidate)
            ):
                raise
        else:
            if not _unpack_choices(
                choice
                for choice in resolution.choices.values()
                if files or _is_unidentified(choice.candidate)
            ):
                return resolution
        inventory = Inventory([_mark_unpacked(source) for source in inventory.sources], inventory.catalogue)


def _archive_roots(packages: Iterable[Package]) -> Iterator[ArchiveRoot]:
    return (package.root for package in packages if isinstance(package.root, ArchiveRoot))


def _is_unidentified(candidate: Candidate) -> bool:
    """Return True if only the files show the version or CUDA variant, as for a part of Arch's `cuda`."""
    packaging = candidate.recipe.packages.get(candidate.repository)
    has_own_package = packaging and any(package.name in packaging.match for package in candidate.packages)
    return not (has_own_package and candidate.version and (candidate.cuda or not candidate.recipe.cuda))


def _unpack_choices(choices: Iterable[Choice]) -> bool:
    """Unpack the chosen archives. Return True if any was new, so the caller must resolve again."""
    members = [
        (member.package, member.listed.path)
        for choice in choices
        for member in choice.candidate.all_files
        if member.level <= choice.level
    ]
    needed = list(dict.fromkeys(_archive_roots(package for package, _ in members)))
    any_new = any(not package.on_disk for package, _ in members)
    for root in needed:
        root.unpack()
    # Link targets come last, so that a link prefers an archive that was chosen anyway.
    for package, path in members:
        owner = package.root.find_owner(path)[0] if isinstance(package.root, ArchiveRoot) else None
        if owner and not owner.is_unpacked:
            owner.unpack()
            any_new = True
    return any_new


def _mark_unpacked(source: Source) -> Source:
    packages = tuple(
        replace(package, on_disk=True)
        if isinstance(package.root, ArchiveRoot) and package.root.is_unpacked
        else package
        for package in source.contents.packages
    )
    return replace(source, contents=replace(source.contents, packages=packages))


def _raise_archive_error(inventory: Inventory, refusal: Unsatisfiable) -> None:
    """Raise the error of a rejected archive behind a conflict: it needs a new download, not an install."""
    unresolved = [conflict.recipe for conflict in refusal.diagnosis.conflicts]
    packages = [package for source in inventory.sources for package in source.contents.packages]
    for match in find_matches(packages, inventory.catalogue):
        root = match.package.root
        if (
            isinstance(root, ArchiveRoot)
            and root.archive.error
            and any(recipe in unresolved for recipe in match.recipes)
        ):
            raise root.archive.error from refusal
