"""What the host's compiler finds in a prefix with no flags, and what it records for run time."""

import os
import re
from pathlib import Path

import pytest

from tests.support import cuda, models
from tests.support.commands import build, composer, composer_json, in_prefix, listing, run, tool

pytestmark = pytest.mark.usefixtures("recipes_read_once")

COMPONENTS = 'components = ["cudart", "nccl"]\n'
PATHS = f"compiler-paths = true\n{COMPONENTS}"
RPATH = f"rpath = true\n{PATHS}"
VARIABLES = {"C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LDFLAGS", "LD_RUN_PATH"}
MAIN = "int main(void) { return 0; }\n"


@pytest.fixture(autouse=True)
def no_flags(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def site():
    """A model of CUDA 13's wheels, with CCCL in its own directory and a header that draws a warning."""
    cuda.install("site", 13, crt="13.0.88")
    cuda.install("site", 13, nccl="2.30.7", extra={"include/nccl_device.h": '#include "stray.h"\n'})
    cccl = dict.fromkeys(("cub/cub.cuh", "thrust/version.h"), "") | {"cuda/std/tuple": "static int unused;\n"}
    placed = {f"nvidia/cu13/include/cccl/{path}": text for path, text in cccl.items()}
    models.wheel("site", "nvidia-cuda-cccl", "13.0.85", placed)
    files = cuda.files("cudart", "13.0.96", 13) | {"include/cuda.h": "// CUresult CUDAAPI cuInit(int);\n"}
    placed = {f"nvidia/cu13/{path}": content for path, content in files.items()}
    return models.wheel("site", "nvidia-cuda-runtime", "13.0.96", placed)


def header_read(prefix, name, command="g++ -xc++"):
    """Return the real path of the file that `#include <name>` opens."""
    done = in_prefix(prefix, f"{command} -Wall -Werror -H -c -o x.o -", input=f"#include <{name}>\n")
    return Path(done.stderr.splitlines()[0].removeprefix(". ")).resolve()


def library_linked(prefix, name, compiler="gcc"):
    done = in_prefix(prefix, f"{compiler} -xc - -l{name} -Wl,--trace", input=MAIN)
    return Path(next(line for line in done.stdout.splitlines() if f"lib{name}." in line)).resolve()


def search_path(program):
    return re.findall(r"\((RPATH|RUNPATH)\).*\[(.*)\]", run("readelf", "-d", program).stdout)


def variables(prefix):
    found = composer_json("env", prefix)
    return {name: value for name, value in found.get("variables", found).items() if name in VARIABLES}


@pytest.mark.parametrize(
    ("compiler", "mode"), [("gcc", "symlink"), ("gcc", "hardlink"), ("gcc", "copy"), ("clang++", "symlink")]
)
def test_no_flags_are_needed(site, compiler, mode):
    compiler = tool(compiler)
    prefix = build(PATHS, site, prefix="Zoé prefix", options=("--mode", mode))
    for language, path in (
        ("c", "cuda_runtime.h"),
        ("c++", "cuda_runtime.h"),
        ("c++", "cccl/cuda/std/tuple"),
    ):
        read = header_read(prefix, path.removeprefix("cccl/"), f"{compiler} -x{language}")
        assert read == (prefix / "include" / path).resolve()
    assert library_linked(prefix, "nccl", compiler) == (prefix / "lib/libnccl.so").resolve()
    assert library_linked(prefix, "cuda", compiler) == prefix / "lib/stubs/libcuda.so"
    assert search_path("a.out") == []
    composer("check", prefix)


def test_gcc_takes_the_prefixs_library_before_the_systems(site):
    prefix = build(PATHS, site)
    models.write_files("system/usr/lib", {"libnccl.so": models.library("libnccl.so.2")})
    script = "gcc --sysroot=system -print-file-name=libnccl.so"
    assert "system/" in run("sh", "-c", script).stdout
    assert Path(in_prefix(prefix, script).stdout.strip()).resolve() == (prefix / "lib/libnccl.so").resolve()


def test_without_the_key_only_nested_headers_and_stubs_are_found(site):
    prefix = build(COMPONENTS, site)
    assert header_read(prefix, "cuda/std/tuple") == (prefix / "include/cccl/cuda/std/tuple").resolve()
    assert library_linked(prefix, "cuda") == prefix / "lib/stubs/libcuda.so"
    assert "nccl" not in "".join(listing(prefix / "share/composer/search"))


def test_without_the_key_the_users_variables_win(site, monkeypatch):
    models.write_files("own", {"cuda/std/tuple": "", "libcuda.so": models.library("libcuda.so.1")})
    for name in ("CPLUS_INCLUDE_PATH", "LIBRARY_PATH"):
        monkeypatch.setenv(name, os.path.abspath("own"))
    prefix = build(COMPONENTS, site)
    assert header_read(prefix, "cuda/std/tuple") == Path("own/cuda/std/tuple").resolve()
    assert library_linked(prefix, "cuda") == Path("own/libcuda.so").resolve()


@pytest.mark.parametrize("profile", [COMPONENTS, PATHS])
def test_the_order_of_the_users_flags_holds(site, profile):
    prefix = build(profile, site)
    models.write_files("own", {"nccl.h": "", "cuda/std/tuple": ""})
    for flag in ("-I", "-isystem"):
        assert header_read(prefix, "nccl.h", f"g++ -xc++ {flag} own") == Path("own/nccl.h").resolve()
        command = f"g++ -xc++ -I prefix/include {flag} own"
        assert header_read(prefix, "cuda/std/tuple", command) == Path("own/cuda/std/tuple").resolve()
        assert header_read(prefix, "nccl.h", command) == (prefix / "include/nccl.h").resolve()


def test_a_header_does_not_pull_in_a_neighbour_that_was_not_chosen(site):
    models.write_files(site, {"nvidia/nccl/include/stray.h": ""})
    prefix = build(PATHS, site, prefix="a-prefix-with-a-long-path")
    done = in_prefix(prefix, "gcc -xc -fsyntax-only -", input="#include <nccl_device.h>\n", status=1)
    assert "stray.h: No such file" in done.stderr


@pytest.mark.parametrize("name", ["my prefix", "Zoé's"])
def test_cmake_still_finds_the_systems_libraries(site, name):
    prefix = build(PATHS, site, prefix=name)
    notes = {finding["code"] for finding in composer_json("build", "profile.toml", "-o", name)["findings"]}
    assert ("library-path-not-set" in notes) == ("'" in name)
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(x C)\nfind_library(M m REQUIRED)\n"
    Path("CMakeLists.txt").write_text(lists + 'message("${CMAKE_C_IMPLICIT_LINK_LIBRARIES}")\n')
    assert ";c;" in in_prefix(prefix, f"{tool('cmake')} -B build").stderr


def test_the_profile_can_drop_or_extend_each_variable(site):
    env = '[env]\nC_INCLUDE_PATH = false\nLIBRARY_PATH = { prepend = "/own" }\nLDFLAGS = { append = "-s" }'
    prefix = build(RPATH + env, site)
    found = variables(prefix)
    assert found.keys() == VARIABLES - {"C_INCLUDE_PATH"}
    assert found["LIBRARY_PATH"] == f"/own:{prefix}/share/composer/search/lib:{prefix}/lib/stubs"
    assert found["LDFLAGS"] == f"-Xlinker -rpath={prefix}/lib -Xlinker --disable-new-dtags -s"


def test_a_runtime_prefix_has_only_the_rpath(site):
    assert variables(build(f'outputs = ["runtime"]\n{RPATH}', site)).keys() == {"LDFLAGS", "LD_RUN_PATH"}


@pytest.mark.parametrize("name", ["prefix", "Zoé,prefix (1)"])
def test_make_records_the_library_directory_and_no_stubs(site, name):
    prefix = build(RPATH, site, prefix=name)
    rules = "LDLIBS = -lnccl -lcuda\nby-hand:\n\tcc implicit.c $(LDLIBS) -o $@\n"
    models.write_files(".", {"implicit.c": MAIN, "Makefile": rules})
    in_prefix(prefix, f"{tool('make')} implicit by-hand")
    assert search_path("implicit") == [("RPATH", f"{prefix}/lib")]
    assert [directories for _, directories in search_path("by-hand")] == [f"{prefix}/lib"]
