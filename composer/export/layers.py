"""Split a root into layers, so that an upgrade leaves most of them unchanged."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from composer.roots.model import RootEntry

LARGE_COMPONENT_SIZE = 20 * 10**6
# Container engines allow about 125 layers, and users add their own to these.
_MAX_COMPONENT_LAYERS = 60


class Layer(NamedTuple):
    kind: str
    """`base`, `component`, `small-components`, `programs` or `generated`."""
    components: tuple[str, ...]
    entries: Mapping[str, RootEntry]

    @property
    def title(self) -> str:
        return self.components[0] if self.kind == "component" else self.kind


def split_layers(entries: Mapping[str, RootEntry], prefix: str, toolkit: Collection[str]) -> list[Layer]:
    """Split the entries into layers, lowest first. Each file is in one layer, with its parent directories.

    An engine unpacks every layer above a changed one again, so the `toolkit` components, which are upgraded
    together, go below the others.
    """
    sizes: dict[str, int] = defaultdict(int)
    for entry in entries.values():
        if entry.owner.kind == "component":
            sizes[entry.owner.name] += entry.size
    large = sorted(
        (name for name in sizes if sizes[name] >= LARGE_COMPONENT_SIZE), key=lambda name: (-sizes[name], name)
    )
    large = sorted(large[:_MAX_COMPONENT_LAYERS], key=lambda name: (name not in toolkit, name))
    order = [("base", ""), *(("component", name) for name in large)]
    order += [("small-components", ""), ("programs", ""), ("generated", "")]
    paths: dict[tuple[str, str], set[str]] = {key: set() for key in order}
    parents = set(map(posixpath.dirname, entries))
    for path, entry in entries.items():
        if path not in parents:
            _add_with_parents(paths[_layer_key(path, entry, prefix.strip("/"), large)], path)
    layers = []
    for (kind, _), layer_paths in paths.items():
        layer_entries = {path: entry for path, entry in entries.items() if path in layer_paths}
        components = {entry.owner.name for entry in layer_entries.values() if entry.owner.kind == "component"}
        layers += [Layer(kind, tuple(sorted(components)), layer_entries)] if layer_entries else []
    return layers


def _layer_key(path: str, entry: RootEntry, prefix: str, large: Collection[str]) -> tuple[str, str]:
    kind, name = entry.owner
    if kind == "component":
        return ("component", name) if name in large else ("small-components", "")
    if kind == "program":
        return "programs", ""
    # Generated files, such as the manifest and ld.so.cache, change whenever any component does.
    if kind == "skeleton" and (entry.kind == "data" or f"{path}/".startswith(f"{prefix}/")):
        return "generated", ""
    return "base", ""


def _add_with_parents(paths: set[str], path: str) -> None:
    while path and path not in paths:
        paths.add(path)
        path = posixpath.dirname(path)
