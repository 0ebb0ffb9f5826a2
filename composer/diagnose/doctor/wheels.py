"""Detect libraries on LD_LIBRARY_PATH that override a venv's own: that path beats a wheel's RUNPATH."""

import os
from collections.abc import Iterator, Mapping, Sequence

from composer.diagnose.doctor.origins import Library, prefix_libraries, wheel_libraries
from composer.elf.facts import read_elf
from composer.elf.symbols import read_symbols
from composer.findings import Finding, Severity, abbreviate_list
from composer.plan.model import Plan
from composer.spec.versions import dotted

PREFIX_OVERRIDE_HINT = "set library-path = false in the profile, or list the venv first among its sources"


def prefix_override_findings(plan: Plan, environ: Mapping[str, str]) -> tuple[Finding, ...]:
    """Report the active venv's wheels whose libraries the prefix would override once activated.

    ELF files are read only where names clash.
    """
    listed = [
        entry
        for change in plan.environment
        if change.name == "LD_LIBRARY_PATH"
        for entry in (*change.prepend, *change.append, *(change.value or "").split(":"))
    ]
    wheels = wheel_libraries(environ) if str(plan.prefix / "lib") in listed else []
    on_library_path = {library.name: library for library in prefix_libraries(plan)} if wheels else {}
    # The prefix itself is fine, so the build does not fail.
    return tuple(wheel_override_findings(wheels, on_library_path, str(plan.prefix), worst="warning"))


def wheel_override_findings(
    wheels: Sequence[Library], on_library_path: Mapping[str, Library], prefix: str, worst: Severity = "error"
) -> Iterator[Finding]:
    """Yield one finding per overridden wheel. `on_library_path` maps names to what LD_LIBRARY_PATH finds."""
    clashes: dict[str, list[tuple[Library, Library]]] = {}
    for original in wheels:
        override = on_library_path.get(original.name)
        # Triton bundles a CUPTI beside that of NVIDIA's wheel. No search path can agree with both.
        copies = (library for library in wheels if library.name == original.name)
        if override and not any(map(override.is_same_build, copies)) and _can_be_overridden(original, wheels):
            clashes.setdefault(original.package, []).append((original, override))
    # An overridden library is never loaded, so what it needs does not matter.
    replaced = {original for pairs in clashes.values() for original, _ in pairs}
    loaded = [library for library in wheels if library not in replaced]
    for package, pairs in clashes.items():
        original, override = pairs[0]
        directory = os.path.dirname(override.path)
        names = abbreviate_list([library.name for library, _ in pairs])
        message = f"on LD_LIBRARY_PATH, {directory} overrides {names} of the wheel {package}"
        in_prefix = os.path.dirname(directory) == prefix
        hint = (
            PREFIX_OVERRIDE_HINT
            if in_prefix
            else f"take {directory} off LD_LIBRARY_PATH when you use this venv"
        )
        if breakage := next(filter(None, (_describe_missing_symbols(*pair, loaded) for pair in pairs)), ""):
            yield Finding("wheel-broken", worst, f"{message}, with a copy that {breakage}", hint)
        elif risk := next(filter(None, (_describe_risk(*pair) for pair in pairs)), ""):
            yield Finding("wheel-overridden", "warning", f"{message}, with a copy that {risk}", hint)
        else:
            yield Finding("wheel-overridden", "note", f"{message}, with a copy that has every symbol")


def _dependents(original: Library, wheels: Sequence[Library]) -> Iterator[tuple[Library, bool]]:
    """Yield each library that links `original`, and whether it has an RPATH, which beats LD_LIBRARY_PATH."""
    for library in wheels:
        if (facts := read_elf(library.real)) and original.name in facts.needed:
            yield library, bool(facts.search_path) and not facts.has_runpath


def _can_be_overridden(original: Library, wheels: Sequence[Library]) -> bool:
    facts = read_elf(original.real)
    if facts is None or facts.soname not in ("", original.name):
        return False  # nothing asks the loader for it by this name
    uses_rpath = [has_rpath for _, has_rpath in _dependents(original, wheels)]
    return not uses_rpath or not all(uses_rpath)


def _describe_missing_symbols(original: Library, override: Library, wheels: Sequence[Library]) -> str:
    old, new = read_symbols(original.real), read_symbols(override.real)
    for dependent, has_rpath in _dependents(original, wheels):
        if old and new and not has_rpath and (table := read_symbols(dependent.real)):
            missing = sorted(
                symbol.name for symbol in table.imported if old.defines(symbol) and not new.defines(symbol)
            )
            if missing:
                return (
                    f"lacks {abbreviate_list(missing, 1)}, which {dependent.name} ({dependent.package}) needs"
                )
    return ""


def _describe_risk(original: Library, override: Library) -> str:
    if override.is_for_other_cuda(original):
        return f"is for CUDA {override.cuda}, not {original.cuda}"
    if override.is_older(original):
        return f"is older ({dotted(override.version)})"
    old, new = read_symbols(original.real), read_symbols(override.real)
    missing = sorted(old.exported.keys() - new.exported.keys()) if old and new else []
    # Linker-generated symbols vary with the linker's version.
    missing = [name for name in missing if name not in ("_init", "_fini", "_edata", "_end", "__bss_start")]
    return f"lacks {abbreviate_list(missing, 1)}" if missing else ""
