"""Map a package's files to their paths in a prefix, whatever the package's layout.

A *place* is a path in the prefix. Recipes refer only to places, so they need not know whether a header
is in nvidia/cu13/include, targets/x86_64-linux/include or usr/include/x86_64-linux-gnu.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from composer import machine
from composer.spec.globs import Rename
from composer.spec.recipe import Recipe

_TRIPLET = re.compile(r"[a-z0-9_]+-linux-gnu\w*")
_NOT_PAYLOAD = {"doc", "docs", "man", "samples", "examples", "src", "__pycache__"}
_TARGET_DIRECTORY = re.compile(r"(?:x86_64|sbsa|aarch64|ppc64le)-(?:linux|qnx)")
_ANCHOR_DIRECTORIES = {"bin": "bin", "lib": "lib", "lib64": "lib"}

SHARED_LIBRARY = re.compile(r"lib/(?P<stem>[^/]+\.so)(?P<suffix>(?:\.[0-9]+)*)")


def standard_place(path: str) -> str | None:
    """Return the place of a listed path, or None for documentation, Python's files and other machines'."""
    directory, _, name = path.rpartition("/")
    if name.endswith("-wrapped") and name.startswith("."):
        name = name[1:].removesuffix("-wrapped")  # Nix's name for a program that it put behind a wrapper
    place = _default_directory(directory, machine.host())
    if place is None or name in ("", ".", "..") or name.endswith((".pyc", "__init__.py")):
        return None
    return f"{place}/{name}" if place else name


@lru_cache(maxsize=256)  # a package lists one directory's files together
def _default_directory(path: str, host: machine.Machine) -> str | None:
    # Intel's wheels install into the environment's lib/, which is two levels above site-packages.
    path = re.sub(r"^\.\./\.\./(?!\.\./)", "lib/", f"{path}/")
    directories = [part for part in path.split("/") if part not in ("", ".", "..")]
    if "include" in directories:
        # Take the first: libcu++ has an include directory inside its include directory.
        index, anchor = directories.index("include"), "include"
    else:
        # Take the last: Debian's nvcc is in usr/lib/nvidia-cuda-toolkit/bin.
        index = max(
            (index for index, part in enumerate(directories) if part in _ANCHOR_DIRECTORIES), default=-1
        )
        anchor = _ANCHOR_DIRECTORIES[directories[index]] if index >= 0 else ""
    above, below = (directories[:index], directories[index + 1 :]) if anchor else (directories, directories)
    if "__pycache__" in directories or _NOT_PAYLOAD.intersection(above):
        return None
    if any(part.endswith(".dist-info") for part in above):
        return None
    if any(_is_cross_directory(part, host) for part in (*above, *below[:1])):
        return None
    if anchor and below and _TRIPLET.fullmatch(below[0]):
        below = below[1:]
    return "/".join(filter(None, (anchor, *below)))


def library_stem(place: str) -> str:
    """Return `libX.so` for a library with a version in its name, or else an empty string."""
    found = SHARED_LIBRARY.fullmatch(place)
    return found["stem"] if found and found["suffix"] else ""


def apply_renames(path: str, renames: Iterable[Rename]) -> str | None:
    """Apply the first matching rename to `path`. Return None if none matches or it would leave the prefix."""
    place = next(filter(None, (rename.apply(path) for rename in renames)), None)
    return None if place is None or {"", ".", ".."} & set(place.split("/")) else place


def apply_moves(place: str, recipe: Recipe) -> str:
    """Apply the recipe's [move] table to `place`."""
    return apply_renames(place, recipe.moves) or place


def _is_cross_directory(directory: str, host: machine.Machine) -> bool:
    """Return True if the directory is for cross-compiling. A header's content would not reveal that."""
    if "-" not in directory or not (_TRIPLET.fullmatch(directory) or _TARGET_DIRECTORY.fullmatch(directory)):
        return False
    return directory not in (host.triplet, *host.targets)
