"""The shipped recipes, held against NVIDIA's, conda-forge's and Debian's real packages."""

import os
import shutil
from pathlib import Path

import pytest

from composer.inventory.inventory import find_unclaimed
from tests.support import debian, packaging, real
from tests.support.commands import (
    PROGRAMS,
    build,
    chosen,
    composer,
    in_prefix,
    listing,
    run,
    tool,
    write_profile,
)
from tests.support.layouts import inventory
from tests.support.traces import headers_read, is_system_header, libraries_loaded

MODES = ("symlink", "copy")
ASK_NCCL = """
import ctypes
version = ctypes.c_int()
ctypes.CDLL('libnccl.so.2').ncclGetVersion(ctypes.byref(version))
print(version.value)
"""


@pytest.fixture(scope="session")
def debian_toolkit():
    return debian.toolkit_root()


@pytest.mark.parametrize(
    "name", ["wheels11", "wheels12", "wheels13", "conda129", "conda132", "debian_toolkit"]
)
def test_no_real_file_is_unclaimed_without_a_reason(name, request):
    found = inventory(request.getfixturevalue(name))
    assert [
        (unclaimed.package.name, unclaimed.path)
        for unclaimed in find_unclaimed(found)
        if not unclaimed.reason
    ] == []


@pytest.mark.parametrize("name", ["wheels11", "wheels12", "wheels13", "conda129", "conda132"])
def test_every_real_cuda_package_with_files_has_a_recipe(name, request):
    found = inventory(request.getfixturevalue(name))
    (source,) = found.sources
    matched = {match.package for match in found.readable_matches(source)}
    names = ("nvidia", "cuda", "libcu", "libnv", "libnpp", "cutensor", "nccl", "nsight")
    strays = [
        package
        for package in source.contents.packages
        if package.name.startswith(names) and package not in matched
    ]
    payload = [file.path for stray in strays for file in stray.files]
    assert [path for path in payload if {"bin", "include", "lib"} & set(path.split("/"))] == []


@pytest.mark.parametrize("within", ["", "usr/lib/cuda"])
def test_a_program_builds_from_debians_toolkit(debian_toolkit, within):
    """Through the dpkg database, and through the decoy that CUDA_HOME often names."""
    prefix = build('components = ["toolkit"]', debian_toolkit / within)
    shutil.copy(PROGRAMS / "debian.cu", "x.cu")
    nvcc = f"nvcc -ccbin {tool('g++-11')} x.cu"
    in_prefix(prefix, f"{nvcc} -lcublas -lnvrtc -o x")
    printed, loaded = libraries_loaded(prefix, "./x")
    assert printed == "cudart 11080 cublas 11 nvrtc 11.8\n"
    assert {os.path.dirname(path) for path in loaded} == {f"{prefix}/lib"}
    read = {path for path in headers_read(prefix, nvcc) if not is_system_header(path)} - {"x.cu"}
    assert {path for path in read if not path.startswith(f"{prefix}/include/")} == set()
    assert {"cub.cuh", "cuda_fp16.h", "host_config.h"} <= set(map(os.path.basename, read))
    assert (debian_toolkit / "usr/include/zlib.h").exists()
    assert not {"include/zlib.h", "include/zconf.h", "bin/gcc", "lib/libz.a"} & listing(prefix)
    assert (prefix / "bin/nvcc.real").resolve() == debian_toolkit / "usr/lib/nvidia-cuda-toolkit/bin/nvcc"
    assert chosen(prefix)["curand"]["version"] == "10.3.0.86"


@pytest.mark.parametrize("mode", MODES)
def test_the_tools_start(conda132, mode, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())  # ncu copies its sections there
    prefix = build(
        'components = ["nsight-compute", "sanitizer", "gdb", "compat"]', conda132, options=["--mode", mode]
    )
    assert "ComputeWorkloadAnalysis" in run(prefix / "bin/ncu", "--list-sections").stdout
    assert run(prefix / "bin/cuda-gdb", "-batch", "-ex", "print 6 * 7").stdout == "$1 = 42\n"
    # To start another program it needs its helpers, and a driver's library to load.
    with_driver = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/compat"}
    checked = run(prefix / "bin/compute-sanitizer", tool("echo"), "started", status=None, env=with_driver)
    assert "started\n" in checked.stdout
    shutil.rmtree(prefix)


@pytest.mark.parametrize("mode", MODES)
def test_gds_tools_start_on_the_compat_driver_once_a_profile_opts_in(mode):
    source = real.conda("gds", "cuda-version=13.2", "gds-tools", "cuda-compat")
    text = 'components = ["gds-tools", "compat"]\nenv.LD_LIBRARY_PATH = { prepend = "${prefix}/compat" }'
    prefix = build(text, source, options=["--mode", mode])
    printed, loaded = libraries_loaded(prefix, "gdscheck -h")
    assert "Usage: gdscheck" in printed
    assert f"{prefix}/compat/libcuda.so.1" in loaded
    assert not list(prefix.glob("lib/libcuda.*"))
    shutil.rmtree(prefix)


@pytest.mark.parametrize("mode", MODES)
def test_nsys_starts(mode, monkeypatch):
    def make(root):
        packaging.dpkg_install(root, *real.debs("nsys", "nsight-systems-target").glob("*.deb"))

    monkeypatch.setenv("HOME", os.getcwd())
    prefix = build(
        'components = ["nsight-systems"]', real.cached("nsys-root", (), make), options=["--mode", mode]
    )
    assert "Nsight Systems version 2022" in run(prefix / "bin/nsys", "--version").stdout
    shutil.rmtree(prefix)


@pytest.mark.parametrize(("first", "last"), [(12, 13), (13, 12)])
def test_of_two_nccl_wheels_only_the_one_on_disk_is_offered(first, last):
    wheels = {12: "nvidia-nccl-cu12==2.27.7", 13: "nvidia-nccl-cu13==2.30.7"}
    for major in (first, last):
        venv = real.install_wheels("venv", wheels[major])
    text = 'outputs = ["runtime"]\ncomponents = ["nccl"]\n'
    built = composer("build", write_profile(text, venv), "-o", "prefix", "--verbose")
    assert f"on disk is nvidia-nccl-cu{last}'s" in built.stderr
    assert chosen("prefix")["nccl"]["version"] == wheels[last].partition("==")[2]
    printed, _ = libraries_loaded(Path("prefix").absolute(), f'{venv}/bin/python -c "{ASK_NCCL}"')
    assert printed == {12: "22707\n", 13: "23007\n"}[last]

    refusal = composer("build", write_profile(f'cuda = "{first}"\n{text}', venv), status=1).stderr
    assert f"was overwritten by nvidia-nccl-cu{last}" in refusal
    assert wheels[first] in refusal.rpartition("fix: ")[2]


def test_wheels_can_be_linked_against(wheels13):
    prefix = build('components = ["cudart"]', wheels13)
    Path("x.c").write_text("int cudaDeviceReset(void); int main() { return cudaDeviceReset(); }")
    linked = run(tool("gcc"), "x.c", f"-L{prefix}/lib64", "-lcudart", "-Wl,--trace").stdout
    assert f"{prefix}/lib64/libcudart.so" in linked.split()
