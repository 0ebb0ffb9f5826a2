"""Find the nvcc that a build would use, and test that it works."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from composer.host.device import RunResult, run_with_timeout
from composer.spec.facts import toolkit_facts

TOOL_TIMEOUT = 120


@dataclass(frozen=True)
class Toolkit:
    available: bool
    reason: str
    nvcc: str | None = None
    version: str | None = None
    root: str | None = None
    library_directory: str | None = None


def find_toolkit(environ: Mapping[str, str], prefix: Path | None = None) -> tuple[Toolkit, list[str]]:
    """Find nvcc and test that it compiles. Also return its path, or the paths searched if there is none.

    Only the first nvcc is tried: falling back to a second would build with a toolkit that nobody chose.
    """
    candidates, missing_reason = _nvcc_candidates(environ, prefix)
    nvcc = next(filter(os.path.isfile, candidates), None)
    return (_test_nvcc(nvcc, environ), [nvcc]) if nvcc else (Toolkit(False, missing_reason), candidates)


def _nvcc_candidates(environ: Mapping[str, str], prefix: Path | None) -> tuple[list[str], str]:
    """Return the paths to try for nvcc, and the message to give if none exists."""
    facts, program = toolkit_facts(), toolkit_facts().compiler.program
    if prefix:
        return [f"{prefix}/{program}"], f"the prefix {prefix} has no nvcc"
    if environ.get("CUDACXX"):
        return [cudacxx_path(environ)], f"CUDACXX is {environ['CUDACXX']}, which is not a file"
    for name in facts.root_variables:
        if root := environ.get(name):
            return [os.path.abspath(f"{root}/{program}")], f"{name} is {root}, which has no {program}"
    on_path = shutil.which(os.path.basename(program), path=environ.get("PATH", os.defpath))
    paths = [os.path.abspath(on_path)] if on_path else [f"{root}/{program}" for root in facts.roots]
    return paths, f"CUDA_HOME is not set, and there is no nvcc on PATH or in {' or '.join(facts.roots)}"


def cudacxx_path(environ: Mapping[str, str]) -> str:
    """Return the path of the program in CUDACXX, where CMake allows a bare name and trailing options."""
    value = environ["CUDACXX"]
    program = value if os.path.exists(value) else value.partition(" -")[0]
    return os.path.abspath(shutil.which(program, path=environ.get("PATH", os.defpath)) or program)


def _test_nvcc(nvcc: str, environ: Mapping[str, str]) -> Toolkit:
    version, problem = tool_version(nvcc, environ)
    if problem:
        return Toolkit(False, f"{nvcc} {problem}")
    # Compile too: an nvcc with parts from different releases, or no host compiler, still prints its version.
    with tempfile.TemporaryDirectory(prefix="composer-") as scratch:
        Path(scratch, "probe.cu").write_text("__global__ void probe() {}\n")
        command = [nvcc, "-v", "-c", "probe.cu"]
        result = run_with_timeout(command, {**environ, "TMPDIR": scratch}, TOOL_TIMEOUT, scratch)
    if result.problem:
        return Toolkit(False, f"{nvcc} cannot compile: it {error_summary(result)}")
    settings = nvcc_settings(result.output)
    root = os.path.normpath(settings.get("TOP") or Path(nvcc).resolve().parent.parent)
    return Toolkit(True, f"nvcc {version} at {nvcc}", nvcc, version, root, _runtime_directory(root, settings))


def tool_version(program: str, environ: Mapping[str, str]) -> tuple[str, str]:
    """Return (version, "") for nvcc or ptxas, or ("", problem) if it does not work."""
    result = run_with_timeout([program, "--version"], environ, TOOL_TIMEOUT)
    if result.problem:
        return "", error_summary(result)
    match = re.search(r"release (\d+\.\d+)(?:, V(\d[\d.]*))?", result.output)
    return (match[2] or match[1], "") if match else ("", "prints no CUDA release for --version")


def error_summary(result: RunResult) -> str:
    """Describe how a tool failed, with the output line that most likely gives the reason."""
    lines = [line.strip() for line in result.output.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith(("#$", "# --"))]
    error_lines = [line for line in lines if re.search("error|fatal|cannot|not found|undefined", line, re.I)]
    line = error_lines[0] if error_lines else "".join(lines[-1:])
    return f"{result.problem}: {line[:400]}" if line else result.problem


def nvcc_settings(output: str) -> dict[str, str]:
    """Parse the variables that `nvcc -v` prints."""
    return {name: value.strip() for name, value in re.findall(r"^#\$ (\w+)=(.*)", output, re.MULTILINE)}


def _runtime_directory(root: str, settings: Mapping[str, str]) -> str | None:
    try:
        named = [word[2:] for word in shlex.split(settings.get("LIBRARIES", "")) if word.startswith("-L")]
    except ValueError:
        named = []
    # A wheel's nvcc names a lib64 directory that does not exist.
    directories = map(os.path.normpath, (*named, f"{root}/lib64", f"{root}/lib"))
    pattern = f"lib{toolkit_facts().runtime}*"
    return next((path for path in directories if any(Path(path).glob(pattern))), None)
