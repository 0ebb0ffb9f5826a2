"""A directory with no package database: one tree such as /usr/local/cuda, or several side by side."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from composer import inputs
from composer.layout import is_prefix
from composer.sources import system
from composer.sources.model import Package, SourceContents
from composer.sources.root import Sysroot
from composer.sources.trees import hpc_sdk, named, plain, usr
from composer.sources.trees.walk import is_directory, subdirectories


def detect(path: Path) -> bool:
    contents = read(path)  # no file is listed until it is asked for
    return bool(contents.packages or contents.passed_over)


def read(path: Path) -> SourceContents:
    path = Path(inputs.realpath(path))
    if root := usr.system_root(path):
        return SourceContents((usr.usr_package(root),), library_directories=system.library_directories())
    root = Sysroot(path, confined=True)
    if any(is_directory(root, f"usr/{name}") for name in ("lib", "lib64", "include", "local")):
        return SourceContents(tuple(_system_trees(root)), library_directories=system.library_directories())
    if packages := hpc_sdk.hpc_sdk_packages(path):
        return SourceContents(tuple(packages))
    if named.parse_tree_name(path.name):
        return _tree_contents((), _package_with_outputs(path))
    root = Sysroot(path)
    trees = plain.plain_packages(root, path.name, [""]) if plain.is_tree(root) else _child_trees(root)
    return _tree_contents(trees, _named_children(root))


def _system_trees(root: Sysroot) -> Iterator[Package]:
    """Yield the trees in a system root with no package database, such as Gentoo or a stripped image."""
    toolkits = {
        root.resolve(f"{parent}/{name}"): f"{parent}/{name}"
        for parent in ("usr/local", "opt")
        for name in subdirectories(root, parent)
        if name.startswith("cuda")
    }
    for real, directory in toolkits.items():
        if real and not is_prefix(Path(real)):
            yield from plain.plain_packages(root, directory, [directory])
    yield usr.usr_package(root)


def _child_trees(root: Sysroot) -> Iterator[Package]:
    """Yield the trees one level down, such as Spack prefixes or Julia artifacts."""
    if inputs.glob(Path(root.path).parent, "*.dist-info"):
        return  # site-packages/nvidia: only the wheels' records can tell that their versions drifted apart
    seen = set()
    for name in subdirectories(root):
        if named.parse_tree_name(name) or named.is_nix_path(name) or name.startswith("."):
            continue
        # Julia's SDK and old cuDNN tarballs add a cuda/ level.
        for path in (Path(root.path, name), Path(root.path, name, "cuda")):
            tree = Sysroot(path)
            if tree.path not in seen and plain.is_tree(tree) and not is_prefix(path):
                seen.add(tree.path)
                yield from plain.plain_packages(tree, name, [""])


def _package_with_outputs(path: Path) -> Iterator[tuple[Package, named.TreeName]]:
    """Yield the package at `path` with its sibling Nix outputs (headers, libraries, static archives)."""
    store = Sysroot(path.parent)
    names = subdirectories(store) if named.is_nix_path(path.name) else []
    label = named.parse_tree_name(path.name)
    return named.named_tree_packages(
        store, [path.name, *(name for name in names if named.parse_tree_name(name) == label)]
    )


def _named_children(root: Sysroot) -> Iterator[tuple[Package, named.TreeName]]:
    names = subdirectories(root)
    yield from named.named_tree_packages(root, (name for name in names if not named.is_nix_path(name)))
    # Every "tree" package is walked. A Nix store has thousands: "redist" walks only those a recipe names.
    yield from named.named_tree_packages(root, filter(named.is_nix_path, names), "redist")


def _tree_contents(
    trees: Iterable[Package], labelled: Iterable[tuple[Package, named.TreeName]]
) -> SourceContents:
    packages, foreign = list(trees), []
    for package, label in labelled:
        if label.is_native:
            packages.append(package)
        else:
            foreign.append((package, f"it is for another type of machine ({label.platform})"))
    return SourceContents(tuple(packages), library_directories=("lib64", "lib"), passed_over=tuple(foreign))
