"""A component's files in the layout of NVIDIA's redistributable archives, which the rules read."""

import fnmatch
import posixpath
from pathlib import Path

from composer.elf.facts import read_elf
from composer.plan.entries import Entries
from composer.plan.interpreters import substitute_interpreter
from composer.plan.loading import private_library_directory
from composer.plan.model import Entry
from composer.plan.views.expectations import ComponentSpec, bazel_rules
from composer.plan.views.trees import Tree, link_to
from composer.quoting import quote_sh
from composer.resolve.places import SHARED_LIBRARY
from composer.resolve.resolution import Choice
from composer.spec.versions import dotted


def component_tree(entries: Entries, choice: Choice, spec: ComponentSpec, prefix: Path) -> Tree:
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
        path: _program_entry(path, entry, entries, prefix) if entry.wraps else link_to(path, entry)
        for path, entry in files.items()
        if not _is_redundant_name(path, entry)
    }
    main = main_library(files, spec)
    if main and spec.dotted:
        tree[f"lib/{spec.library}.{_full_version(files, main, choice, spec)}"] = link_to(main, files[main])
    return tree


def main_library(files: Tree, spec: ComponentSpec) -> str:
    """Return the SONAME path of the library from which the rules take the component's version."""
    names = fnmatch.filter(files, f"lib/{spec.library}.*") if spec.library else []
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


def _full_version(files: Tree, main: str, choice: Choice, spec: ComponentSpec) -> str:
    stem = f"lib/{spec.library}."
    named = [path.removeprefix(stem) for path in sorted(fnmatch.filter(files, f"{stem}*.*.*"))]
    deduced = [version for glob, version in spec.dotted_by.items() if fnmatch.filter(files, glob)]
    known = dotted(choice.candidate.version) or main.removeprefix(stem)
    return (*named, *deduced, ".".join(f"{known}.0.0".split(".")[:3]))[0]


def _program_entry(path: str, wrapper: Entry, entries: Entries, prefix: Path) -> Entry:
    if posixpath.dirname(wrapper.wraps) == posixpath.dirname(path):
        # nvcc names its headers from the path that it was called by, and Bazel refuses absolute ones.
        beside = f'"$(dirname "$0")"/{quote_sh(posixpath.basename(wrapper.wraps))}'
        return wrapper._replace(
            value=wrapper.value.replace(quote_sh(prefix / wrapper.wraps), beside), wraps=""
        )
    # Bazel hashes a tool to decide when to rerun it, so link the program itself unless it needs its wrapper.
    real = entries.by_path[wrapper.wraps].value
    facts = read_elf(real)
    needs_wrapper = (
        facts is None
        or substitute_interpreter(real)
        or entries.has_directory(private_library_directory(posixpath.basename(path)))
        or any(f"lib/{soname}" in entries for soname in facts.needed)
    )
    return link_to(path if needs_wrapper else wrapper.wraps, wrapper)
