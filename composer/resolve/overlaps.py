"""Find which package's file is on disk when two packages list the same path."""

import os
from collections import defaultdict
from collections.abc import Iterable

from composer.hashing import file_digest
from composer.sources.model import ListedFile, Package


def find_overwritten(packages: Iterable[Package]) -> dict[Package, dict[str, Package]]:
    """Map each package to its overwritten paths, and each such path to the package that overwrote it.

    pip lets wheels overwrite each other, as the NCCL wheels for CUDA 12 and CUDA 13 do.
    """
    listings: dict[tuple[str, str], list[tuple[Package, ListedFile]]] = defaultdict(list)
    for package in packages:
        for file in package.files:
            if file.digest:
                listings[package.root.path, file.path].append((package, file))
    overwritten: dict[Package, dict[str, Package]] = defaultdict(dict)
    for entries in listings.values():
        if len({file.digest for _, file in entries}) < 2 or not (winner := _listing_on_disk(entries)):
            continue
        for package, file in entries:
            if file.digest != winner[1].digest:
                overwritten[package][file.path] = winner[0]
    return overwritten


def _listing_on_disk(entries: list[tuple[Package, ListedFile]]) -> tuple[Package, ListedFile] | None:
    real = entries[0][0].root.resolve(entries[0][1].path)
    if real is None:
        return None
    try:
        # The size usually decides, which avoids reading half a gigabyte.
        fitting = [entry for entry in entries if entry[1].size in (None, os.path.getsize(real))]
        if len(fitting) > 1:
            fitting = [entry for entry in fitting if _has_digest(real, entry[1].digest)]
    except (OSError, ValueError):
        return None
    return fitting[0] if fitting else None


def _has_digest(path: str, digest: str) -> bool:
    return file_digest(path, digest.partition(":")[0]) == digest
