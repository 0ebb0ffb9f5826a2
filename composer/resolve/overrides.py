"""Replace a candidate's files with a profile's overrides, and check that they are compatible."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from composer import inputs
from composer.elf.facts import read_elf
from composer.errors import ComposerError, InvalidInput, suggest
from composer.findings import Finding
from composer.plan.model import OVERRIDE
from composer.resolve.candidate import Candidate, ComponentFile
from composer.resolve.probes import probe_version
from composer.sources.model import ListedFile, Package
from composer.sources.root import Sysroot
from composer.spec.versions import dotted


def check_overrides_readable(overrides: Mapping[str, Path]) -> None:
    for place, path in overrides.items():
        if not inputs.is_file(path) or not inputs.is_readable(path):
            raise InvalidInput(f"the override for {place}, {path}, is not a readable file", "check the path")


def apply_overrides(candidate: Candidate, overrides: Mapping[str, Path]) -> Candidate:
    """Apply overrides under every name of a replaced file, or its SONAME would still lead to the old one."""
    replacements = {
        file.real: overrides[file.place]
        for file in candidate.all_files
        if file.real and file.place in overrides
    }
    if not replacements:
        return candidate
    files = tuple(
        _override_file(file, replacements[file.real]) if file.real in replacements else file
        for file in candidate.all_files
    )
    replaced = [(file.place, file.real) for file in files if file.replaces]
    return replace(
        candidate, all_files=files, override_version=probe_version(candidate.recipe.version_probes, replaced)
    )


def validate_overrides(
    overrides: Mapping[str, Path], chosen: Mapping[str, tuple[Candidate, ComponentFile]]
) -> Iterator[Finding]:
    """Check each override and yield a note about it. `chosen` maps every place to its candidate and file."""
    for place, path in overrides.items():
        if place not in chosen:
            hint = suggest(place, chosen, otherwise="name a component's own file; `composer which` shows it")
            raise InvalidInput(f"[overrides] names {place}, which no chosen component has", hint)
        candidate, file = chosen[place]
        if fault := _override_mismatch(file) or _override_release_mismatch(candidate):
            raise ComposerError(f"{path} cannot replace {place} of {candidate}: {fault}", "use another file")
        version = f" ({dotted(candidate.override_version)})" if candidate.override_version else ""
        yield Finding("file-overridden", "note", f"{place} is {path}{version}, not {candidate.name}'s own")


def _override_file(file: ComponentFile, path: Path) -> ComponentFile:
    real = Path(inputs.realpath(path))
    package = Package(OVERRIDE, "", "tree", Sysroot(real.parent), tuple)
    return ComponentFile(
        file.place, file.level, package, ListedFile(real.name), str(real), replaces=file.real
    )


def _override_mismatch(file: ComponentFile) -> str:
    old, new = read_elf(file.replaces), read_elf(file.real)
    if new and not new.is_native:
        return f"it is for another type of machine ({new.machine})"
    if old and not new:
        with open(file.real, "rb") as stream:
            is_script = stream.read(2) == b"#!"
        if ".so" in file.place:
            return "it is not a shared library"
        return "" if is_script else "it is neither a program nor a script"
    if old and new and old.soname != new.soname:
        return f"its SONAME is {new.soname or 'unset'}, not {old.soname or 'unset'}"
    return ""


def _override_release_mismatch(candidate: Candidate) -> str:
    """Return why the override's release is unusable. ptxas accepts an older nvcc's output, not a newer's."""
    override, packaged = candidate.override_version, candidate.version
    if not (candidate.recipe.is_release and override and packaged):
        return ""
    if override[0] != packaged[0] or override[:2] < packaged[:2]:
        return f"it is {dotted(override)}, and must be {dotted(packaged[:2])} or a later {packaged[0]}.x"
    return ""
