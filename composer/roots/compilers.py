"""Choose nvcc's host compiler from a system's packages. None is run, as it may belong to another root."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from composer.errors import ComposerError
from composer.findings import Finding
from composer.host_compilers import Compiler
from composer.plan.host_compiler import HostCompiler, nvcc_limits, unsupported_compiler_finding
from composer.resolve.resolution import Resolution
from composer.roots.system import BaseSystem
from composer.roots.tree import RootTree, usr_merged
from composer.sources.model import Package
from composer.spec.root_facts import root_facts
from composer.spec.versions import Constraint, parse_version

_DEFAULT_COMPILER = "/usr/bin/g++"


class PackagedCompiler(NamedTuple):
    compiler: Compiler
    package: Package


def choose_packaged_compiler(
    resolution: Resolution, system: BaseSystem, preferred: Sequence[Package] = ()
) -> tuple[HostCompiler, PackagedCompiler | None]:
    """Return nvcc's host compiler settings, and the compiler to add to the root, if any."""
    installed = list(_installed_compilers(system))
    requested = _requested_compiler(resolution, system, installed)
    if "nvcc" not in resolution.choices or not resolution.choices["nvcc"].files:
        return HostCompiler(requested.compiler.path if requested else ""), requested
    limits = nvcc_limits(resolution)
    as_option = Constraint(high=limits.rules.reads_ccbin_since).admits(limits.nvcc)

    def rank(entry: PackagedCompiler) -> tuple[object, ...]:
        path, family, version = entry.compiler
        return entry.package in preferred, path == _DEFAULT_COMPILER, family == "gcc", version, path

    best = requested or max(
        (entry for entry in installed if limits.supports(entry.compiler)), key=rank, default=None
    )
    if best is None:
        unfit = unsupported_compiler_finding(
            limits, [entry.compiler for entry in installed], f"the packages of {system.label} have"
        )
        return HostCompiler("", as_option, (unfit,)), None
    findings: tuple[Finding, ...] = ()
    if not limits.supports(best.compiler):
        findings = (unsupported_compiler_finding(limits, [best.compiler], "the profile's host-compiler is"),)
    elif not requested and best.compiler.path != _DEFAULT_COMPILER:
        findings = (Finding("host-compiler-chosen", "note", f"nvcc will use {best.compiler}: {limits}"),)
    path = "" if best.compiler.path == _DEFAULT_COMPILER and not requested else best.compiler.path
    return HostCompiler(path, as_option, findings), best


def add_compiler_aliases(tree: RootTree, compiler: Compiler) -> None:
    """Link cc and c++ (and gcc and g++), or make and CMake would find no compiler in a g++-11-only root."""
    directory, name = posixpath.split(compiler.path)
    c_name = name.replace("clang++", "clang").replace("g++", "gcc")
    names = {"c++": name, "cc": c_name} | ({"g++": name, "gcc": c_name} if compiler.family == "gcc" else {})
    for alias, actual in names.items():
        if target := tree.resolve(f"{directory}/{actual}"):
            tree.add_link(f"usr/bin/{alias}", target)


def _installed_compilers(system: BaseSystem) -> Iterator[PackagedCompiler]:
    facts = root_facts()
    for name, package in sorted(system.packages.items()):
        for file in system.files(package) if name in facts.compiler_packages else ():
            for family, globs in facts.compilers.items():
                if usr_merged(file.path) in globs:
                    version = parse_version(package.version.rpartition(":")[2].partition("-")[0]) or (0,)
                    yield PackagedCompiler(Compiler(f"/{usr_merged(file.path)}", family, version), package)


def _requested_compiler(
    resolution: Resolution, system: BaseSystem, installed: Sequence[PackagedCompiler]
) -> PackagedCompiler | None:
    """Return the profile's `host-compiler`, if it sets one. Raise if no package provides it."""
    profile = resolution.problem.profile
    name = profile.host_compiler
    if not name:
        return None
    real = system.root.resolve(name.removeprefix(system.root.path) if "/" in name else f"usr/bin/{name}")
    matches = [entry for entry in installed if real and system.root.resolve(entry.compiler.path) == real]
    if matches:
        return min(
            matches, key=lambda entry: posixpath.basename(entry.compiler.path) != posixpath.basename(name)
        )
    others = ", ".join(posixpath.basename(entry.compiler.path) for entry in installed)
    message = f"{profile.label} names the host compiler {name}, which no package on {system.label} provides"
    raise ComposerError(message, f"install it, or name one of: {others}" if others else "install it")
