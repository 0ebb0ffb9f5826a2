"""A tree with no metadata: a runfile install, /opt/cuda, a Spack prefix or a Julia artifact."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

from composer import machine
from composer.sources.model import Package
from composer.sources.root import Sysroot
from composer.sources.trees.walk import MAX_DEPTH, is_directory, walk

_TREE_MARKERS = ("bin", "include", "lib", "lib64", "targets", "nvvm")
# A toolkit also holds gigabytes of samples and documents, so only these are walked, this many levels down.
_WALK_DEPTHS = {
    "bin": 2,
    "include": MAX_DEPTH,
    "lib64": 4,
    "lib": 4,
    "nvvm": 2,
    "extras/CUPTI/include": 3,
    "extras/CUPTI/lib64": 1,
    "extras/Debugger/include": 1,
    "compute-sanitizer": 2,
    "compat": 1,
    "gds/tools": 1,
    "share/libdevice": 1,
    "version.json": 0,
    "version.txt": 0,
}


def is_tree(root: Sysroot, relative: str = "") -> bool:
    return any(is_directory(root, posixpath.join(relative, name)) for name in _TREE_MARKERS)


def plain_packages(root: Sysroot, name: str, directories: Sequence[str]) -> Iterator[Package]:
    """Yield the directories as one package, then each further target for this host as its own.

    On Arm, the builds for servers and for Jetson have the same names and must not be mixed.
    """
    main: list[str] = []
    extra: list[str] = []
    for directory in directories:
        first, *others = _host_targets(root, directory) or [directory]
        main += [directory, first]
        extra += others
    yield _tree_package(root, name, main)
    yield from (_tree_package(root, f"{name} {posixpath.basename(target)}", [target]) for target in extra)


def _host_targets(root: Sysroot, directory: str) -> list[str]:
    """Return the target directories for this host, starting with the one that lib64 or lib links to."""
    host = machine.host()
    paths = [posixpath.join(directory, "targets", name) for name in (*host.targets, host.triplet)]
    linked = {root.resolve(posixpath.join(directory, name)) for name in ("lib64", "lib")} - {None}
    present = [path for path in paths if is_directory(root, path)]
    return sorted(present, key=lambda path: root.resolve(f"{path}/lib") not in linked)


def _tree_package(root: Sysroot, name: str, directories: Sequence[str]) -> Package:
    depths = {
        posixpath.join(directory, path): depth
        for directory in directories
        for path, depth in _WALK_DEPTHS.items()
    }
    return Package(name, "", "tree", root, partial(walk, root, depths))
