"""conda-forge's and Debian's real compilers, build tools and MPI, in prefixes and in roots."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import debian, howto, models, real
from tests.support.applications import PLATFORM
from tests.support.commands import (
    COMPOSER,
    PROJECT,
    build,
    chosen,
    composer,
    composer_json,
    in_prefix,
    run,
    tool,
    unshare,
    write_profile,
)

PAGE = howto.Page("how-to/toolchain.md")
HELLO = PROJECT / "docs/examples/hello.cu"
TOOLCHAIN_PROGRAM = re.compile(
    r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang.*|cc1.*|collect2|as|ld(\..*)?|ar|cmake|ninja|nvcc)(-\d+)?"
)
VERSION = "#include <iostream>\nint main() { std::cout << __VERSION__; }\n"


@pytest.fixture(scope="session")
def toolchain():
    compiler = (f"gxx_{PLATFORM}=13", f"sysroot_{PLATFORM}=2.28")
    cuda = ("cuda-version=12.9", "cuda-nvcc-impl", "cuda-cccl", "nccl=2.32.3")
    return real.conda("toolchain", *compiler, *cuda, "cmake", "ninja", "openmpi")


@pytest.fixture(autouse=True)
def mpi_anywhere(monkeypatch):
    """Let Open MPI 4 and 5 start two ranks as root, and on one core."""
    allow = ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe")
    for name in allow:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")


def traced(script):
    """Return a script's output, and the programs and files that its `composer run` commands used.

    composer itself is not traced: it searches the machine whenever another test has outdated its plan.
    """
    strace = f"{tool('strace')} --seccomp-bpf -fzqq -e trace=openat,execve -A -o trace.log"
    done = run("bash", "-ec", script.replace(" -- ", f" -- {strace} "), env=howto.with_composer(os.environ))
    log = Path("trace.log").read_text()
    return (
        done.stdout,
        set(re.findall(r'execve\("([^"]+)"', log)),
        set(re.findall(r'openat\(\w+, "([^"]+)"', log)),
    )


def assert_two_ranks(output):
    assert sorted(re.findall(r"rank (\d) of 2 has NCCL 2\d{4}", output)) == ["0", "1"]


def test_the_how_to_takes_no_header_compiler_or_linker_from_the_machine(toolchain, monkeypatch):
    monkeypatch.setenv("CONDA_PREFIX", str(toolchain))
    howto.copy_example("toolchain")
    models.write_files(".", PAGE.files)
    composer("build")
    prefix = Path("cuda.prefix").absolute()
    output, programs, opened = traced(PAGE.script())
    assert "C++ by gcc 13, CUDA by gcc 13\n" in output
    assert_two_ranks(output)
    used = {path for path in programs if TOOLCHAIN_PROGRAM.fullmatch(os.path.basename(path))}
    assert {"cc1plus", "ld", "as", "cmake", "ninja"} <= set(map(os.path.basename, used))
    assert not [path for path in used if not path.startswith(f"{prefix}/")]
    built_from = {path for path in opened if path.endswith((".h", ".hpp", ".o", ".a")) or "/include/" in path}
    assert {"stdio.h", "format", "cuda_runtime.h", "mpi.h", "crti.o"} <= set(
        map(os.path.basename, built_from)
    )
    assert not [path for path in built_from if os.path.realpath(path).startswith("/usr/")]
    assert f"libstdc++.so.6 => {prefix}/lib/compiler/" in run("ldd", "build/mixed").stdout
    assert run(prefix / "bin/mpicxx", "-show").stdout.startswith(f"{prefix}/bin/g++ -I{prefix}/include ")
    composer("check")


def test_two_machines_write_one_lock(toolchain):
    text = 'tools = ["ninja"]\ncomponents = ["nvcc", "gcc"]'
    for name, path in (("one", os.environ["PATH"]), ("another place", f"{toolchain}/bin:/bin")):
        os.mkdir(name)
        profile = write_profile(text, toolchain, path=f"{name}/cuda.toml")
        machine = os.environ | {"PATH": path, "COMPOSER_CACHE": os.path.abspath(f"{name}/cache")}
        run(*COMPOSER, "lock", profile, env=machine, cwd="/" if name == "one" else name)
    assert Path("one/cuda.lock").read_text() == Path("another place/cuda.lock").read_text()
    assert f'sysroot_{PLATFORM} = "2.28"' in Path("one/cuda.lock").read_text()


def test_a_copy_works_without_its_source(toolchain, wheels13):
    text = 'tools = ["cmake", "ninja"]\ncomponents = ["gcc", "openmpi", "nccl", "nvshmem"]'
    prefix = build(text, wheels13, toolchain, prefix="a copy", options=["--mode", "copy"])
    howto.copy_example("toolchain")
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nadd_executable(ranks ranks.cpp)\n"
        "target_link_libraries(ranks nccl)\n"
    )
    script = f"""
        mount -t tmpfs none '{real.CACHE}'
        . "$0/env.sh"
        CXX=mpicxx cmake -S . -B build -G Ninja && cmake --build build
        mpirun -n 2 build/ranks
        for name in bootstrap_mpi bootstrap_shmem transport_ucx transport_libfabric transport_ibgda; do
          ldd -r "$0/lib/nvshmem_$name.so.3"
        done
    """
    output = run(*unshare("--map-root-user", "--mount"), "sh", "-ec", script, prefix).stdout
    assert_two_ranks(output)
    assert f"libmpi.so.40 => {prefix}/lib/" in output
    assert not re.search("not found|undefined symbol", output)
    assert not list(prefix.glob("include/**/*.rst"))
    shutil.rmtree(prefix)


def test_an_exported_toolchain_builds_after_it_is_unpacked_and_moved(toolchain):
    text = 'tools = ["cmake", "ninja"]\ncomponents = ["nvcc", "gcc", "openmpi", "nccl"]'
    composer("export", write_profile(text, toolchain), "--format", "prefix", "-o", "toolchain.tar")
    howto.copy_example("toolchain")
    script = f"""
        mount -t tmpfs none '{real.CACHE}'
        mount -t tmpfs none /usr/include
        mkdir first && tar -xf toolchain.tar -C first --no-same-owner && rm toolchain.tar
        sh first/share/composer/relocate
        mv first in-the-second-place && sh in-the-second-place/share/composer/relocate
        . in-the-second-place/env.sh
        cmake -S . -B build -G Ninja && cmake --build build && build/mixed
        mpicxx ranks.cpp -lnccl -o ranks && mpirun -n 2 ./ranks
    """
    output = run(*unshare("--map-root-user", "--mount"), "bash", "-ec", script).stdout
    assert "C++ by gcc 13, CUDA by gcc 13\n" in output
    assert_two_ranks(output)
    assert not run("grep", "-rlF", "not-yet-relocated", "in-the-second-place", status=1).stdout
    composer("check", "in-the-second-place")
    shutil.rmtree("in-the-second-place")


def test_a_clone_fetches_the_locked_compiler_and_makes_a_root_with_it(toolchain):
    Path(".venv").symlink_to(toolchain)
    composer("lock", write_profile('tools = ["ninja"]\ncomponents = ["gcc"]', ".venv"))
    Path(".venv").unlink()
    models.write_files(".", {"version.cpp": VERSION})
    script = "c++ version.cpp && ./a.out && ninja --version"
    assert run(*COMPOSER, "run", "--fetch", "--locked", "--", "sh", "-c", script).stdout.startswith("13.")
    inside = run(
        *COMPOSER, "run", "--sandbox", "--", "sh", "-c", f"! test -e /usr/include/stdio.h && {script}"
    )
    assert inside.stdout.startswith("13.")
    composer("export", "--format", "sbom", "-o", "sbom.json")
    sbom = json.dumps(json.loads(Path("sbom.json").read_text()))
    assert all(f"pkg:conda/{name}" in sbom for name in ("gxx_impl", "sysroot", "binutils_impl", "ninja"))


@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_debians_compiler_is_the_one_that_its_old_nvcc_accepts(family):
    tool("g++-11"), tool("clang++-19")
    prefix = build(f'components = ["nvcc", "{family}"]', debian.toolkit_root(), "/")
    assert chosen(prefix)[family]["version"].startswith({"gcc": "11.", "clang": "14."}[family])
    trace = in_prefix(prefix, f"nvcc '{HELLO}' -Xlinker --trace").stdout
    assert f"{prefix}/opt/{family}/" in next(
        line for line in trace.splitlines() if line.endswith("libc.so.6")
    )
    composer("check", prefix)


def test_the_stub_is_made_with_no_compiler_on_the_machine(toolchain, wheels13, monkeypatch):
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "/nonexistent")
        prefix = build('components = ["cudart", "gcc"]', wheels13, toolchain)
    in_prefix(prefix, f"cc -I$CUDA_HOME/include '{PROJECT}/docs/examples/driver.c' -lcuda")
    assert "libcuda.so.1" in run(prefix / "bin/readelf", "-d", "a.out").stdout


def test_debians_package_files_give_mpi_and_cmake(wheels13):
    mpi = (
        "libopenmpi3",
        "libopenmpi-dev",
        "openmpi-bin",
        "openmpi-common",
        "libucx0",
        "libpmix2",
        "libfabric1",
    )
    libraries = (
        "libhwloc15",
        "libevent-core-2.1-7",
        "libevent-pthreads-2.1-7",
        "libpsm2-2",
        "libpsm-infinipath1",
    )
    rdma = ("libibverbs1", "ibverbs-providers", "librdmacm1", "libnl-3-200", "libnl-route-3-200", "libnuma1")
    files = real.debs("openmpi", *mpi, *libraries, *rdma, "libmunge2", "cmake", "cmake-data")
    prefix = build('tools = ["cmake"]\ncomponents = ["openmpi", "nccl"]', files, wheels13)
    howto.copy_example("toolchain")
    assert_two_ranks(in_prefix(prefix, "mpicxx ranks.cpp -lnccl && mpirun -n 2 ./a.out").stdout)
    Path("root.cmake").write_text("message(${CMAKE_ROOT})")
    assert run(prefix / "bin/cmake", "-P", "root.cmake").stderr.startswith(f"{prefix}/opt/cmake/share/")
    assert not [found for found in composer_json("check", prefix)["findings"] if found["severity"] != "note"]
