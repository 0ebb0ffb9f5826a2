"""The files of a toolkit that no recipe names, and the component that each goes with.

A component's own package says whose a new file is. A tree does not, nor does a package that holds many
components, so there the file's name and directory decide.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from composer import machine
from composer.fs import tracked
from composer.inventory.matching import PackageMatch, apply_moves, declared_output, default_output
from composer.sources.model import ListedFile, Package
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Output
from composer.spec.globs import Globs
from composer.spec.recipe import Recipe
from composer.spec.toml import is_shipped

_TOP_LEVEL = re.compile(r"(bin|include|lib)/[^/]+")
# The share of a tree's top-level files that CUDA's recipes must name, for it to count as a toolkit.
_SHARE_IF_MARKED, _SHARE_IF_UNMARKED = 0.5, 0.9
# A file is named after a component if this many letters agree, as for tileirdisasm and tileiras.
_NAME_LENGTH = 6

PlacedFiles = Sequence[tuple[str, ListedFile]]


class UnnamedFile(NamedTuple):
    place: str
    listed: ListedFile
    owner: Recipe | None
    level: Output | None
    """The owner's output that takes it, or None if it is left out."""
    reason: str = ""
    """Why it is left out on purpose."""


def is_cuda_bundle(match: PackageMatch) -> bool:
    """Return True for a tree, or a package that CUDA components share and none owns."""
    return match.owner is None and any(recipe.cuda for recipe in match.recipes)


def find_unnamed(match: PackageMatch) -> list[UnnamedFile]:
    """Return the files of a bundle that are, or may be, the toolkit's and that no recipe takes by name."""
    package, files = match.package, match.placed_files
    if match.repository:
        return list(_assign(match, files, _find_claims(match, files)))
    if package.directories and not _has_any(package, toolkit_facts().unnamed.general_markers):
        claims = _find_claims(match, files)
        if _named_share(files, claims) >= (_SHARE_IF_MARKED if _is_marked(package) else _SHARE_IF_UNMARKED):
            return [*_assign(match, files, claims), *_assign_other_files(match, claims)]
    return list(_assign_in_general_tree(match))


def _assign_in_general_tree(match: PackageMatch) -> Iterator[UnnamedFile]:
    """Assign what lies in targets/, which only CUDA uses. Report the files that merely look like CUDA's."""
    targets = tuple(f"targets/{name}/" for name in machine.host().targets)
    own = [(place, file) for place, file in match.placed_files if file.path.startswith(targets)]
    yield from _assign(match, own, _find_claims(match, own))
    reported, places = toolkit_facts().unnamed.reported, {place for place, _ in own}
    similar = [(place, file) for place, file in match.placed_files if place in reported]
    similar = [(place, file) for place, file in similar if place not in places]
    yield from (file._replace(level=None) for file in _assign(match, similar, _find_claims(match, similar)))


def _assign_other_files(match: PackageMatch, claims: Mapping[str, Recipe]) -> Iterator[UnnamedFile]:
    """Assign the files outside a toolkit's usual directories, where only a user's recipe looks."""
    named = _find_claims(match, match.other_files)
    for place, file in match.other_files:
        if (recipe := named.get(file.path)) and is_shipped(recipe.path):
            moved, reason = apply_moves(place, recipe), _reason_to_ignore(match, place, file)
            level = declared_output(moved, recipe) if recipe.cuda and not reason else None
            yield UnnamedFile(moved, file, recipe, level, reason)
    yield from _assign(match, match.other_files, {**claims, **named})


def _has_any(package: Package, patterns: Sequence[str]) -> bool:
    directories = filter(None, map(package.root.resolve, package.directories))
    return any(tracked.glob(directory, pattern) for directory in directories for pattern in patterns)


def _is_marked(package: Package) -> bool:
    """Return True if the tree's name or layout is a toolkit's."""
    facts, top = toolkit_facts().unnamed, package.directories[0]
    headers = package.root.resolve(posixpath.join(top, "include")) or ""
    is_linked = headers.endswith(tuple(f"/targets/{name}/include" for name in machine.host().targets))
    name = posixpath.basename(package.root.host_path(top))
    return is_linked or name in facts.toolkit_names or _has_any(package, facts.toolkit_markers)


def _named_share(files: PlacedFiles, claims: Mapping[str, Recipe]) -> float:
    """Count only the top level, or CCCL's thousand headers would outweigh any other software."""
    recipes = [claims.get(file.path) for place, file in files if _TOP_LEVEL.fullmatch(place)]
    return sum(bool(recipe and recipe.cuda) for recipe in recipes) / len(recipes) if recipes else 0


def _find_claims(match: PackageMatch, files: PlacedFiles) -> dict[str, Recipe]:
    """Map each listed path that a recipe names to one such recipe."""
    recipes = sorted(match.catalogue.merged, key=lambda recipe: recipe not in match.recipes)
    claims, last = {}, list[Recipe]()
    for place, file in files:
        # A file usually has the recipe of the file before it.
        if found := next((recipe for recipe in last + recipes if match.names(recipe, place, file)), None):
            claims[file.path] = found
            last = [found] if found in match.recipes else []
    return claims


def _assign(match: PackageMatch, files: PlacedFiles, claims: Mapping[str, Recipe]) -> Iterator[UnnamedFile]:
    by_directory: dict[str, set[Recipe]] = defaultdict(set)
    for directory, recipe in {(posixpath.dirname(path), recipe) for path, recipe in claims.items()}:
        while recipe not in by_directory[directory]:
            by_directory[directory].add(recipe)
            directory = posixpath.dirname(directory)
    for place, file in files:
        if (claim := claims.get(file.path)) in match.recipes:
            continue
        reason = _reason_to_ignore(match, place, file)
        # A component that does not list this package among its own or shared ones gets nothing from it.
        owner = None if claim or reason else _find_owner(match, place, file, by_directory)
        moved = apply_moves(place, owner) if owner else place
        yield UnnamedFile(moved, file, owner, default_output(moved) if owner else None, reason)


def _find_owner(
    match: PackageMatch, place: str, file: ListedFile, by_directory: Mapping[str, set[Recipe]]
) -> Recipe | None:
    """Return the component that a file is named after, else the only one around it, else the toolkit's."""
    recipes = {recipe.name: recipe for recipe in match.recipes if recipe.cuda}
    words = [part.lower().removeprefix("lib") for part in place.split("/")[1:]]
    names = [name for name in recipes if any(word.startswith(name[:_NAME_LENGTH]) for word in words)]
    names.sort(key=lambda name: -len(name) if any(word.startswith(name) for word in words) else 0)
    # Look no further up than the directory that holds the file's include/, lib/ or bin/.
    around = (by_directory.get(file.path.rsplit("/", up)[0]) for up in range(1, place.count("/") + 2))
    neighbours: set[Recipe] = next(filter(None, around), set())
    names += [recipe.name for recipe in neighbours] if len(neighbours) == 1 else []
    facts = toolkit_facts()
    names += [facts.compiler.component, facts.runtime] if place.startswith("bin/") else [facts.runtime]
    candidates = (recipes[name] for name in names if name in recipes)
    return next((recipe for recipe in candidates if match.file_matches(recipe)), None)


def _reason_to_ignore(match: PackageMatch, place: str, file: ListedFile) -> str:
    for recipe in match.recipes:
        # Every recipe shares a tree, and some that have no file in it ignore all of bin/.
        reason = match.reason_to_ignore(apply_moves(place, recipe), recipe)
        if reason and (match.repository or (recipe.cuda and match.file_matches(recipe))):
            return reason
    ignored = toolkit_facts().unnamed.ignore.items()
    return next((reason for glob, reason in ignored if file.path in Globs((glob,))), "")
