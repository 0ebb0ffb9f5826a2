"""Examine the nvcc and ptxas on this machine, the CUDA variables and the driver."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from composer.enums import StrEnum
from composer.findings import Finding
from composer.host.device import DeviceQuery
from composer.host.driver import Driver, DriverSearch, RejectionKind
from composer.host.toolkit import cudacxx_path, tool_version
from composer.layout import is_prefix
from composer.project.environment import toolkits_at
from composer.spec.facts import driver_facts, toolkit_facts
from composer.versions import Numbers, dotted, parse_version

_ENV_HINT = "source one prefix's env.sh, which sets PATH, CUDA_HOME and CUDACXX consistently"
_HARMLESS_KINDS = (RejectionKind.STUB, RejectionKind.FOREIGN)


class PathState(StrEnum):
    FIRST = "wins"
    SHADOWED = "shadowed"
    OFF_PATH = "off-path"


@dataclass(frozen=True)
class CompilerProgram:
    name: str
    path: str
    state: PathState
    version: str
    problem: str

    @property
    def release(self) -> Numbers:
        return parse_version(self.version)[:2]

    def __str__(self) -> str:
        return f"{self.path} ({self.version or 'broken'})"


def examine_compilers(environ: Mapping[str, str]) -> tuple[list[CompilerProgram], Numbers, list[Finding]]:
    """Return every nvcc and ptxas, the CUDA release of the nvcc on PATH, and the findings about them."""
    cudacxx = [cudacxx_path(environ)] if environ.get("CUDACXX") else []
    nvccs = _find_programs(toolkit_facts().compiler.program, environ, *cudacxx)
    ptxases = _find_programs("bin/ptxas", environ)
    nvcc = _first_on_path(nvccs)
    return nvccs + ptxases, nvcc.release if nvcc else (), list(_compiler_findings(nvccs, ptxases, environ))


def _find_programs(program: str, environ: Mapping[str, str], *others: str) -> list[CompilerProgram]:
    """List each distinct copy of a toolkit's `program`: those on PATH in order, then those elsewhere."""
    name = os.path.basename(program)
    on_path = [os.path.join(directory, name) for directory in os.get_exec_path(environ)]
    roots = [environ[variable] for variable in toolkit_facts().root_variables if environ.get(variable)]
    roots += [root for usual in toolkit_facts().roots for root in sorted(toolkits_at(usual))]
    found: dict[str, CompilerProgram] = {}
    for path in (*on_path, *(f"{root}/{program}" for root in roots), *others):
        if os.path.isfile(path) and os.access(path, os.X_OK) and os.path.realpath(path) not in found:
            rank = PathState.SHADOWED if found else PathState.FIRST
            state, path = rank if path in on_path else PathState.OFF_PATH, os.path.abspath(path)
            found[os.path.realpath(path)] = CompilerProgram(name, path, state, *tool_version(path, environ))
    return list(found.values())


def _first_on_path(found: Sequence[CompilerProgram]) -> CompilerProgram | None:
    return next((program for program in found if program.state is PathState.FIRST), None)


def _compiler_findings(
    nvccs: Sequence[CompilerProgram], ptxases: Sequence[CompilerProgram], environ: Mapping[str, str]
) -> Iterator[Finding]:
    nvcc, ptxas = _first_on_path(nvccs), _first_on_path(ptxases)
    for program in filter(None, (nvcc, ptxas)):
        if program.problem:
            hint = "reinstall it, or put one that works first on PATH"
            yield Finding("compiler-broken", "error", f"{program.path} {program.problem}", hint)
    yield from _variable_findings(nvccs, environ)
    working = (program for program in nvccs if program.version)
    newest = max(working, key=lambda program: program.release, default=None)
    if newest and not nvcc:
        hint = f"add {os.path.dirname(newest.path)} to PATH, or run `composer build toolkit`"
        yield Finding("nvcc-off-path", "note", f"there is no nvcc on PATH, though {newest} exists", hint)
    if not nvcc or nvcc.problem:
        return
    is_chosen = _is_in_prefix(nvcc) or any(map(environ.get, (*toolkit_facts().root_variables, "CUDACXX")))
    if newest and newest.release > nvcc.release and not is_chosen:
        hint = f"put {os.path.dirname(newest.path)} first on PATH, or set CUDA_HOME to the one that you mean"
        yield Finding("nvcc-outdated", "warning", f"PATH gives {nvcc}, though {newest} is installed", hint)
    # A prefix for a JIT has a ptxas and no nvcc, on purpose.
    if ptxas and ptxas.version and ptxas.release != nvcc.release and not _is_in_prefix(ptxas):
        message = f"PATH gives {nvcc} but {ptxas}, which is what XLA and other JITs run"
        yield Finding("ptxas-mismatch", "warning", message, _ENV_HINT)


def _is_in_prefix(program: CompilerProgram) -> bool:
    return is_prefix(Path(program.path).resolve().parent.parent)


def _variable_findings(nvccs: Sequence[CompilerProgram], environ: Mapping[str, str]) -> Iterator[Finding]:
    facts, nvcc = toolkit_facts(), _first_on_path(nvccs)
    by_file = {os.path.realpath(program.path): program for program in nvccs}
    by_root: dict[str, list[str]] = {}
    for name in filter(environ.get, facts.root_variables):
        by_root.setdefault(environ[name], []).append(name)
    settings = [(" and ".join(by_root[root]), root, f"{root}/{facts.compiler.program}") for root in by_root]
    if environ.get("CUDACXX"):
        settings.append(("CUDACXX", environ["CUDACXX"], cudacxx_path(environ)))
    for names, value, path in settings:
        named = by_file.get(os.path.realpath(path))
        setting = f"{value}, in {names},"
        if not named and not _has_cuda_runtime(value):
            hint = "unset it, or source a prefix's env.sh"
            yield Finding("cuda-home-invalid", "warning", f"{setting} has no nvcc and no CUDA runtime", hint)
        elif not named and nvcc:
            message = f"{setting} has no nvcc, so a build that uses PATH gets {nvcc}"
            yield Finding("cuda-home-mismatch", "note", message, "to compile, use a prefix that has nvcc")
        # Versions are compared, not files: distros put a script on PATH that runs the real nvcc.
        elif named and nvcc and named.version != nvcc.version:
            message = f"{setting} gives {named}, but PATH gives {nvcc}"
            yield Finding("cuda-home-mismatch", "warning", message, _ENV_HINT)


def _has_cuda_runtime(root: str) -> bool:
    library = f"lib{toolkit_facts().runtime}.so*"
    patterns = (f"{glob.escape(root)}/{directory}/{library}" for directory in ("lib*", "lib/*-linux-gnu"))
    return is_prefix(Path(root)) or any(map(glob.glob, patterns))


def driver_findings(search: DriverSearch, query: DeviceQuery, release: Numbers) -> Iterator[Finding]:
    """Yield the driver's problems. `release` is the toolkit's CUDA release, or empty if there is none."""
    yield from _driver_file_findings(search)
    driver = search.driver
    if driver is None:
        message = "there is no NVIDIA driver here: programs can be built, and cannot use a GPU"
        hint = "to use one, install the driver; in a container, start it with the GPU (docker run --gpus all)"
        yield Finding("driver-absent", "note", message, hint)
        return
    if not search.on_search_path and not search.blocker:
        message = f"{driver.path} is not on the loader's search path, so a program needs a RUNPATH to it"
        hint = f"run ldconfig, or add {os.path.dirname(driver.path)} to LD_LIBRARY_PATH"
        yield Finding("driver-off-path", "note", message, hint)
    yield from _kernel_module_findings(driver, search)
    yield from _cuda_support_findings(driver, query.cuda, release) if release else ()
    if query.is_fault:
        yield Finding("driver-fails", "error", query.reason, "see what nvidia-smi and dmesg say")
    elif not query.devices and not search.blocker:
        hint = "if there is one, check that the kernel module is loaded and /dev/nvidia* can be opened"
        yield Finding("device-absent", "note", query.reason, hint)


def _driver_file_findings(search: DriverSearch) -> Iterator[Finding]:
    if search.blocker and search.driver:
        message = f"programs find {search.blocker} before the driver, {search.driver.path}"
        hint = "remove that file, or take its directory off the loader's search path"
        yield Finding("driver-hidden", "error", message, hint)
    for skipped in search.rejected:
        # Stubs and 32-bit copies are installed on purpose, and harmless until the loader takes them.
        is_loaded = skipped == search.blocker
        if (skipped.kind not in _HARMLESS_KINDS or is_loaded) and not (is_loaded and search.driver):
            hint = "remove it"
            if skipped.kind == RejectionKind.EMPTY:
                hint += ": it may be a mount point left in an image saved from a GPU container"
            yield Finding("driver-file-unusable", "warning", f"{skipped.path} is {skipped.reason}", hint)


def _kernel_module_findings(driver: Driver, search: DriverSearch) -> Iterator[Finding]:
    host = search.module_version or (search.host_driver.version if search.host_driver else "")
    if not (driver.version and host):
        return
    directory = os.path.dirname(driver.path)
    if driver.is_compat and parse_version(driver.version) < parse_version(host):
        message = f"the forward-compatibility driver {driver.path} ({driver.version}) wins"
        message += f" over the host's newer {host}, which gives CUDA error 803"
        hint = f"take {directory} off LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and run ldconfig"
        yield Finding("compat-older", "warning", message, hint)
    elif not driver.is_compat and parse_version(driver.version) != parse_version(host):
        message = f"{driver.path} is {driver.version}, and the kernel module is {host}"
        hint = f"reboot if the driver was upgraded; otherwise remove the copy in {directory}"
        yield Finding("driver-mismatch", "error", message, hint)


def _cuda_support_findings(driver: Driver, supported: Numbers, release: Numbers) -> Iterator[Finding]:
    """Report a driver that is older than the CUDA release.

    The release that the driver itself reports overrides the table, which lacks Jetson and future releases.
    """
    facts, version = driver_facts(), parse_version(driver.version)
    shipped_with = facts.releases.get(release, "")
    minimum = min(filter(None, (facts.floors.get(release[0]), shipped_with)), key=parse_version, default="")
    if supported >= release or not (supported or version):
        return
    subject = f"the driver {driver.version or driver.path}"
    subject += f" (CUDA {dotted(supported)})" if supported else ""
    if (supported and supported[0] < release[0]) or (version and version < parse_version(minimum)):
        newer = f"driver {minimum} or later" if minimum else "a newer driver"
        hint = f"install {newer}, or use an older CUDA"
        hint += f' (cuda = "{supported[0]}" in a profile)' if supported else ""
        yield Finding("driver-too-old", "error", f"{subject} cannot run CUDA {dotted(release)}", hint)
    elif supported or version < parse_version(shipped_with):
        message = f"{subject} is older than CUDA {dotted(release)}: it runs its machine code, not its PTX"
        newer = f"driver {shipped_with} or later" if shipped_with else "a newer driver"
        hint = f"compile for the GPU's own architecture, or install {newer}"
        yield Finding("driver-behind", "warning", message, hint)
