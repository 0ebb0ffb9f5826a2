"""Real CMake, old and new, must take everything from the prefix although another toolkit is in reach."""

import os
import re
from pathlib import Path

import pytest

from tests.support.commands import build, in_prefix, run
from tests.support.consumers import Trace, examples, use  # noqa: F401

pytestmark = pytest.mark.usefixtures("examples")

SOURCES = {
    "compiler": "cuda.h cuda_runtime_api.h nvrtc.h",
    "linker": "libcuda.so libcudart.so libnvrtc.so",
    "jit": "libcudart.so libnvrtc.so libnvrtc-builtins.so",
}
TOOLCHAIN = '--toolchain "$PWD/prefix/share/composer/toolchain.cmake"'
NO_NVCC = 'components = ["cudart", "nvrtc"]'


@pytest.fixture(autouse=True, params=["debian", "newest"])
def release(request, examples, monkeypatch):  # noqa: F811
    use("cmake", request.param, monkeypatch)
    return request.param


def search_path(program):
    found = re.search(r"\((RPATH|RUNPATH)\).*\[(.*)\]", run("readelf", "-d", program).stdout)
    return (found[1], [directory for directory in found[2].split(":") if directory]) if found else None


def test_the_environment_is_enough(conda129):
    os.symlink(conda129, ".venv")
    trace = Trace.of_page("cmake", "Make the prefix", "With the environment")
    trace.assert_from("cuda.prefix", **SOURCES)
    assert "headers 12090, runtime 12090\nNVRTC_SUCCESS" in trace.done.stdout
    assert "CUDA 12.9" in in_prefix("./cuda.prefix", "build/hello").stdout


def test_the_toolchain_file_is_enough_and_its_rpath_can_be_turned_off(wheels13, release):
    os.symlink(wheels13, ".venv")
    lib = os.path.abspath("cuda.prefix/lib")
    trace = Trace.of_page("cmake", "Make the prefix", "With the toolchain file")
    trace.assert_from("cuda.prefix", **SOURCES)
    Trace("build/hello").assert_from("cuda.prefix", hello="libcudart.so")
    assert "sm_80" in Path("build/CMakeFiles/hello.dir/flags.make").read_text()
    assert (f"{lib}/stubs" in search_path("build/driver")[1]) == (release == "debian"), (
        "see docs/reference/limits.md"
    )

    Trace("cmake --install build --prefix installed; installed/bin/jit").assert_from(
        "cuda.prefix", jit=SOURCES["jit"]
    )
    assert search_path("installed/bin/jit") == search_path("installed/bin/driver") == ("RPATH", [lib])

    Trace.of_page("cmake", "For a package")
    assert search_path("staged/bin/jit") is search_path("staged/bin/driver") is None


@pytest.mark.parametrize("start", [". prefix/env.sh; cmake", f"cmake {TOOLCHAIN}"], ids=["env", "file"])
def test_a_prefix_without_nvcc_gives_its_own_headers(wheels12, start):
    build(NO_NVCC, wheels12)
    trace = Trace(f"{start} -S cmake -B build -DKERNELS=OFF; cmake --build build; build/jit")
    trace.assert_from("prefix", **SOURCES)
    assert "headers 12090, runtime 12090\nNVRTC_SUCCESS" in trace.done.stdout
    assert ((search_path("build/jit") or [""])[0] == "RPATH") == (TOOLCHAIN in start)


def test_a_prefix_without_nvcc_does_not_borrow_another(wheels12):
    prefix = build(NO_NVCC, wheels12)
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(optional NONE)
        include(CheckLanguage)
        check_language(CUDA)
        message("found: ${CMAKE_CUDA_COMPILER}")
        enable_language(CUDA)
    """)
    said = " ".join(in_prefix(prefix, "cmake -B build", status=1, timeout=300).stderr.split())
    assert "found: NOTFOUND" in said
    assert f"{prefix}/bin/nvcc" in said
