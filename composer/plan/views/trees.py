"""Directories of links into the prefix, named by content hash because Bazel caches what it reads by path."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Mapping

from composer.plan.entries import Entries, relative_link
from composer.plan.model import Entry

TREES_DIRECTORY = "share/composer/bazel"

Tree = dict[str, Entry]
"""Entries by path in the tree. Until the tree is added, link targets are relative to the prefix's root."""


def link_to(path: str, entry: Entry) -> Entry:
    return Entry("link", path, entry.component, entry.package)


def add_tree(
    entries: Entries, name: str, tree: Tree, digests: Mapping[str, str], directories: Iterable[str] = ()
) -> str:
    """Add a tree to the prefix, with each of `directories` even if empty. Return its path in the prefix."""
    empty = [
        directory for directory in directories if not any(path.startswith(f"{directory}/") for path in tree)
    ]
    # A plan cannot hold an empty directory.
    tree = tree | {f"{directory}/.keep": Entry("text", "") for directory in empty}
    digest = hashlib.sha256()
    for path, entry in sorted(tree.items()):
        digest.update(os.fsencode(f"{path}\0{_fingerprint(entry, entries, digests)}\0"))
    root = f"{TREES_DIRECTORY}/{name}-{digest.hexdigest()[:12]}"
    for path, entry in tree.items():
        place = f"{root}/{path}"
        is_link = entry.kind == "link"
        entries.add(place, entry._replace(value=relative_link(entry.value, place)) if is_link else entry)
    return root


def _fingerprint(entry: Entry, entries: Entries, digests: Mapping[str, str]) -> str:
    """Return text that changes whenever the content reached through the entry changes."""
    if entry.is_sourced:
        return digests.get(entry.value) or "{0.size} {0.modified}".format(entry.with_current_stat())
    if entry.kind != "link":
        program = _fingerprint(Entry("link", entry.wraps), entries, digests) if entry.wraps else ""
        return entry.value + program
    if entry.value in entries:
        return _fingerprint(_with_prefix_relative_target(entry.value, entries), entries, digests)
    below = sorted(path for path in entries.by_path if path.startswith(f"{entry.value}/"))
    return "\0".join(
        f"{path}\0{_fingerprint(_with_prefix_relative_target(path, entries), entries, digests)}"
        for path in below
    )


def _with_prefix_relative_target(path: str, entries: Entries) -> Entry:
    entry = entries.by_path[path]
    if entry.kind != "link":
        return entry
    return entry._replace(value=posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.value)))
