"""Findings about the nvcc and ptxas on PATH, the CUDA variables and the driver."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding
from composer.host.device import DeviceQuery
from composer.host.driver import Driver, DriverSearch, RejectionKind
from composer.host.toolkit import DEFAULT_ROOTS, ROOT_VARIABLES, cudacxx_path, tool_version
from composer.layout import is_prefix
from composer.spec.facts import driver_facts
from composer.versions import Numbers, dotted, parse_version

_ENV_HINT = "source one prefix's env.sh, which sets PATH, CUDA_HOME and CUDACXX consistently"
_HARMLESS_KINDS = (RejectionKind.STUB, RejectionKind.FOREIGN)


class CompilerProgram(NamedTuple):
    name: str
    path: str
    state: str
    """`wins`, `shadowed` or `off-path`."""
    version: str
    problem: str

    @property
    def release(self) -> Numbers:
        return parse_version(self.version)[:2]

    def __str__(self) -> str:
        return f"{self.path} ({self.version or 'broken'})"


def find_programs(name: str, environ: Mapping[str, str]) -> list[CompilerProgram]:
    """List each distinct program called `name`: those on PATH in order, then those of other toolkits."""
    on_path = [os.path.join(directory, name) for directory in os.get_exec_path(environ)]
    roots = [environ[variable] for variable in ROOT_VARIABLES if environ.get(variable)]
    roots += [root for usual in DEFAULT_ROOTS for root in (usual, *sorted(glob.glob(f"{usual}-*")))]
    elsewhere = [f"{root}/bin/{name}" for root in roots]
    elsewhere += [cudacxx_path(environ)] if name == "nvcc" and environ.get("CUDACXX") else []
    found: dict[str, CompilerProgram] = {}
    for path in (*on_path, *elsewhere):
        if os.path.isfile(path) and os.access(path, os.X_OK) and os.path.realpath(path) not in found:
            state = "off-path" if path not in on_path else "shadowed" if found else "wins"
            path = os.path.abspath(path)
            found[os.path.realpath(path)] = CompilerProgram(name, path, state, *tool_version(path, environ))
    return list(found.values())


def first_on_path(found: Sequence[CompilerProgram]) -> CompilerProgram | None:
    return next((program for program in found if program.state == "wins"), None)


def compiler_findings(
    nvccs: Sequence[CompilerProgram], ptxases: Sequence[CompilerProgram], environ: Mapping[str, str]
) -> Iterator[Finding]:
    nvcc, ptxas = first_on_path(nvccs), first_on_path(ptxases)
    for program in filter(None, (nvcc, ptxas)):
        if program.problem:
            hint = "reinstall it, or put one that works first on PATH"
            yield Finding("compiler-broken", "error", f"{program.path} {program.problem}", hint)
    yield from _variable_findings(nvcc, nvccs, environ)
    newest = max(
        (program for program in nvccs if program.version), key=lambda program: program.release, default=None
    )
    if newest and not nvcc:
        hint = f"add {os.path.dirname(newest.path)} to PATH, or run `composer build toolkit`"
        yield Finding("nvcc-off-path", "note", f"there is no nvcc on PATH, though {newest} exists", hint)
    if not nvcc or nvcc.problem:
        return
    is_chosen = _is_in_prefix(nvcc) or any(environ.get(name) for name in (*ROOT_VARIABLES, "CUDACXX"))
    if newest and newest.release > nvcc.release and not is_chosen:
        hint = f"put {os.path.dirname(newest.path)} first on PATH, or set CUDA_HOME to the one that you mean"
        yield Finding("nvcc-outdated", "warning", f"PATH gives {nvcc}, though {newest} is installed", hint)
    # A prefix for a JIT has a ptxas and no nvcc, on purpose.
    if ptxas and ptxas.version and ptxas.release != nvcc.release and not _is_in_prefix(ptxas):
        message = f"PATH gives {nvcc} but {ptxas}, which is what XLA and other JITs run"
        yield Finding("ptxas-mismatch", "warning", message, _ENV_HINT)


def _is_in_prefix(program: CompilerProgram) -> bool:
    return is_prefix(Path(program.path).resolve().parent.parent)


def _variable_findings(
    nvcc: CompilerProgram | None, nvccs: Sequence[CompilerProgram], environ: Mapping[str, str]
) -> Iterator[Finding]:
    by_file = {os.path.realpath(program.path): program for program in nvccs}
    names_by_root: dict[str, list[str]] = {}
    for name in filter(environ.get, ROOT_VARIABLES):
        names_by_root.setdefault(environ[name], []).append(name)
    settings = [(" and ".join(names), root, f"{root}/bin/nvcc") for root, names in names_by_root.items()]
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
            yield Finding(
                "cuda-home-mismatch", "warning", f"{setting} gives {named}, but PATH gives {nvcc}", _ENV_HINT
            )


def _has_cuda_runtime(root: str) -> bool:
    return is_prefix(Path(root)) or any(
        glob.glob(f"{glob.escape(root)}/{directory}/libcudart.so*")
        for directory in ("lib*", "lib/*-linux-gnu")
    )


def driver_findings(discovery: DriverSearch, query: DeviceQuery, release: Numbers) -> Iterator[Finding]:
    """Yield the driver's problems. `release` is the toolkit's CUDA release, or empty if there is none."""
    yield from _driver_file_findings(discovery)
    driver = discovery.driver
    if driver is None:
        message = "there is no NVIDIA driver here: programs can be built, and cannot use a GPU"
        hint = "to use one, install the driver; in a container, start it with the GPU (docker run --gpus all)"
        yield Finding("driver-absent", "note", message, hint)
        return
    if not discovery.on_search_path and not discovery.blocker:
        message = f"{driver.path} is not on the loader's search path, so a program needs a RUNPATH to it"
        hint = f"run ldconfig, or add {os.path.dirname(driver.path)} to LD_LIBRARY_PATH"
        yield Finding("driver-off-path", "note", message, hint)
    yield from _kernel_module_findings(driver, discovery)
    yield from _cuda_support_findings(driver, query.cuda, release) if release else ()
    if query.is_fault:
        yield Finding("driver-fails", "error", query.reason, "see what nvidia-smi and dmesg say")
    elif not query.devices and not discovery.blocker:
        hint = "if there is one, check that the kernel module is loaded and /dev/nvidia* can be opened"
        yield Finding("device-absent", "note", query.reason, hint)


def _driver_file_findings(discovery: DriverSearch) -> Iterator[Finding]:
    if discovery.blocker and discovery.driver:
        message = f"programs find {discovery.blocker} before the driver, {discovery.driver.path}"
        hint = "remove that file, or take its directory off the loader's search path"
        yield Finding("driver-hidden", "error", message, hint)
    for skipped in discovery.rejected:
        # Stubs and 32-bit copies are installed on purpose, and harmless until the loader takes them.
        is_loaded = skipped == discovery.blocker
        if (skipped.kind not in _HARMLESS_KINDS or is_loaded) and not (is_loaded and discovery.driver):
            hint = "remove it"
            if skipped.kind == RejectionKind.EMPTY:
                hint += ": it may be a mount point left in an image saved from a GPU container"
            yield Finding("driver-file-unusable", "warning", f"{skipped.path} is {skipped.reason}", hint)


def _kernel_module_findings(driver: Driver, discovery: DriverSearch) -> Iterator[Finding]:
    host = discovery.module_version or (discovery.host_driver.version if discovery.host_driver else "")
    if not (driver.version and host):
        return
    directory = os.path.dirname(driver.path)
    if driver.is_compat and parse_version(driver.version) < parse_version(host):
        message = f"the forward-compatibility driver {driver.path} ({driver.version}) wins"
        hint = f"take {directory} off LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and run ldconfig"
        message += f" over the host's newer {host}, which gives CUDA error 803"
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
    subject = f"the driver {driver.version or driver.path}" + (
        f" (CUDA {dotted(supported)})" if supported else ""
    )
    if (supported and supported[0] < release[0]) or (version and version < parse_version(minimum)):
        hint = (
            f"install {f'driver {minimum} or later' if minimum else 'a newer driver'}, or use an older CUDA"
        )
        hint += f' (cuda = "{supported[0]}" in a profile)' if supported else ""
        yield Finding("driver-too-old", "error", f"{subject} cannot run CUDA {dotted(release)}", hint)
    elif supported or version < parse_version(shipped_with):
        message = f"{subject} is older than CUDA {dotted(release)}: it runs its machine code, not its PTX"
        newer = f"driver {shipped_with} or later" if shipped_with else "a newer driver"
        hint = f"compile for the GPU's own architecture, or install {newer}"
        yield Finding("driver-behind", "warning", message, hint)
