"""Selection of the host compiler that nvcc uses when its caller names none."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs import tracked
from composer.host.compiler_limits import CompilerLimits, nvcc_limits
from composer.host.compilers import Compiler, identify_compiler, installed_compilers
from composer.prefix.relocate import needs_no_quoting
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Action, Setting
from composer.spec.profile import Profile

if TYPE_CHECKING:  # `doctor` uses the limits, and the resolver is slow to import
    from composer.resolve.problem import Resolution

_FORCE_FLAG = "-allow-unsupported-compiler"
_AS_COMPONENT = 'or add gcc = "*" to [components] and run `composer fetch`'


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
    if (limits := limits_of(resolution)) is None:
        return HostCompiler(requested, chosen=compilers.identify(requested) if requested else None)
    as_option = not limits.reads_ccbin_variable
    if requested:
        compiler = compilers.identify(requested)
        if compiler is None or limits.supports(compiler):
            return HostCompiler(requested, as_option, (), compiler)
        finding = unsupported_finding(limits, [compiler], "the profile's host-compiler is")
        return HostCompiler(requested, as_option, (finding,), compiler)
    default, supported = compilers.default(), list(filter(limits.supports, preferred))
    if default and limits.supports(default) and (default in supported or not supported):
        return HostCompiler("", as_option, (), default)
    installed = list(compilers.installed())
    if not (best := limits.best(supported or installed)):
        return HostCompiler("", as_option, (unsupported_finding(limits, installed, compilers.description),))
    message = f"nvcc will use {best}" + (f", not {default}" if default else "") + f": {limits}"
    return HostCompiler(best.path, as_option, (Finding("host-compiler-chosen", "note", message),), best)


def limits_of(resolution: "Resolution") -> CompilerLimits | None:
    """Return the limits of the chosen nvcc, if there is one."""
    if resolution.compiler is None:
        return None
    files = (file for choice in resolution.choices.values() for file in choice.files)
    header = next((file.real for file in files if file.place == toolkit_facts().compiler.host_config), None)
    return nvcc_limits(resolution.compiler.candidate.version, header, resolution.catalogue)


class Drivers(NamedTuple):
    """The paths of the compilers that every build system is told to use. Empty to leave one the choice."""

    c: str = ""
    cxx: str = ""
    cuda_host: str = ""

    def commands(self, prefix: Path) -> "Drivers":
        """Return them for CC and CXX, which make splits. PATH leads to the prefix's own by name."""
        start = "" if needs_no_quoting(prefix) else f"{prefix}/bin/"
        return self._replace(c=self.c.removeprefix(start), cxx=self.cxx.removeprefix(start))


def named_drivers(compiler: HostCompiler, profile: Profile, *, is_for_root: bool) -> Drivers:
    """Return the C and C++ drivers of the compiler that the profile names. Its choice may be either one."""
    if not (compiler.component or profile.host_compiler):
        return Drivers()
    directory, name = os.path.split(compiler.path)
    if "++" in name:
        c, cxx = "cc" if name == "c++" else c_driver_path(name), name
    else:
        c, cxx = name, "c++" if name == "cc" else name.replace("clang", "clang++").replace("gcc", "g++")
    if c == cxx:  # an unknown program, which may compile only what nvcc gives it
        return Drivers(cxx=compiler.path if "++" in name else "", cuda_host=compiler.path)
    paths = (os.path.join(directory, one) for one in (c, cxx))
    c, cxx = (path if compiler.component or is_for_root or tracked.is_file(path) else "" for path in paths)
    return Drivers(c, cxx, cxx or compiler.path)


def driver_settings(drivers: Drivers, prefix: Path) -> list[Setting]:
    named = zip(("CC", "CXX", "CUDAHOSTCXX"), drivers.commands(prefix), strict=True)
    return [Setting(name, Action.SET, (value,)) for name, value in named if value]


def c_driver_path(path: str) -> str:
    """Return the path of the C driver beside a C++ one, such as gcc-12 for g++-12."""
    directory, name = os.path.split(path)
    return os.path.join(directory, name.replace("clang++", "clang").replace("g++", "gcc"))


def _short_name(path: str) -> str:
    name = os.path.basename(path)
    return name if tracked.which(name) == path else path


def unsupported_finding(limits: CompilerLimits, compilers: list[Compiler], subject: str) -> Finding:
    """Return a warning that none of `compilers` is supported.

    It is not an error: the caller may pass a supported one with -ccbin, or use the prefix elsewhere.
    """
    found = ", ".join(map(str, compilers)) or "no C++ compiler"
    package = f"g++-{limits.newest['gcc']}" if compilers and "gcc" in limits.newest else "g++"
    hint = f"use {package}, through host-compiler in the profile or -ccbin, {_AS_COMPONENT}"
    hint += f"; composer never adds {_FORCE_FLAG}"
    message = f"{limits}, and {subject} {found}"
    return Finding(
        "host-compiler-unfit", "warning", message, hint if compilers else f"install g++, {_AS_COMPONENT}"
    )
