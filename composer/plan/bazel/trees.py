"""Link trees in the layouts that Bazel's CUDA rules expect."""

import hashlib
import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from composer.elf.reader import read_elf
from composer.errors import InvalidInput
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY
from composer.plan.cuda import pad_version
from composer.plan.entries import Entries, relative_link
from composer.plan.libraries import private_library_directory
from composer.prefix.model import Entry, EntryKind
from composer.quoting import quote_sh
from composer.resolve.problem import Choice
from composer.spec.facts import BazelComponent, bazel_rules
from composer.spec.globs import glob_filter
from composer.versions import Numbers, parse_version

_TREES_DIRECTORY = "share/composer/bazel"
_CCCL_INSTALL_DIRECTORIES = ("include/cccl", "include", "cccl", "")
_CCCL_HINT = "point cccl in [bazel] at CCCL's sources, or at the directory that its headers are installed in"

Tree = dict[str, Entry]
"""Entries by path in the tree. Until the tree is added, link targets are relative to the prefix's root."""


def link_to(path: str, entry: Entry) -> Entry:
    return Entry(EntryKind.LINK, path, entry.component, entry.package)


def add_tree(
    entries: Entries, name: str, tree: Tree, digests: Mapping[str, str], directories: Iterable[str] = ()
) -> str:
    """Add a tree to the prefix, with each of `directories` even if empty. Return its path in the prefix."""
    empty = [top for top in directories if not any(path.startswith(f"{top}/") for path in tree)]
    # A plan cannot hold an empty directory.
    tree = tree | {f"{directory}/.keep": Entry(EntryKind.TEXT, "") for directory in empty}
    digest = hashlib.sha256()
    for path, entry in sorted(tree.items()):
        digest.update(os.fsencode(f"{path}\0{_fingerprint(entry, entries, digests)}\0"))
    root = f"{_TREES_DIRECTORY}/{name}-{digest.hexdigest()[:12]}"
    for path, entry in tree.items():
        place = f"{root}/{path}"
        is_link = entry.kind == EntryKind.LINK
        entries.add(place, entry._replace(value=relative_link(entry.value, place)) if is_link else entry)
    return root


def _fingerprint(entry: Entry, entries: Entries, digests: Mapping[str, str]) -> str:
    """Return text that changes whenever the content reached through the entry changes."""
    if entry.is_sourced:
        return digests.get(entry.value) or "{0.size} {0.modified}".format(entry.with_current_stat())
    if entry.kind == EntryKind.LINK:
        return _fingerprint_at(entry.value, entries, digests)
    return entry.value + (_fingerprint_at(entry.wraps, entries, digests) if entry.wraps else "")


def _fingerprint_at(path: str, entries: Entries, digests: Mapping[str, str]) -> str:
    """Return the fingerprint of a file, link or directory of the prefix."""
    if (entry := entries.by_path.get(path)) is None:
        below = sorted(other for other in entries.by_path if other.startswith(f"{path}/"))
        return "\0".join(f"{other}\0{_fingerprint_at(other, entries, digests)}" for other in below)
    if entry.kind == EntryKind.LINK:
        return _fingerprint_at(posixpath.normpath(f"{path}/../{entry.value}"), entries, digests)
    return _fingerprint(entry, entries, digests)


def component_tree(entries: Entries, choice: Choice, spec: BazelComponent) -> Tree:
    directories = bazel_rules().trees[spec.tree]
    files = {
        path: entry
        for path, entry in entries.by_path.items()
        if entry.component == choice.candidate.name
        and path.partition("/")[0] in directories
        and not is_bundled(path, entry)
        and not path.startswith(("lib/cmake/", "lib/pkgconfig/"))
    }
    tree = {
        path: _program_entry(path, entry, entries) if entry.wraps else link_to(path, entry)
        for path, entry in files.items()
        if not _is_redundant_name(path, entry)
    }
    main = main_library(files, spec)
    if main and spec.dotted:
        tree[f"lib/{spec.library}.{_full_version(files, main, choice, spec)}"] = link_to(main, files[main])
    return tree


def main_library(files: Tree, spec: BazelComponent) -> str:
    """Return the SONAME path of the library from which the rules take the component's version."""
    names = glob_filter(files, f"lib/{spec.library}.*") if spec.library else []
    return min((path for path in names if not _is_redundant_name(path, files[path])), key=len, default="")


def is_bundled(path: str, entry: Entry) -> bool:
    """Return True for a bundled library, such as libstdc++, which replaces the host's."""
    return entry.is_sourced and not entry.package and SHARED_LIBRARY.fullmatch(path) is not None


def _is_redundant_name(path: str, entry: Entry) -> bool:
    """Return True for a versioned library name other than the SONAME.

    The rules read versions from all of a library's names, and pick arbitrarily between two alike.
    """
    found = SHARED_LIBRARY.fullmatch(path)
    facts = read_elf(entry.value) if found and found["suffix"] and entry.is_sourced else None
    if not (found and facts and facts.soname):
        return False
    return facts.soname.startswith(f"{found['stem']}.") and path != f"lib/{facts.soname}"


def _full_version(files: Tree, main: str, choice: Choice, spec: BazelComponent) -> str:
    stem = f"lib/{spec.library}."
    named = [path.removeprefix(stem) for path in sorted(glob_filter(files, f"{stem}*.*.*"))]
    deduced = [version for glob, version in spec.dotted_by.items() if glob_filter(files, glob)]
    known = choice.candidate.version or parse_version(main.removeprefix(stem))
    return (*named, *deduced, pad_version(known[:3]))[0]


def _program_entry(path: str, wrapper: Entry, entries: Entries) -> Entry:
    if posixpath.dirname(wrapper.wraps) == posixpath.dirname(path):
        # nvcc names its headers from the path that it was called by, and Bazel refuses absolute ones.
        beside = f'"$(dirname "$0")"/{quote_sh(posixpath.basename(wrapper.wraps))}'
        return wrapper._replace(value=entries.wrappers[path](beside), wraps="", loader="")
    # Bazel hashes a tool to decide when to rerun it, so link the program itself unless it needs its wrapper.
    real = entries.by_path[wrapper.wraps].value
    facts = read_elf(real)
    needs_wrapper = (
        facts is None
        or wrapper.loader
        or entries.has_directory(private_library_directory(posixpath.basename(path)))
        or any(f"lib/{soname}" in entries for soname in facts.needed)
    )
    return link_to(path if needs_wrapper else wrapper.wraps, wrapper)


def nccl_archive_tree() -> Tree:
    """Return a repository with the one target that the rules take from NCCL's sources when they use stubs."""
    archive = bazel_rules().nccl_archive
    attributes = {"name": archive.target, "deps": archive.deps, "visibility": ["//visibility:public"]}
    lines = "".join(f"    {name} = {json.dumps(value)},\n" for name, value in attributes.items())
    return {
        "WORKSPACE": Entry(EntryKind.TEXT, ""),
        "BUILD": Entry(EntryKind.TEXT, f"cc_library(\n{lines})\n"),
    }


def prefix_cccl_headers(entries: Entries) -> Tree:
    """Return links to the prefix's CCCL headers, keyed by their #include name."""
    headers = {}
    for path, entry in entries.sourced():
        name = path.removeprefix("include/").removeprefix("cccl/")
        if entry.component == "cccl" and name.partition("/")[0] in bazel_rules().cccl.homes:
            headers[name] = link_to(path, entry)
    return headers


def user_cccl_headers(root: Path) -> Tree:
    if not tracked.is_dir(root):
        raise InvalidInput(f"the CCCL for Bazel, {root}, is not a directory", _CCCL_HINT)
    headers = {}
    for name, directory in _cccl_directories(root).items():
        for path in _walk_cccl(directory):
            if not (tracked.is_file(path) and tracked.is_readable(path)):
                raise InvalidInput(f"cannot read {path}, in the CCCL for Bazel", "restore or delete it")
            headers[f"{name}/{path.relative_to(directory)}"] = Entry(EntryKind.FILE, tracked.realpath(path))
    return headers


def cccl_repository_layout(headers: Tree) -> Tree:
    homes = bazel_rules().cccl.homes
    return {f"{homes[name.partition('/')[0]]}/{name}": entry for name, entry in headers.items()}


def cccl_toolkit_layout(headers: Tree, cuda: Numbers) -> Tree:
    directory = "include/cccl" if bazel_rules().cccl.nested.admits(cuda) else "include"
    return {f"{directory}/{name}": entry for name, entry in headers.items()}


def _cccl_directories(root: Path) -> dict[str, Path]:
    homes = bazel_rules().cccl.homes
    layouts = [
        {name: root / home / name for name, home in layout.items()}
        for layout in (homes, *(dict.fromkeys(homes, directory) for directory in _CCCL_INSTALL_DIRECTORIES))
    ]
    best = max(layouts, key=lambda layout: sum(map(tracked.is_dir, layout.values())))
    if missing := [str(path.relative_to(root)) for path in best.values() if not tracked.is_dir(path)]:
        raise InvalidInput(f"the CCCL for Bazel, {root}, has no {', '.join(missing)}", _CCCL_HINT)
    return best


def _walk_cccl(directory: Path) -> Iterator[Path]:
    if any(map(directory.samefile, directory.parents)):
        raise InvalidInput(f"{directory}, in the CCCL for Bazel, leads back to itself", "delete that link")
    try:
        paths = list(map(Path, tracked.list_directory(directory)))
    except OSError as error:
        message = f"cannot read {directory}, in the CCCL for Bazel: {error.strerror}"
        raise InvalidInput(message, "restore or delete it") from error
    for path in paths:
        yield from _walk_cccl(path) if tracked.is_dir(path) else [path]
