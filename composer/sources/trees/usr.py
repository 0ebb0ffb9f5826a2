"""A system's /usr, read without its package database."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from composer.sources.model import ListedFile, Package
from composer.sources.root import Sysroot
from composer.sources.system import library_directories
from composer.sources.trees.walk import MAX_DEPTH, is_directory, walk

_DEBIAN_COMPILER = "usr/lib/nvidia-cuda-toolkit"


def system_root(path: Path) -> Sysroot | None:
    """Return the system root if `path` is its /usr or Debian's /usr/lib/cuda, else None.

    Debian's /usr/lib/cuda only looks like a toolkit: its include/ and lib64/ are empty.
    """
    if path.name == "usr":
        return Sysroot(path.parent, confined=True)
    if path.parts[-3:] == ("usr", "lib", "cuda"):
        root = Sysroot(path.parents[2], confined=True)
        return root if is_directory(root, _DEBIAN_COMPILER) else None
    return None


def usr_package(root: Sysroot) -> Package:
    return Package("usr", "", "tree", root, partial(_usr_files, root))


def _usr_files(root: Sysroot) -> Iterator[ListedFile]:
    yield from walk(root, {"usr/bin": 2, "usr/include": MAX_DEPTH, _DEBIAN_COMPILER: 3})
    # Three levels reach nvshmem/12/. A nested lib/ or bin/ is private to some application.
    depths = {directory: 3 for directory in library_directories() if directory.startswith("usr/")}
    for file in walk(root, depths):
        if not {"lib", "lib64", "bin", "include"}.intersection(file.path.split("/")[2:-1]):
            yield file
