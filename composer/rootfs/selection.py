"""Select a root's system packages, and refuse a root that lacks any that it cannot work without."""

from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.elf.default_paths import INTERPRETERS
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.plan.host_compiler import HostCompiler
from composer.plan.toolchain import own_compiler
from composer.resolve.problem import Resolution
from composer.rootfs.base import BaseBuilder, ld_cache_libraries
from composer.rootfs.closure import supply_library
from composer.rootfs.compiler import (
    PackagedCompiler,
    add_compiler_aliases,
    choose_packaged_compiler,
    compiler_need,
    compiler_parts,
)
from composer.rootfs.lacking import Need, as_advice, needs_for_files
from composer.sources.model import Package
from composer.spec.facts import root_facts
from composer.spec.profile import RootBase

_LINKER = "/usr/bin/ld"
_Lacks = dict[str, list[Need]]
"""Each reason why the root would not work, with the packages that would remove it."""


class Selection(NamedTuple):
    compiler: HostCompiler
    vital: Set[str] = frozenset()
    """The paths in the root of the files that compiling needs."""
    findings: tuple[Finding, ...] = ()


def add_base_packages(base: BaseBuilder, resolution: Resolution) -> Selection:
    """Add the profile's packages, and to a build root its tools, its shell and its compiler."""
    profile, system, lacks = resolution.profile, base.system, _Lacks()
    if absent := [name for name in profile.chroot.packages if not system.providers(name)]:
        where = "not among them" if system.archive_sources else "not installed"
        lacks[f"{profile.label} names packages that are {where}: {', '.join(absent)}"] = [
            (name,) for name in absent
        ]
    if not system.installed and not system.glibc:
        lacks["there is no C library"] = needs_for_files(system, ["libc.so.6"])
    named = [package for name in profile.chroot.packages for package in system.providers(name)[:1]]
    named += _tool_packages(base, resolution)
    if profile.chroot.base == RootBase.BUILD:
        return _add_build_packages(base, resolution, named, lacks)
    base.add_packages(named)
    _refuse(base, lacks, [])
    return Selection(HostCompiler())


def _tool_packages(base: BaseBuilder, resolution: Resolution) -> list[Package]:
    """Return the packages of a distro's tools, which expect what they depend on at its usual paths."""
    chosen = (choice.candidate for choice in resolution.choices.values())
    heads = (one.packages[0] for one in chosen if one.recipe.is_tool)
    return [
        own for head in heads for own in base.system.providers(head.name)[:1] if own.format == head.format
    ]


def _add_build_packages(
    base: BaseBuilder, resolution: Resolution, named: list[Package], lacks: _Lacks
) -> Selection:
    system, facts = base.system, root_facts()
    own = own_compiler(resolution, Path(resolution.profile.chroot.prefix), is_for_root=True)
    compiler, packaged = (own, None) if own else choose_packaged_compiler(resolution, system, named)
    names = (*facts.tools, *facts.optional_tools, *(facts.build_tools if packaged else ()))
    tools = [package for name in names for package in system.providers(name)[:1]]
    base.add_packages([*named, *tools, *([packaged.package] if packaged else [])])
    if not _add_shell(base):
        lacks["there is no shell"] = needs_for_files(system, ["/bin/sh"])
    vital: set[str] = set()
    if packaged:
        add_compiler_aliases(base.tree, packaged.compiler)
        vital = _check_compiler(base, packaged, lacks) if resolution.compiler else vital
    elif resolution.compiler and not compiler.component:
        reasons = "; ".join(finding.message for finding in compiler.findings)
        lacks[f"nvcc could not compile: {reasons}"] = [compiler_need(resolution, system)]
    # What a system has installed is its owner's choice, but package files are easily forgotten.
    absent = [] if system.installed else [name for name in facts.tools if not system.providers(name)]
    needs = [need for name in absent for need in needs_for_files(system, [name]) or [(name,)]]
    _refuse(base, lacks, needs)
    if not absent:
        return Selection(compiler, vital)
    message = f"the root lacks usual tools, which {system.label} does not have: {', '.join(absent)}"
    return Selection(
        compiler, vital, (Finding("tools-missing", "note", message, as_advice(base.fix(needs))),)
    )


def _add_shell(base: BaseBuilder) -> bool:
    """Add /bin/sh, without which nvcc silently exits with status 127. Return False if there is no shell."""
    if base.supply("/bin/sh", whole=True):
        return True
    if shell := next(filter(None, map(base.tree.resolve, ("bin/sh", "bin/bash"))), None):
        base.tree.add_link("usr/bin/sh", shell)
    return shell is not None


def _check_compiler(base: BaseBuilder, packaged: PackagedCompiler, lacks: _Lacks) -> set[str]:
    """Record the compiler's missing parts in `lacks`, and return the paths of the others."""
    # No package of Fedora's lists ld, which is an alternative.
    if base.tree.resolve(_LINKER) is None:
        base.supply(_LINKER, whole=True)
    parts = compiler_parts(base.tree, packaged.compiler)
    # Trust packages that are all there: a distribution may keep its compiler's parts anywhere.
    is_incomplete = base.missing or base.problems["package-files-missing"]
    if is_incomplete and (absent := [name for name, path in parts.items() if path is None]):
        lacks[f"{packaged.compiler} could not compile without {abbreviate_list(absent, 6)}"] = []
    return set(filter(None, (*parts.values(), base.tree.resolve("bin/sh"))))


def _refuse(base: BaseBuilder, lacks: _Lacks, optional: list[Need]) -> None:
    """Raise one error for all that is lacking, so that one command can get it."""
    if not lacks:
        return
    lines = [f"cannot make the root from the packages of {base.system.label}", *lacks]
    lines += [f"no package provides {name}" for name in base.missing_names()]
    needs = [need for listed in lacks.values() for need in listed]
    if needs or base.missing:
        raise ComposerError("\n  ".join(lines), base.fix([*needs, *optional]))
    lines.append(f"files are missing: {abbreviate_list(sorted(base.problems['package-files-missing']))}")
    raise ComposerError("\n  ".join(lines), "reinstall those packages, or add their files to the sources")


def add_c_library(base: BaseBuilder, *, whole: bool) -> None:
    """Add libc and the loader: even a root of only libraries exists to run a program that is added later."""
    for name in sorted(set(root_facts().libraries) - set(ld_cache_libraries(base.tree))):
        supply_library(base, name, whole=whole)
    interpreter = INTERPRETERS.get(machine.host().elf)
    if interpreter and base.tree.resolve(interpreter) is None:
        base.supply(interpreter, whole=whole)
