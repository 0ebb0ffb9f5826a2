"""Check the files that a package lists against what is on disk."""

import os
from collections.abc import Iterator, Mapping, Sequence

from composer import machine
from composer.elf.archives import archive_machine
from composer.elf.facts import read_elf
from composer.elf.header import DAMAGED, unreadable_reason
from composer.resolve.candidate import ComponentFile, MissingOutput, Variant
from composer.resolve.claims import FileMatch
from composer.resolve.places import SHARED_LIBRARY, library_stem
from composer.sources.model import Package
from composer.spec.level import Output
from composer.spec.recipe import Recipe

GONE = "is gone"
_UNREADABLE = "cannot be read"
_WRONG_MACHINE = "is for another type of machine"


def inspect_files(
    matches: Sequence[FileMatch], package: Package, overwritten: Mapping[str, str]
) -> list[ComponentFile]:
    files = (_inspect_file(match, package, overwritten.get(match.file.path, "")) for match in matches)
    return [file for file in files if file]


def deduplicate_places(files: Sequence[ComponentFile]) -> list[ComponentFile]:
    """Keep one file per place within each package. Duplicates between packages are left to the planner."""
    best: dict[tuple[Package, str], ComponentFile] = {}
    for file in files:
        key = file.package, file.place
        if key not in best or _is_better_copy(file, best[key]):
            best[key] = file
    return list(best.values())


def remove_dev_links(files: Sequence[ComponentFile], recipe: Recipe) -> Iterator[ComponentFile]:
    """Remove the unversioned `libX.so` names from the runtime output.

    The prefix makes its own, because a package's may be missing or point to another version. One that
    is the library itself, as in the CUDA 12 wheel of libnvvm, is renamed to its SONAME.
    """
    stems = {library_stem(file.place) for file in files if file.real}
    for file in files:
        found = SHARED_LIBRARY.fullmatch(file.place)
        if not found or found["suffix"]:
            yield file
        elif not file.real:
            is_named = file.place in recipe.outputs[Output.runtime].files
            is_library = found["stem"] not in stems and (is_named or file.fault == DAMAGED)
            yield file if is_library else file._replace(level=Output.dev)
        elif found["stem"] not in stems:
            facts = read_elf(file.real)
            soname = facts.soname if facts else ""
            if not soname.startswith(f"{found['stem']}.") or "/" in soname:
                yield file
            elif os.path.basename(file.real) == found["stem"]:
                yield file._replace(place=f"lib/{soname}")


def find_missing_outputs(variant: Variant, recipe: Recipe) -> dict[Output, MissingOutput]:
    files, missing = variant.files, {}
    for level, output in recipe.outputs.items():
        for required in output.required:
            matching = [file for file in files if file.place in required]
            if not matching and variant.header_mismatch and level > Output.runtime:
                missing[level] = MissingOutput(variant.header_mismatch)
            elif not matching:
                has_some = any(file.level == level and file.real for file in files)
                absent = f"its {level.name} files are not installed"
                missing[level] = MissingOutput(f"it has no {required.globs[0]}" if has_some else absent)
            elif not any(file.real for file in matching):
                damaged = {file.package: None for file in matching if file.package.format != "tree"}
                missing[level] = MissingOutput(describe_fault(matching[0]), tuple(damaged))
    return missing


def describe_fault(file: ComponentFile) -> str:
    path = file.package.root.host_path(file.listed.path)
    if file.package.format == "tree":
        return f"{path} {file.fault}"
    return f"{file.package.name} is installed, but its file {path} {file.fault}"


def _inspect_file(match: FileMatch, package: Package, overwriter: str) -> ComponentFile | None:
    if not package.on_disk:
        return ComponentFile(
            match.place, match.level, package, match.file, package.root.host_path(match.file.path)
        )
    real = package.root.resolve(match.file.path)
    if real and not os.path.isfile(real):
        if os.path.isdir(real):
            return None
        return ComponentFile(match.place, match.level, package, match.file, "", _UNREADABLE)
    fault = f"was overwritten by {overwriter}" if overwriter else _file_fault(match.place, real)
    return ComponentFile(match.place, match.level, package, match.file, "" if fault else real or "", fault)


def _file_fault(place: str, real: str | None) -> str:
    if real is None:
        return GONE
    if not os.access(real, os.R_OK):
        return _UNREADABLE
    if place.endswith(".a"):
        built_for = archive_machine(real)
        return "" if built_for in ("", machine.host().elf) else f"{_WRONG_MACHINE} ({built_for})"
    is_library = SHARED_LIBRARY.fullmatch(place)
    is_helper = "/bin/" in place  # such as nvvm/bin/cicc, or a tool's agent for another machine
    if not (is_library or is_helper or place.startswith("bin/")):
        return ""
    facts = read_elf(real)
    if facts is None:
        # A program may be a script, and a bare libX.so a linker script.
        problem = unreadable_reason(real)
        return problem if problem == DAMAGED or (is_library and is_library["suffix"]) else ""
    return "" if facts.is_native or is_helper else f"{_WRONG_MACHINE} ({facts.machine}, {facts.bits}-bit)"


def _is_better_copy(file: ComponentFile, other: ComponentFile) -> bool:
    """Return True if `file` is preferable. Debian and Nix have both nvcc and a fixed-path wrapper for it."""
    if not (file.real and other.real):
        return bool(file.real)
    if not file.place.startswith("bin/"):
        return False
    is_script = read_elf(other.real) is None
    return file.listed.path.endswith("-wrapped") or (is_script and bool(read_elf(file.real)))
