"""Selection of the host compiler that nvcc uses when its caller names none."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from composer import machine
from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs import tracked
from composer.host.compilers import Compiler, identify_compiler, installed_compilers
from composer.resolve.problem import Resolution
from composer.spec.rules import Rules
from composer.versions import Constraint, Numbers, dotted

_HOST_CONFIG = "include/crt/host_config.h"
# A check counts only with its #error, which Arch deletes. The general Clang check is the last of several.
_VERSION_CHECKS = {
    "gcc": (re.compile(r"#if __GNUC__ > (\d+)\b.*\s+#error"), 0),
    "clang": (re.compile(r"#if \(__clang_major__ >= (\d+)\).*\s+#error"), 1),
}
_FORCE_FLAG = "-allow-unsupported-compiler"


@dataclass(frozen=True)
class HostCompiler:
    path: str = ""
    """The compiler's path, or empty to keep nvcc's default, the gcc on PATH."""
    as_option: bool = False
    """Whether to pass it as an option, because this nvcc is too old to read NVCC_CCBIN."""
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class CompilerLimits:
    nvcc: Numbers
    newest: dict[str, int]
    rules: Rules

    def supports(self, compiler: Compiler) -> bool:
        major = compiler.version[0]
        in_range = (
            self.rules.oldest_compilers.get(compiler.family, 0)
            <= major
            <= self.newest.get(compiler.family, major)
        )
        return in_range and not any(
            rule.family == compiler.family
            and rule.versions.admits(compiler.version)
            and rule.nvcc.admits(self.nvcc)
            and rule.machine in ("", machine.host().name)
            for rule in self.rules.rejected_compilers
        )

    def __str__(self) -> str:
        ranges = [
            f"{family} {self.rules.oldest_compilers.get(family, 0)} to {newest}"
            for family, newest in self.newest.items()
        ]
        return f"nvcc {dotted(self.nvcc)} takes {' or '.join(ranges) or 'gcc or clang'}"


def choose_host_compiler(resolution: Resolution) -> HostCompiler:
    """Return the profile's compiler, else nvcc's default if it is supported, else the best installed one."""
    requested = _profile_compiler(resolution)
    if "nvcc" not in resolution.choices or not resolution.choices["nvcc"].files:
        return HostCompiler(requested)
    limits = nvcc_limits(resolution)
    as_option = Constraint(high=limits.rules.reads_ccbin_since).admits(limits.nvcc)
    if requested:
        compiler = identify_compiler(requested)
        if compiler is None or limits.supports(compiler):
            return HostCompiler(requested, as_option)
        return HostCompiler(
            requested,
            as_option,
            (unsupported_compiler_finding(limits, [compiler], "the profile's host-compiler is"),),
        )
    # nvcc compiles with `gcc` and links with `g++`. g++ exists only if gcc supports C++.
    default = identify_compiler(gcc) if (gcc := tracked.which("gcc")) and tracked.which("g++") else None
    if default and limits.supports(default):
        return HostCompiler("", as_option)
    found = list(installed_compilers())
    best = max(
        filter(limits.supports, found), key=lambda other: (other.family == "gcc", other.version), default=None
    )
    if best is None:
        return HostCompiler("", as_option, (unsupported_compiler_finding(limits, found, "this machine has"),))
    message = f"nvcc will use {best}" + (f", not {default}" if default else "") + f": {limits}"
    return HostCompiler(best.path, as_option, (Finding("host-compiler-chosen", "note", message),))


def _short_name(path: str) -> str:
    name = os.path.basename(path)
    return name if tracked.which(name) == path else path


def _profile_compiler(resolution: Resolution) -> str:
    profile = resolution.problem.profile
    if not profile.host_compiler:
        return ""
    path = tracked.which(profile.host_compiler)
    if path is None:
        others = ", ".join(_short_name(compiler.path) for compiler in installed_compilers())
        hint = f"install it, or name one that is here: {others}" if others else "install it"
        raise ComposerError(
            f"{profile.label} names the host compiler {profile.host_compiler}, which was not found", hint
        )
    return os.path.abspath(path)


def nvcc_limits(resolution: Resolution) -> CompilerLimits:
    """Return the compiler versions that the chosen nvcc supports. Its host_config.h overrides the table."""
    catalogue = resolution.problem.inventory.catalogue
    version = resolution.choices["nvcc"].candidate.version
    table = catalogue.rules.newest_compilers
    is_known = version[:2] <= max(catalogue.newest_releases.values())
    releases = [release for release in table if is_known and release <= version[:2]]
    newest = dict(table[max(releases)]) if releases else {}
    headers = [
        file.real
        for choice in resolution.choices.values()
        for file in choice.files
        if file.place == _HOST_CONFIG
    ]
    text = Path(headers[0]).read_text(encoding="latin-1") if headers else ""
    for family, (pattern, offset) in _VERSION_CHECKS.items():
        if bounds := pattern.findall(text):
            newest[family] = int(bounds[-1]) - offset
    return CompilerLimits(version, newest, catalogue.rules)


def unsupported_compiler_finding(limits: CompilerLimits, compilers: list[Compiler], subject: str) -> Finding:
    """Return a warning that none of `compilers` is supported.

    It is not an error: the caller may pass a supported one with -ccbin, or use the prefix elsewhere.
    """
    found = ", ".join(map(str, compilers)) or "no C++ compiler"
    package = f"g++-{limits.newest['gcc']}" if compilers and "gcc" in limits.newest else "g++"
    hint = f"use {package}, through host-compiler in the profile or -ccbin; composer never adds {_FORCE_FLAG}"
    return Finding(
        "host-compiler-unfit",
        "warning",
        f"{limits}, and {subject} {found}",
        hint if compilers else "install g++",
    )
