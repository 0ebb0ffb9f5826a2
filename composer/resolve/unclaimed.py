"""Find the files of matched packages that no output includes, so that none is dropped silently."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from composer.resolve.claims import PackageMatch
from composer.resolve.inventory import Inventory
from composer.resolve.places import apply_moves
from composer.sources.model import Package, Source

# Headers, programs and libraries, in any directory. Licences and data files are not worth reporting.
_REPORTABLE_FILE = re.compile(r"(include|bin)/.*|.*\.(h|hpp|cuh|a|bc|so(\.[0-9]+)*)")


class UnclaimedFile(NamedTuple):
    source: Source
    package: Package
    path: str
    """The path as the package lists it."""
    reason: str
    """The reason that a recipe's [ignore] table gives, or empty if there is none."""


def find_unclaimed(inventory: Inventory, components: Collection[str] | None = None) -> list[UnclaimedFile]:
    """Return each header, library or program of a matched package that no recipe's output includes.

    `components` limits the search to the packages that they own. Plain trees are skipped, because no
    file list says which of their files belong to CUDA.
    """
    return [
        UnclaimedFile(source, match.package, path, reason)
        for source, matches in inventory.all_matches.items()
        for match in matches
        if match.repository and (components is None or (match.owner and match.owner.name in components))
        if inventory.is_readable(match, source)
        for path, reason in _unclaimed_paths(match)
    ]


def _unclaimed_paths(match: PackageMatch) -> Iterator[tuple[str, str]]:
    claimed = {file_match.file.path for recipe in match.recipes for file_match in match.file_matches(recipe)}
    for place, file in match.placed_files:
        if (
            file.path in claimed
            or not _REPORTABLE_FILE.fullmatch(place)
            or _is_package_directory(match.package, file.path)
        ):
            continue
        reasons = (match.reason_to_ignore(apply_moves(place, recipe), recipe) for recipe in match.recipes)
        yield file.path, next(filter(None, reasons), "")


def _is_package_directory(package: Package, path: str) -> bool:
    return package.on_disk and os.path.isdir(package.root.resolve(path) or "")
