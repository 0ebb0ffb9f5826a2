"""Directories with no package database: toolkits, the HPC SDK, redist trees, Nix outputs and /usr.

A directory's name serves as its metadata. For components such as cuda_crt it is the only source of a version.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.layout import is_prefix
from composer.machine import library_directories
from composer.sources.model import ListedFile, Package, SourceContents, wrong_architecture
from composer.spec.facts import toolkit_facts
from composer.spec.fields import PackageFormat
from composer.versions import parse_version

_SDK_RELEASE = re.compile(r"[0-9]+\.[0-9]+")
_VERSION = r"(?P<version>[0-9]+(?:\.[0-9]+)+)"
_CUDA = r"cuda(?P<cuda>[0-9]+(?:\.[0-9]+)?)"
_OUTPUTS = "out|bin|lib|include|dev|static|stubs"
_REDIST = re.compile(rf"(?P<name>\w+)-linux-(?P<platform>\w+)-{_VERSION}(?:_{_CUDA})?-archive")
_NIX = re.compile(rf"[0-9a-z]{{32}}-(?:{_CUDA}-)?(?P<name>\w+)-{_VERSION}(?:-1)?(?:-(?P<output>{_OUTPUTS}))?")
# The runfile puts the profilers inside the toolkit. They have their own copies of CUPTI and NVTX.
_NSIGHT = re.compile(rf"(?P<name>nsight-[a-z]+)-{_VERSION}")
MAX_DEPTH = 32


class TreeName(NamedTuple):
    """The metadata in a directory's name. It is equal for all Nix outputs of one build."""

    name: str
    version: str
    platform: str

    @property
    def is_native(self) -> bool:
        return self.platform in ("", "all") or f"{self.platform}-linux" in machine.host().targets


NamedTrees = Iterator[tuple[Package, TreeName]]


def detect(path: Path) -> bool:
    contents = read(path)  # no file is listed until it is asked for
    return bool(contents.packages or contents.passed_over)


def read(path: Path) -> SourceContents:
    path = Path(tracked.realpath(path))
    if root := _system_root(path):
        return SourceContents((_usr_package(root),), library_directories=library_directories())
    root = Sysroot(path, confined=True)
    if any(_is_directory(root, f"usr/{name}") for name in ("lib", "lib64", "include", "local")):
        return SourceContents(tuple(_system_trees(root)), library_directories=library_directories())
    if packages := _hpc_sdk_packages(path):
        return SourceContents(packages)
    if _parse_tree_name(path.name):
        return _tree_contents((), _package_with_outputs(path))
    root = Sysroot(path)
    trees = _plain_packages(root, path.name, [""]) if is_tree(root) else _child_trees(root)
    return _tree_contents(trees, _named_children(root))


def _system_root(path: Path) -> Sysroot | None:
    """Return the system root if `path` is its /usr or Debian's /usr/lib/cuda, else None.

    Debian's /usr/lib/cuda only looks like a toolkit: its include/ and lib64/ are empty.
    """
    if path.name == "usr":
        return Sysroot(path.parent, confined=True)
    if path.parts[-3:] == ("usr", "lib", "cuda"):
        root = Sysroot(path.parents[2], confined=True)
        return root if _is_directory(root, toolkit_facts().tree.usr_compiler) else None
    return None


def _usr_package(root: Sysroot) -> Package:
    return Package("usr", "", PackageFormat.TREE, root, partial(_usr_files, root))


def _usr_files(root: Sysroot) -> Iterator[ListedFile]:
    yield from walk(root, {"usr/bin": 2, "usr/include": MAX_DEPTH, toolkit_facts().tree.usr_compiler: 3})
    # Three levels reach nvshmem/12/. A nested lib/ or bin/ is private to some application.
    depths = {directory: 3 for directory in library_directories() if directory.startswith("usr/")}
    for file in walk(root, depths):
        if not {"lib", "lib64", "bin", "include"}.intersection(file.path.split("/")[2:-1]):
            yield file


def _system_trees(root: Sysroot) -> Iterator[Package]:
    """Yield the trees in a system root with no package database, such as Gentoo or a stripped image."""
    toolkits = {
        root.resolve(f"{parent}/{name}"): f"{parent}/{name}"
        for parent, stem in (posixpath.split(path.strip("/")) for path in toolkit_facts().roots)
        for name in _subdirectories(root, parent)
        if name.startswith(stem)
    }
    for real, directory in toolkits.items():
        if real and not is_prefix(Path(real)):
            yield from _plain_packages(root, directory, [directory])
    yield _usr_package(root)


def _child_trees(root: Sysroot) -> Iterator[Package]:
    """Yield the trees one level down, such as Spack prefixes or Julia artifacts."""
    if tracked.has_match(Path(root.path).parent, "*.dist-info"):
        return  # site-packages/nvidia: only the wheels' records can tell that their versions drifted apart
    seen = set()
    for name in _subdirectories(root):
        if _parse_tree_name(name) or _is_nix_path(name) or name.startswith("."):
            continue
        # Julia's SDK and old cuDNN tarballs add a cuda/ level.
        for path in (Path(root.path, name), Path(root.path, name, "cuda")):
            tree = Sysroot(path)
            if tree.path not in seen and is_tree(tree) and not is_prefix(path):
                seen.add(tree.path)
                yield from _plain_packages(tree, name, [""])


def _parse_tree_name(directory: str) -> TreeName | None:
    match = _REDIST.fullmatch(directory) or _NIX.fullmatch(directory) or _NSIGHT.fullmatch(directory)
    if not match:
        return None
    fields = match.groupdict()
    variant = f"_cuda{fields['cuda']}" if fields.get("cuda") else ""
    return TreeName(fields["name"].replace("-", "_"), fields["version"] + variant, fields.get("platform", ""))


def _is_nix_path(directory: str) -> bool:
    return re.match(r"[0-9a-z]{32}-", directory) is not None


def _package_with_outputs(path: Path) -> NamedTrees:
    """Yield the package at `path` with its sibling Nix outputs (headers, libraries, static archives)."""
    store = Sysroot(path.parent)
    names = _subdirectories(store) if _is_nix_path(path.name) else []
    parsed = _parse_tree_name(path.name)
    outputs = (name for name in names if _parse_tree_name(name) == parsed)
    return _named_packages(store, [path.name, *outputs], PackageFormat.TREE)


def _named_children(root: Sysroot) -> NamedTrees:
    names = _subdirectories(root)
    yield from _named_packages(root, (name for name in names if not _is_nix_path(name)), PackageFormat.TREE)
    # Every "tree" package is walked. A Nix store has thousands: "redist" walks only those a recipe names.
    yield from _named_packages(root, filter(_is_nix_path, names), PackageFormat.REDIST)


def _named_packages(root: Sysroot, directories: Iterable[str], kind: PackageFormat) -> NamedTrees:
    """Yield one package per parsed name. If a Nix store holds an output twice, the first is used."""
    builds: dict[TreeName, dict[str, str]] = defaultdict(dict)
    for directory in directories:
        if parsed := _parse_tree_name(directory):
            in_store = _NIX.fullmatch(directory)
            builds[parsed].setdefault((in_store and in_store["output"]) or "out", directory)
    for parsed, outputs in builds.items():
        files = partial(walk, root, dict.fromkeys(outputs.values(), MAX_DEPTH))
        yield Package(parsed.name, parsed.version, kind, root, files), parsed


def _tree_contents(trees: Iterable[Package], named: NamedTrees) -> SourceContents:
    packages, foreign = list(trees), []
    for package, parsed in named:
        if parsed.is_native:
            packages.append(package)
        else:
            foreign.append((package, wrong_architecture(parsed.platform)))
    return SourceContents(tuple(packages), library_directories=("lib64", "lib"), passed_over=tuple(foreign))


def _hpc_sdk_packages(path: Path) -> tuple[Package, ...]:
    """Return a package for each CUDA release at `path`, which may be any level from hpc_sdk/ to cuda/X.Y/."""
    is_release = path.parent.name == "cuda" and _SDK_RELEASE.fullmatch(path.name)
    if is_release and _is_sdk(sdk := Sysroot(path.parent.parent)):
        return tuple(_sdk_release_packages(sdk, path.name))
    return tuple(package for root in _find_sdk_roots(path) for package in _sdk_packages(root))


def _find_sdk_roots(path: Path) -> list[Sysroot]:
    for root in (Sysroot(path), Sysroot(path.parent)) if path.name == "cuda" else (Sysroot(path),):
        if _is_sdk(root):
            return [root]
    platform = f"Linux_{machine.host().name}"
    above = Sysroot(path if path.name == platform else path / platform)
    # The year, as in 2026/, is an alias of a release.
    names = sorted(filter(_SDK_RELEASE.fullmatch, _subdirectories(above)), key=parse_version, reverse=True)
    return [root for name in names if _is_sdk(root := Sysroot(Path(above.path, name)))]


def _is_sdk(root: Sysroot) -> bool:
    has_libraries = (_is_directory(root, name) for name in ("math_libs", "comm_libs"))
    return _is_directory(root, "cuda") and any(has_libraries)


def _sdk_packages(root: Sysroot) -> Iterator[Package]:
    releases = list(filter(_SDK_RELEASE.fullmatch, _subdirectories(root, "cuda")))
    for release in releases:
        yield from _sdk_release_packages(root, release)
    # The installer links the unversioned path according to the driver, so it belongs to no CUDA release.
    for name in toolkit_facts().tree.sdk_libraries:
        paired = {root.resolve(f"comm_libs/{release}/{name}/lib") for release in releases}
        if root.resolve(f"comm_libs/{name}/lib") not in paired | {None}:
            yield from _plain_packages(root, f"comm_libs/{name}", [f"comm_libs/{name}"])


def _sdk_release_packages(root: Sysroot, release: str) -> Iterator[Package]:
    directories = [f"cuda/{release}", f"math_libs/{release}"]
    directories += [f"comm_libs/{release}/{name}" for name in toolkit_facts().tree.sdk_libraries]
    return _plain_packages(root, f"cuda/{release}", directories)


def is_tree(root: Sysroot, relative: str = "") -> bool:
    return any(_is_directory(root, posixpath.join(relative, name)) for name in toolkit_facts().tree.markers)


def _plain_packages(root: Sysroot, name: str, directories: Sequence[str]) -> Iterator[Package]:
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
    present = [path for path in paths if _is_directory(root, path)]
    return sorted(present, key=lambda path: root.resolve(f"{path}/lib") not in linked)


def _tree_package(root: Sysroot, name: str, directories: Sequence[str]) -> Package:
    depths = {
        posixpath.join(directory, path): depth
        for directory in directories
        for path, depth in toolkit_facts().tree.depths.items()
    }
    return Package(
        name, "", PackageFormat.TREE, root, partial(walk, root, depths), directories=(*directories,)
    )


def other_files(package: Package) -> Iterator[ListedFile]:
    """Yield the files of a plain tree that lie outside its usual directories, or deeper in them."""
    root, listed = package.root, {file.path for file in package.files}
    pending = [(directory, root.resolve(directory)) for directory in dict.fromkeys(package.directories)]
    # The headers are all listed, and each target is either one of the directories or another package.
    skipped = {posixpath.join(top, name) for top in package.directories for name in ("include", "targets")}
    seen = {root.resolve(path) for path in skipped}
    for directory, real in pending:
        if real in seen:
            continue
        seen.add(real)
        for item in _list_dir(real):
            path = posixpath.join(directory, item.name)
            if item.name.startswith(".") or path in listed:
                continue
            if not (target := root.resolve(path) if item.is_symlink() else item.path):
                continue
            if not os.path.isdir(target):
                yield ListedFile(path)
            elif not (item.is_symlink() or _is_other_source(Path(target))):
                pending.append((path, target))


def _is_other_source(path: Path) -> bool:
    if _parse_tree_name(path.name) or path.name == "site-packages":
        return True
    names = {item.name for item in _list_dir(str(path))}
    return bool(names & {"conda-meta", "pyvenv.cfg"}) or ("share" in names and is_prefix(path))


def _subdirectories(root: Sysroot, relative: str = "") -> list[str]:
    names = (item.name for item in _list_dir(root.resolve(relative)) if item.is_symlink() or item.is_dir())
    return [name for name in names if _is_directory(root, f"{relative}/{name}")]


def _is_directory(root: Sysroot, relative: str) -> bool:
    return os.path.isdir(root.resolve(relative) or "")


def walk(root: Sysroot, depths: Mapping[str, int]) -> Iterator[ListedFile]:
    """Yield the files under each path, down to its depth. A directory named twice is walked once."""
    starts: set[str] = set()
    followed: set[str] = set()
    for relative, depth in depths.items():
        real = root.resolve(relative)
        if real is not None and real not in starts:
            starts.add(real)
            yield from _descend(root, relative, real, depth, followed)


def _descend(root: Sysroot, relative: str, real: str, depth: int, followed: set[str]) -> Iterator[ListedFile]:
    if not tracked.is_dir(real):
        yield ListedFile(relative)
        return
    for item in _list_dir(real) if depth else ():
        path, entry = f"{relative}/{item.name}", f"{real}/{item.name}"
        target = root.resolve(path) if item.is_symlink() else entry
        if target is None:
            continue
        if target != entry and os.path.isdir(target):
            # A link to an ancestor is a loop. Other links are followed only once, which ends longer loops.
            if entry in followed or f"{real}/".startswith(f"{target.rstrip('/')}/"):
                continue
            followed.add(entry)
        yield from _descend(root, path, target, depth - 1, followed)


def _list_dir(real: str | None) -> list[os.DirEntry[str]]:
    try:
        return tracked.list_directory(real) if real else []
    except OSError:
        return []  # one unreadable directory, such as lost+found, must not fail the whole tree
