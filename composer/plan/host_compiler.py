"""Selection of the host compiler that nvcc uses when its caller names none."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from composer import machine
from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs import tracked
from composer.host.compilers import Compiler, identify_compiler, installed_compilers
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.profile import Profile
from composer.spec.rules import Rules
from composer.versions import Constraint, Numbers, dotted, parse_version

if TYPE_CHECKING:  # `doctor` uses the limits, and the resolver is slow to import
    from composer.resolve.problem import Resolution

_FORCE_FLAG = "-allow-unsupported-compiler"


@dataclass(frozen=True)
class HostCompiler:
    path: str = ""
    """The compiler's path, or empty to keep nvcc's default, the gcc on PATH."""
    as_option: bool = False
    """Whether to pass it as an option, because this nvcc is too old to read NVCC_CCBIN."""
    findings: tuple[Finding, ...] = ()
    chosen: Compiler | None = None
    """The compiler that nvcc will use, even if it is the default."""
    component: str = ""
    """The component that provides it, if it is the prefix's own. It cannot be run until the prefix exists."""


@dataclass(frozen=True)
class CompilerLimits:
    """The host compilers that one nvcc supports."""

    nvcc: Numbers
    newest: dict[str, int]
    rules: Rules

    @property
    def reads_ccbin_variable(self) -> bool:
        return not Constraint(high=self.rules.reads_ccbin_since).admits(self.nvcc)

    def best(self, compilers: Iterable[Compiler]) -> Compiler | None:
        """Return the newest supported gcc, or else clang."""
        supported = filter(self.supports, compilers)
        return max(supported, key=lambda compiler: (compiler.family == "gcc", compiler.version), default=None)

    def supports(self, compiler: Compiler) -> bool:
        major, oldest = compiler.version[0], self.rules.oldest_compilers.get(compiler.family, 0)
        in_range = oldest <= major <= self.newest.get(compiler.family, major)
        return in_range and not any(
            rule.family == compiler.family
            and rule.versions.admits(compiler.version)
            and rule.nvcc.admits(self.nvcc)
            and rule.machine in ("", machine.host().name)
            for rule in self.rules.rejected_compilers
        )

    def __str__(self) -> str:
        oldest = self.rules.oldest_compilers
        ranges = [f"{family} {oldest.get(family, 0)} to {newest}" for family, newest in self.newest.items()]
        return f"nvcc {dotted(self.nvcc)} takes {' or '.join(ranges) or 'gcc or clang'}"


class CompilerSet(Protocol):
    """The C++ compilers to choose from: this machine's, or those in a system's packages."""

    @property
    def description(self) -> str:
        """Return the start of a sentence that lists them."""

    def requested(self, profile: Profile) -> str:
        """Return the path of the profile's host-compiler. Raise if it is not among them."""

    def identify(self, path: str) -> Compiler | None: ...

    def default(self) -> Compiler | None:
        """Return the one that nvcc uses unless it is told otherwise."""

    def installed(self) -> Iterable[Compiler]: ...


class MachineCompilers:
    description = "this machine has"
    identify = staticmethod(identify_compiler)
    installed = staticmethod(installed_compilers)

    def requested(self, profile: Profile) -> str:
        if path := tracked.which(profile.host_compiler):
            return os.path.abspath(path)
        others = ", ".join(_short_name(compiler.path) for compiler in installed_compilers())
        message = f"{profile.label} names the host compiler {profile.host_compiler}, which was not found"
        hint = f"install it, or name one that is here: {others}" if others else "install it"
        raise ComposerError(message, hint)

    def default(self) -> Compiler | None:
        # nvcc compiles with `gcc` and links with `g++`. g++ exists only if gcc supports C++.
        return identify_compiler(gcc) if (gcc := tracked.which("gcc")) and tracked.which("g++") else None


def choose_host_compiler(
    resolution: "Resolution", compilers: CompilerSet, preferred: Iterable[Compiler] = ()
) -> HostCompiler:
    """Return the profile's compiler, else the best that nvcc supports: a preferred one, the default, any."""
    requested = compilers.requested(resolution.profile) if resolution.profile.host_compiler else ""
    if resolution.compiler is None:
        return HostCompiler(requested)
    files = (file for choice in resolution.choices.values() for file in choice.files)
    header = next((file.real for file in files if file.place == toolkit_facts().compiler.host_config), None)
    limits = nvcc_limits(resolution.compiler.candidate.version, header, resolution.catalogue)
    as_option = not limits.reads_ccbin_variable
    if requested:
        compiler = compilers.identify(requested)
        if compiler is None or limits.supports(compiler):
            return HostCompiler(requested, as_option, (), compiler)
        finding = _unsupported_finding(limits, [compiler], "the profile's host-compiler is")
        return HostCompiler(requested, as_option, (finding,), compiler)
    default, supported = compilers.default(), list(filter(limits.supports, preferred))
    if default and limits.supports(default) and (default in supported or not supported):
        return HostCompiler("", as_option, (), default)
    installed = list(compilers.installed())
    if not (best := limits.best(supported or installed)):
        return HostCompiler("", as_option, (_unsupported_finding(limits, installed, compilers.description),))
    message = f"nvcc will use {best}" + (f", not {default}" if default else "") + f": {limits}"
    return HostCompiler(best.path, as_option, (Finding("host-compiler-chosen", "note", message),), best)


def c_driver_path(path: str) -> str:
    """Return the path of the C driver beside a C++ one, such as gcc-12 for g++-12."""
    directory, name = os.path.split(path)
    return os.path.join(directory, name.replace("clang++", "clang").replace("g++", "gcc"))


def _short_name(path: str) -> str:
    name = os.path.basename(path)
    return name if tracked.which(name) == path else path


def nvcc_limits(version: Numbers, host_config: str | None, catalogue: Catalogue) -> CompilerLimits:
    """Return the compiler versions that an nvcc supports. Its host_config.h overrides the table."""
    table = catalogue.rules.newest_compilers
    is_known = version[:2] <= max(catalogue.newest_releases.values())
    releases = [release for release in table if is_known and release <= version[:2]]
    newest = dict(table[max(releases)]) if releases else {}
    text = Path(host_config).read_text(encoding="latin-1") if host_config else ""
    for family, check in toolkit_facts().compiler.version_checks.items():
        if bounds := [parse_version(match[1] or "") for match in re.finditer(check.pattern, text)]:
            newest[family] = (*bounds[-1], 0)[0] - check.excess
    return CompilerLimits(version, newest, catalogue.rules)


def _unsupported_finding(limits: CompilerLimits, compilers: list[Compiler], subject: str) -> Finding:
    """Return a warning that none of `compilers` is supported.

    It is not an error: the caller may pass a supported one with -ccbin, or use the prefix elsewhere.
    """
    found = ", ".join(map(str, compilers)) or "no C++ compiler"
    package = f"g++-{limits.newest['gcc']}" if compilers and "gcc" in limits.newest else "g++"
    hint = f"use {package}, through host-compiler in the profile or -ccbin; composer never adds {_FORCE_FLAG}"
    message = f"{limits}, and {subject} {found}"
    return Finding("host-compiler-unfit", "warning", message, hint if compilers else "install g++")
