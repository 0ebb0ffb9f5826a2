"""Find the nvcc and ptxas that are first on PATH, those they shadow, and variables that disagree."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from composer.diagnose.toolkit import DEFAULT_ROOTS, ROOT_VARIABLES, cudacxx_path, tool_version
from composer.findings import Finding
from composer.layout import is_prefix
from composer.spec.versions import Numbers, parse_version

_ENV_HINT = "source one prefix's env.sh, which sets PATH, CUDA_HOME and CUDACXX consistently"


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
