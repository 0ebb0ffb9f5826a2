"""Compile, link and run small programs with a prefix, and report CUDA files that came from outside it.

Success alone proves little: another toolkit on the machine can hide whatever the prefix lacks.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from composer.findings import Finding
from composer.fs.tracked import optional_text
from composer.host.device import Device, run_with_timeout
from composer.host.toolkit import TOOL_TIMEOUT, error_summary, nvcc_settings
from composer.prefix.model import Component, Plan
from composer.spec.catalogue import Catalogue
from composer.spec.facts import SmokeProgram, smoke_programs, toolkit_facts

_TRACE_OPTIONS = ("-MD", "-MF", "trial.d", "-Xlinker", "--trace", "-o", "trial")
_LOADER_LINE = re.compile(r"^ *\d+:\t.*\n?", re.MULTILINE)
# `ld --trace` prints a path alone, or as "-lname (path)", "(path)member" or "path(member)".
_LINKER_LINE = re.compile(r"^(?:-l\S+ )?\(?(/[^\n]*?\.(?:a|so[.\d]*))(?:[()].*)?$", re.MULTILINE)


@dataclass
class SmokeTest:
    name: str
    steps: list[str] = field(default_factory=list)
    """The steps that passed."""
    problem: str = ""
    outside: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Runner:
    plan: Plan
    environ: Mapping[str, str]
    catalogue: Catalogue
    directory: str

    def step(self, test: SmokeTest, name: str, command: Sequence[str], **variables: str) -> bool:
        Path(self.directory, "trial.d").unlink(missing_ok=True)
        result = run_with_timeout(command, {**self.environ, **variables}, TOOL_TIMEOUT, self.directory)
        used = _files_used(result.output, Path(self.directory, "trial.d"))
        test.outside = sorted({*test.outside, *_cuda_files_outside(used, self.plan, self.catalogue)})
        if result.problem:
            untraced = result._replace(output=_LINKER_LINE.sub("", _LOADER_LINE.sub("", result.output)))
            test.problem = f"{name}: {os.path.basename(command[0])} {error_summary(untraced)}"
        else:
            test.steps.append(name)
        return not result.problem


def run_smoke_tests(
    plan: Plan, environ: Mapping[str, str], catalogue: Catalogue, devices: Sequence[Device]
) -> list[SmokeTest]:
    """Run the program that data/trials.toml has for each of the prefix's components."""
    lib, library_path = f"{plan.prefix}/lib", environ.get("LD_LIBRARY_PATH", "")
    if lib not in library_path.split(":"):  # with library-path = false, as the wrappers do
        library_path = ":".join(filter(None, (lib, library_path)))
    with tempfile.TemporaryDirectory(prefix="composer-") as directory:
        variables = {**environ, "LD_LIBRARY_PATH": library_path, "TMPDIR": directory}
        runner = _Runner(plan, variables, catalogue, directory)
        return [
            _test_library(runner, component, program)
            if program.library
            else _test_kernel(runner, SmokeTest(component.name), program.source, devices)
            for component in plan.components
            if (program := smoke_programs().get(component.name))
        ]


def _test_kernel(runner: _Runner, test: SmokeTest, source: str, devices: Sequence[Device]) -> SmokeTest:
    nvcc = f"{runner.plan.prefix}/{toolkit_facts().compiler.program}"
    Path(runner.directory, "trial.cu").write_text(source)
    # With machine code for this GPU the driver need not be as new as the toolkit.
    codes = (
        run_with_timeout([nvcc, "--list-gpu-code"], runner.environ, TOOL_TIMEOUT).output if devices else ""
    )
    target = [f"-arch={gpu.architecture}" for gpu in devices[:1] if gpu.architecture in codes.split()]
    if runner.step(test, "build", [nvcc, "-v", *target, "trial.cu", *_TRACE_OPTIONS]):
        name, command = ("run on the GPU", ["./trial", "gpu"]) if devices else ("run", ["./trial"])
        runner.step(test, name, command, LD_DEBUG="libs")
    return test


def _test_library(runner: _Runner, component: Component, program: SmokeProgram) -> SmokeTest:
    test, prefix, library = SmokeTest(component.name), runner.plan.prefix, program.library
    names = (runner.plan.host_compiler, "g++", "clang++")
    path = runner.environ.get("PATH", os.defpath)
    compiler = next(filter(None, (shutil.which(name, path=path) for name in names if name)), None)
    if "dev" not in component.outputs or not compiler:
        pattern = re.compile(rf"lib/lib{re.escape(library)}\.so\.[\d.]+")
        for entry in sorted(filter(pattern.fullmatch, runner.plan.entries), key=len)[:1]:
            load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
            runner.step(test, "load", [sys.executable, "-ISc", load, entry[4:]], LD_DEBUG="libs")
        return test
    source = f"#include <{program.header}>\nint main() {{ {program.main} }}\n"
    Path(runner.directory, "trial.cpp").write_text(source)
    includes = (f"-I{prefix}/{directory}" for directory in toolkit_facts().include_directories)
    command = [compiler, *includes, "trial.cpp", f"-L{prefix}/lib", f"-l{library}", *_TRACE_OPTIONS]
    if runner.step(test, "build", command):
        runner.step(test, "run", ["./trial"], LD_DEBUG="libs")
    return test


def smoke_test_findings(tests: Sequence[SmokeTest], plan: Plan) -> Iterator[Finding]:
    for test in tests:
        if test.problem:
            message = f"the smoke test for {test.name} failed to {test.problem}"
            yield Finding("trial-failed", "error", message, f"run: composer check {plan.prefix}")
    by_directory: dict[str, list[str]] = {}
    for path in sorted({path for test in tests for path in test.outside}):
        by_directory.setdefault(os.path.dirname(path), []).append(os.path.basename(path))
    for directory, names in by_directory.items():
        message = f"the smoke tests used CUDA files from {directory}, outside the prefix: {', '.join(names)}"
        hint = "rebuild the prefix; if that does not help, find the variable above that names that directory"
        yield Finding("outside-prefix", "warning", message, hint)


def _files_used(output: str, make_rule: Path) -> set[str]:
    """Return the files named in the output of `-MD`, `ld --trace`, `nvcc -v` and LD_DEBUG=libs."""
    rule = optional_text(make_rule).replace("\\\n", " ").partition(":")[2]
    headers = [re.sub(r"\\([ #])", r"\1", word) for word in re.findall(r"(?:\\ |\S)+", rule)]
    loaded = re.findall(r"calling init: (.*)", output)
    settings = nvcc_settings(output)
    words = set(re.findall(r'^#\$ ("[^"\n]+"|[^\s=]+) ', output, re.MULTILINE))
    commands = (re.sub(r"\$(\w+)", lambda name: settings.get(name[1], ""), word.strip('"')) for word in words)
    programs = (shutil.which(command, path=settings.get("PATH", "")) for command in commands)
    return {*headers, *_LINKER_LINE.findall(output), *loaded, *filter(None, programs)}


def _cuda_files_outside(paths: Iterable[str], plan: Plan, catalogue: Catalogue) -> Iterator[str]:
    """Yield the CUDA files among `paths` that do not belong to the prefix.

    Link targets count as the prefix's, because gcc reports a header by its real path if that is shorter.
    """
    sources = {entry.value for entry in plan.entries.values() if entry.is_sourced}
    for path in map(os.path.normpath, filter(os.path.isabs, paths)):
        real = os.path.realpath(path)
        is_inside = any(Path(form).is_relative_to(plan.prefix) for form in (path, real)) or real in sources
        if not is_inside and _is_cuda_file(path, catalogue):
            yield path


def _is_cuda_file(path: str, catalogue: Catalogue) -> bool:
    name = os.path.basename(path)
    header = path.rpartition("/include/")[2] if "/include/" in path else "/".join(path.split("/")[-2:])
    prefix_paths = [f"include/{header}", *(f"{directory}/{name}" for directory in ("lib", "bin", "nvvm/bin"))]
    prefix_paths += [f"lib/{name}.0"] if name.endswith(".so") else []
    prefix_paths += [] if "/include/" in path else [f"include/{name}"]
    recipes = (recipe for recipe in catalogue.recipes.values() if recipe.cuda)
    outputs = (output for recipe in recipes for output in recipe.outputs.values())
    return any(prefix_path in output.files for output in outputs for prefix_path in prefix_paths)
