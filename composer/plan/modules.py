"""A prefix's modulefiles: one in Lua for Lmod, and one in Tcl for Environment Modules."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from composer.layout import LUA_MODULEFILE, MANIFEST, MODULEFILE
from composer.plan.entries import Entries, render
from composer.prefix.model import EnvChange
from composer.resolve.problem import Resolution
from composer.versions import dotted

# The modulefiles of earlier releases all have this family, so they too give way to a new CUDA prefix.
_CUDA_FAMILY = "composer"
_MOVED = (
    "It was moved or deleted, or you may not read it. If it was moved, run share/composer/relocate in it"
    " with sh, or build it again. Then link or copy its modulefile again."
)


def add_modulefiles(
    entries: Entries, resolution: Resolution, prefix: Path, changes: Sequence[EnvChange]
) -> None:
    module = resolution.profile.module
    default_family = _CUDA_FAMILY if resolution.cuda else ""
    components = [
        f"{name} {dotted(choice.candidate.version)}".strip()
        for name, choice in sorted(resolution.choices.items())
    ]
    description = module.help or _default_description(resolution)
    values = {
        "prefix": prefix,
        "manifest": MANIFEST,
        "moved": _MOVED,
        "family": default_family if module.family is None else module.family,
        "depends": module.depends,
        "whatis": [f"Description: {description.splitlines()[0]}", f"Components: {', '.join(components)}"],
        "help": "\n".join([description, "", "Components:", *(f"  {line}" for line in components)]),
        "changes": changes,
    }
    for path in (MODULEFILE, LUA_MODULEFILE):
        entries.add_text(path, render(posixpath.basename(path), **values))


def _default_description(resolution: Resolution) -> str:
    kind = f"CUDA {dotted(resolution.cuda[:2])} " if resolution.cuda else ""
    return f"A {kind}prefix, made by composer"
