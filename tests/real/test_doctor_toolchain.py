"""`doctor`'s verdict on a toolchain, held against what the real nvcc and the real torch do with it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from composer.host import toolkit
from tests.support import environments, models, projects, real
from tests.support.commands import COMPOSER, build, composer, run, tool
from tests.support.drivers import paste

_CODES = ("framework-nvcc", "nvcc", "ptxas", "cuda-home", "host-compiler", "libstdcxx", "stray")


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:/usr/bin:/bin")
    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    Path("k.cu").write_text("__global__ void k() {}\nint main() {}\n")


@pytest.fixture
def nvcc13(wheels13, monkeypatch):
    directory = real.site_packages(wheels13) / "nvidia/cu13/bin"
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{directory}:/usr/bin:/bin")
    return directory / "nvcc"


def faults(*arguments):
    report = json.loads(run(*COMPOSER, "doctor", *arguments, "--json", status=None).stdout)
    return [one for one in report["findings"] if one["severity"] != "note" and one["code"].startswith(_CODES)]


def accepts(*options):
    """Whether nvcc gets through CUDA's headers, which check the host compiler."""
    return not run("nvcc", *options, "-E", "k.cu", status=None).returncode


def too_new(path="new/gcc"):
    """A model of a future gcc: the real one, with another version."""
    script = f'#!/bin/sh\nexec {tool("gcc")} -U__GNUC__ -D__GNUC__=99 "$@"\n'
    return str(models.write_files(".", {path: script})[0])


def without_cc1plus():
    """The real gcc, in a place where it finds no C++ front end."""
    os.mkdir("bin")
    shutil.copy(tool("gcc"), "bin/gcc")


@pytest.mark.parametrize(
    ("arrange", "reason"),
    [
        (lambda _: too_new("bin/gcc"), "bin/gcc (gcc 99."),
        (lambda _: without_cc1plus(), "cc1plus"),
        (lambda setenv: setenv("NVCC_CCBIN", too_new()), "in NVCC_CCBIN"),
        (lambda setenv: setenv("NVCC_CCBIN", "g++-gone"), "No such file"),
        (lambda setenv: setenv("NVCC_PREPEND_FLAGS", f"-O2 -ccbin={too_new()}"), "in NVCC_PREPEND_FLAGS"),
    ],
    ids=["too new", "no cc1plus", "NVCC_CCBIN", "gone", "flags"],
)
def test_a_host_compiler_that_nvcc_refuses(arrange, reason, nvcc13, monkeypatch):
    arrange(monkeypatch.setenv)
    (finding,) = faults()
    assert (finding["code"], reason in finding["message"], accepts()) == ("host-compiler-unfit", True, False)
    paste(finding["hint"], monkeypatch)
    assert (faults(), accepts()) == ([], True)


@pytest.mark.parametrize("compiler", ["g++-11", "g++-12", "clang-19"])
def test_a_good_host_compiler_makes_the_gcc_on_path_irrelevant(compiler, nvcc13, monkeypatch):
    too_new("bin/gcc")
    monkeypatch.setenv("NVCC_CCBIN", tool(compiler))
    assert (faults(), accepts()) == ([], True)


def test_a_user_may_turn_the_check_off(nvcc13, monkeypatch):
    too_new("bin/gcc")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-allow-unsupported-compiler")
    assert (faults(), accepts()) == ([], True)


@pytest.mark.parametrize(
    ("variable", "value"), [("CC", None), ("CC", "ccache gcc"), ("CC", ""), ("CUDAHOSTCXX", None)]
)
def test_a_variable_that_a_build_tool_passes_as_ccbin(variable, value, nvcc13, monkeypatch):
    monkeypatch.setenv(variable, too_new() if value is None else value)
    projects.venv()
    assert len(faults()) == (variable != "CC"), "only torch passes CC"
    projects.torch("13.0", cudart="13.0.96")
    (finding,) = faults()
    assert (f"in {variable}, which" in finding["message"], accepts("-ccbin", os.environ[variable])) == (
        True,
        False,
    )
    paste(finding["hint"], monkeypatch)
    assert (faults(), accepts("-ccbin", os.environ[variable])) == ([], True)


def test_the_limits_are_those_of_the_nvccs_own_header(conda129, monkeypatch):
    """gcc 15 is the first that CUDA 12.9 refuses."""
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{conda129}/bin:/usr/bin:/bin")
    monkeypatch.setenv("CUDA_HOME", str(conda129))
    script = Path(too_new()).read_text()
    for major, is_fit in ((14, True), (15, False)):
        models.tree("bin", {"gcc": script.replace("=99", f"={major}")})
        assert (not faults(), accepts()) == (is_fit, is_fit)


def test_a_prefixs_own_choice_is_examined_and_can_be_overruled(wheels13, monkeypatch):
    script = Path(too_new()).read_text()
    chosen = models.tree("chosen", {"g++": script.replace("=99", "=12")}) / "g++"
    prefix = build(f'components = ["nvcc"]\nhost-compiler = "{chosen}"', wheels13)
    paste(f". {prefix}/env.sh", monkeypatch)
    assert faults() == []
    chosen.write_text(script)  # an upgrade
    (finding,) = faults()
    assert (str(chosen) in finding["message"], accepts()) == (True, False)
    paste(finding["hint"], monkeypatch)
    assert (faults(), accepts()) == ([], True)


def test_cpath_gives_the_host_compiler_another_cudas_headers(wheels13, conda129, monkeypatch):
    prefix = build('components = ["nvcc"]', wheels13)
    Path("v.c").write_text("#include <cuda_runtime_api.h>\nCUDART_VERSION\n")

    def version():
        return run(tool("gcc"), "-isystem", prefix / "include", "-E", "-P", "v.c").stdout.split()[-1]

    (include,) = conda129.glob("targets/*/include")
    paste(f". {prefix}/env.sh; export CPATH={include}", monkeypatch)
    (finding,) = faults()
    assert (finding["code"], version()) == ("stray-cuda", "12090")
    paste(finding["hint"], monkeypatch)
    assert (faults(), version()) == ([], "13000")


@pytest.mark.parametrize("name", environments.NAMES)
def test_a_healthy_environment_beside_cuda_13(name, nvcc13, bytecode, monkeypatch):
    """Of these, only torch for CUDA 12 would run that nvcc and refuse it."""
    venv = environments.healthy(name)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    assert [finding["code"] for finding in faults()] == ["framework-nvcc-mismatch"] * (name == "torch12")
    if name == "torch12":
        check = "from torch.utils.cpp_extension import _check_cuda_version as check; check('g++', '12.2')"
        assert "mismatches the version" in run(venv / "bin/python", "-c", check, status=1).stderr
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        assert faults() == []


def test_cmake_links_with_the_wheels_nvcc_that_probe_finds(wheels13, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(wheels13))
    facts = toolkit.toolkit_facts()._replace(roots=())  # the machine's own toolkit would come first
    monkeypatch.setattr(toolkit, "toolkit_facts", lambda: facts)
    found = composer("probe", "--format", "cmake").stdout
    assert "nvidia/cu13/bin/nvcc" in found
    start = "cmake_minimum_required(VERSION 3.20)\nproject(k NONE)\nset(CMAKE_CUDA_ARCHITECTURES 80)\n"
    Path("CMakeLists.txt").write_text(f"{start}{found}enable_language(CUDA)\nadd_executable(k k.cu)\n")
    run(tool("cmake"), "-B", "build")
    run("cmake", "--build", "build")
    run("build/k")
