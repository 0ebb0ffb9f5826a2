"""The user's own programs, which go in the root's /usr/local/bin."""

import os
from collections.abc import Iterator
from pathlib import Path

from composer.elf.facts import read_elf
from composer.elf.loader import Loader
from composer.elf.process import Need
from composer.errors import InvalidInput
from composer.roots.drivers import is_driver_file, is_driver_library
from composer.roots.model import Owner
from composer.roots.tree import RootTree, copied_entry
from composer.spec.catalogue import Catalogue
from composer.spec.profile import Profile


def validate_programs(profile: Profile) -> list[Path]:
    """Validate and return the profile's `[chroot] programs`."""
    by_name: dict[str, Path] = {}
    for path in profile.chroot.programs:
        elf = read_elf(str(path))
        problem, hint = "", "build it first; the path is relative to the profile"
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
        elif not (elf.is_native if elf else _is_script(path)):
            problem, hint = "cannot run on this machine", "name an executable, or a script with #!"
        elif is_driver_file(f"bin/{path.name}"):
            problem, hint = "belongs to the driver", "leave it out: the host's driver supplies it"
        elif by_name.setdefault(path.name, path) != path:
            problem, hint = f"has the same name as {by_name[path.name]}", "rename one"
        if problem:
            raise InvalidInput(f"{profile.label} names the program {path}, which {problem}", hint)
    return list(by_name.values())


def add_programs(tree: RootTree, programs: list[Path], catalogue: Catalogue, prefix: str) -> None:
    """Add the programs, and the private libraries that they find through RPATH or RUNPATH."""
    for path in programs:
        owner = Owner("program", path.name)
        tree.add(f"usr/local/bin/{path.name}", copied_entry(os.path.realpath(path), owner, executable=True))
        for need in program_needs(path, catalogue):
            is_private = need.rule in ("RPATH", "RUNPATH") and not _is_external(need.name, catalogue)
            if need.found and is_private and tree.resolve(f"{prefix}/lib/{need.name}") is None:
                tree.add_if_absent(f"usr/local/lib/{need.name}", copied_entry(need.found.real, owner))


def program_needs(program: Path, catalogue: Catalogue) -> Iterator[Need]:
    """Yield the needs of a program and of the private libraries on its RPATH, as in a build tree."""
    if not read_elf(str(program)):
        return
    for need in Loader().load(str(program)).needs:
        causes = (loaded.cause for loaded in need.user.chain if loaded.cause)
        if all(
            cause.rule in ("RPATH", "RUNPATH") and not _is_external(cause.name, catalogue) for cause in causes
        ):
            yield need


def _is_external(name: str, catalogue: Catalogue) -> bool:
    """Return True if a library must come from the profile, base system or host, not from an RPATH."""
    return bool(catalogue.provider(name)) or name in catalogue.glibc or is_driver_library(name)


def _is_script(path: Path) -> bool:
    with open(path, "rb") as stream:
        return stream.read(2) == b"#!"
