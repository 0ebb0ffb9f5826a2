"""The forward-compatibility driver in an image, as NVIDIA's container runtime expects to find it."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from composer.host.driver import compat_branches
from composer.prefix.model import Entry, EntryKind, Plan
from composer.rootfs.model import RootPlan, RootTree, resolve_entry
from composer.spec.facts import driver_facts, image_facts


def is_compat_file(place: str) -> bool:
    return posixpath.dirname(place) == image_facts().compat.place


def with_versioned_files(plan: Plan) -> Plan:
    """Return the plan with each compat library stored under its longest name, and the others as links.

    The runtime reads the version from the name of a regular file, and a prefix uses the shortest name.
    """
    names = defaultdict(list)
    for place, entry in plan.entries.items():
        if is_compat_file(place):
            is_link = entry.kind == EntryKind.LINK
            target = posixpath.join(posixpath.dirname(place), entry.value)
            names[posixpath.normpath(target) if is_link else place].append(place)
    entries: dict[str, Entry] = dict(plan.entries)
    for file, places in names.items():
        if file in places:
            # Optional, because the runtime alone decides whether these are loaded.
            longest, stored = max(places, key=len), entries[file]._replace(optional=True)
            link = Entry(EntryKind.LINK, posixpath.basename(longest), stored.component, stored.package)
            entries |= dict.fromkeys(places, link) | {longest: stored}
    return replace(plan, entries=entries)


def add_runtime_link(tree: RootTree, prefix: str) -> None:
    """Link the runtime's directory to the prefix's, if that exists."""
    facts = image_facts().compat
    if target := tree.resolve(f"{prefix}/{facts.place}"):
        tree.add_link(tree.locate(facts.directory), target)


def template_values(root: RootPlan) -> Mapping[str, object]:
    """Return whether the image has the driver, and the branches of older drivers that it runs on."""
    path = resolve_entry(root.entries, f"{image_facts().compat.directory}/{driver_facts().library}")
    return {"compat": bool(path), "branches": compat_branches(root.entries[path].source) if path else ()}
