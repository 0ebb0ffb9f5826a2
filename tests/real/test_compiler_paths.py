"""`compiler-paths` and `rpath` with NVIDIA's packages, while another toolkit is in reach."""

import re
from pathlib import Path

import pytest

from tests.support import models
from tests.support.commands import build, in_prefix, run
from tests.support.consumers import Trace, examples, torch_environment, use  # noqa: F401

pytestmark = pytest.mark.usefixtures("recipes_read_once", "examples")

PATHS = 'compiler-paths = true\ncomponents = ["nvcc", "nvrtc", "curand", "nvml"]'
JIT = "libcudart.so libnvrtc.so libnvrtc-builtins.so"
NVML = "#include <nvml.h>\nint main(void) { return !nvmlErrorString(nvmlInit()); }\n"
MAKEFILE = """
LDLIBS = -Lprefix/lib -lcudart -lnvrtc
by-cc:
\tcc jit.c $(LDLIBS) -o $@
by-nvcc:
\tnvcc $(LDFLAGS) jit.c -cudart shared -lnvrtc -o $@
"""
SETUP = """
from setuptools import Extension, setup
jit = Extension("jit", ["jit.c"], libraries=["cudart", "nvrtc"], library_dirs=["prefix/lib"])
setup(name="jit", ext_modules=[jit], py_modules=[])
"""


def search_path(program):
    found = re.search(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", run("readelf", "-d", program).stdout)
    return [directory for directory in found[1].split(":") if directory] if found else []


def test_plain_compilers_need_no_flags_and_give_no_warnings(wheels13):
    build(PATHS, wheels13, prefix="../my prefix")
    headers = "".join(f"#include <{name}>\n" for name in ("cuda_runtime.h", "cuda/std/tuple", "curand.h"))
    Path("x.cpp").write_text(headers + NVML)
    for compiler in ("g++", "clang++"):
        flags = "-std=c++17 -Wall -Wextra -pedantic -Werror -MD -lcurand -lcuda -lnvidia-ml -Wl,--trace"
        trace = Trace(f". '../my prefix/env.sh'; {compiler} x.cpp {flags} -o x")
        trace.assert_from("../my prefix", compiler="cuda_runtime.h curand.h", linker="libcuda.so")
        assert "/my prefix/share/composer/search/lib/libcurand.so" in trace.done.stdout.replace(
            "/../lib/", "/"
        )
        assert "/usr/local/" not in Path("x.d").read_text()


def test_nvcc_reads_the_same_headers_by_the_same_paths(wheels13):
    prefix = build(PATHS, wheels13)
    Path("x.cu").write_text("#include <cuda/std/tuple>\n#include <cuda_fp16.h>\n")
    assert in_prefix(prefix, "nvcc -M x.cu").stdout == run(prefix / "bin/nvcc", "-M", "x.cu").stdout


@pytest.mark.parametrize("release", ["debian", "newest"])
def test_cmake_keeps_its_include_flags_and_runpath(wheels13, release, monkeypatch):
    use("cmake", release, monkeypatch)
    prefix = build(PATHS, wheels13, prefix="../prefix").resolve()
    Path("nvml.c").write_text(NVML)
    with open("cmake/CMakeLists.txt", "a") as lists:
        lists.write("add_executable(nvml ../nvml.c)\ntarget_link_libraries(nvml PRIVATE CUDA::nvml)\n")
    in_prefix(prefix, "cmake -S cmake -B build; cmake --build build -t jit driver nvml")
    assert [Path(directory).resolve() for directory in search_path("build/jit")] == [prefix / "lib"]
    assert "stubs" not in "".join(search_path("build/driver") + search_path("build/nvml"))
    assert "[libnvidia-ml.so.1]" in run("readelf", "-d", "build/nvml").stdout
    flags = Path("build/CMakeFiles/jit.dir/flags.make").read_text()
    assert re.search(r"-isystem \S*/prefix/(targets/[^/]+/)?include\s", flags)


def test_what_is_linked_runs_with_nothing_sourced(wheels13):
    prefix = build(f"rpath = true\n{PATHS}", wheels13)
    models.write_files(".", {"Makefile": MAKEFILE, "setup.py": SETUP})
    python = torch_environment() / "bin/python"  # for its setuptools
    in_prefix(prefix, f"make jit by-cc by-nvcc; {python} setup.py build_ext --inplace")
    run(prefix / "bin/nvcc", "jit.c", "-cudart", "shared", "-lnvrtc", "-o", "inactive")
    for program in ("jit", "by-nvcc", "inactive"):
        Trace(f"./{program}").assert_from("prefix", **{program: JIT})
    load = "import ctypes, glob; exit(ctypes.CDLL(glob.glob('./jit.*.so')[0]).main())"
    Trace(f'{python} -c "{load}"').assert_from("prefix", python=JIT)
    trace = Trace("./by-cc || true")
    trace.assert_from("prefix", **{"by-cc": "libcudart.so libnvrtc.so"})
