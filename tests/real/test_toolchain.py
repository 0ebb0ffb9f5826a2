"""The main job, on NVIDIA's wheels and conda-forge's packages."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import real
from tests.support.commands import (
    PROGRAMS,
    PROJECT,
    build,
    chosen,
    composer,
    composer_json,
    fix_of,
    in_prefix,
    listing,
    run,
    tool,
    write_profile,
)
from tests.support.traces import headers_read, is_system_header, libraries_loaded

FULL = 'components = ["nvcc", "cublas", "cudnn", "nccl", "nvrtc"]'
HELLO = PROJECT / "docs/examples/hello.cu"
# Longer than any source's path, which is when gcc prefers a header's real path.
LONG = "a prefix with spaces/" + "long" * 40


def assert_works(prefix, expected, options=""):
    shutil.copy(PROGRAMS / "versions.cu", "x.cu")
    in_prefix(prefix, f"nvcc {options} x.cu -lcublas -lcudnn -lnccl -lnvrtc -o x")
    printed, loaded = libraries_loaded(prefix, "./x")
    assert printed.splitlines() == [*expected, "ptx compiled"]
    assert {os.path.dirname(path) for path in loaded} == {f"{prefix}/lib"}
    stems = {os.path.basename(path).partition(".")[0] for path in loaded}
    assert stems >= {"libcublas", "libcublasLt", "libcudnn", "libnccl", "libnvrtc", "libnvrtc-builtins"}

    read = {path for path in headers_read(prefix, "nvcc x.cu") if not is_system_header(path)} - {"x.cu"}
    assert {path for path in read if not path.startswith(f"{prefix}/include/")} == set()
    assert {"cuda_fp16.h", "cub.cuh", "cudnn.h", "host_config.h"} <= set(map(os.path.basename, read))


def test_cuda_13_from_wheels(wheels13):
    expected = ["cudart 13.0", "cublas 13.1", "cudnn 92400 for CUDA 13", "nccl 23007", "nvrtc 13.0"]
    assert_works(build(FULL, wheels13, prefix=LONG), expected)


def test_cuda_12_from_conda(conda129):
    expected = ["cudart 12.9", "cublas 12.9", "cudnn 91002 for CUDA 12", "nccl 23203", "nvrtc 12.9"]
    assert_works(build(FULL, conda129, prefix=LONG), expected)


def test_conda_compiler_with_libraries_from_wheels(conda129, wheels12):
    text = f"""
        sources = [{{ name = "conda", path = "{conda129}" }}, {{ name = "pip", path = "{wheels12}" }}]
        [components]
        nvcc = "*"
        nvrtc = "*"
        cublas = "*"
        cudnn = {{ source = "pip" }}
        nccl = "2.27"
    """
    prefix = build(text)
    assert {name for name, component in chosen(prefix).items() if component["source"] == "pip"} == {
        "cudnn",
        "nccl",
    }
    expected = ["cudart 12.9", "cublas 12.9", "cudnn 91002 for CUDA 12", "nccl 22707", "nvrtc 12.9"]
    assert_works(prefix, expected, "-DLITTLE_OF_CUB")  # test_cuda_12_from_conda compiles all of this CUB
    assert not list(prefix.glob("lib/libnccl.so.2.32*"))
    assert not list(prefix.glob("lib/libstdc++*")), "nothing here needs conda's"


def test_a_plain_tree_gives_the_files_of_the_packages_it_was_made_from(wheels13, large_files_unread):
    large_files_unread(wheels13)
    run("cp", "-rs", real.site_packages(wheels13) / "nvidia/cu13", "cuda")
    text = 'outputs = ["static"]\ncomponents = ["toolkit"]'
    from_tree = build(text, "cuda", prefix="tree")
    assert listing(from_tree) == listing(build(text, wheels13, prefix="wheels"))
    versions = {name: component["version"] for name, component in chosen(from_tree).items()}
    assert (versions["nvcc"], versions["cublas"], versions["cusparse"]) == ("13.0.88", "13.1.1.3", "12.6.3.3")
    in_prefix(from_tree, f"nvcc {HELLO} -o hello && ./hello")


def test_nvcc_needs_nothing_sourced_and_runs_only_the_prefix_tools(wheels13):
    prefix = build('components = ["nvcc"]', wheels13)
    os.symlink(prefix / "bin/nvcc", "nvcc-link")
    bare = {"PATH": "/usr/local/cuda/bin:/usr/bin:/bin"}
    for nvcc in (prefix / "bin/nvcc", "./nvcc-link"):
        assert run(nvcc, "--version", env=bare).stdout.startswith("nvcc: NVIDIA")
        settings = dict(re.findall(r"#\$ (\w+)=(.*)", run(nvcc, "--dryrun", HELLO, env=bare).stderr))
        assert os.path.normpath(settings["TOP"]) == str(prefix)
        assert "" not in settings["PATH"].split(":")

    run(tool("strace"), "-fzqq", "-e", "execve", "-o", "trace", "./nvcc-link", HELLO, "-o", "hello", env=bare)
    started = re.findall(
        r'execve\("([^"]+/(?:cicc|ptxas|nvlink|fatbinary|cudafe\+\+))"', Path("trace").read_text()
    )
    assert len(set(map(os.path.basename, started))) == 5
    assert all(path.startswith(f"{prefix}/") for path in started)
    assert "CUDA 13.0" in run("./hello", env=bare).stdout


@pytest.mark.parametrize("source", ["wheels13", "wheels12", "wheels11", "conda129"])
def test_every_library_loads_from_the_prefix(source, request):
    names = ["cudart", "nvrtc", "nvvm", "cupti", "nvtx", "cudnn", "nccl"]
    names += ["cublas", "cufft", "curand", "cusolver", "cusparse"]
    names += [] if source == "wheels11" else ["nvshmem", "nvjitlink"]
    names += ["mlx5"] if source == "conda129" else []
    prefix = build(f'outputs = ["runtime"]\ncomponents = {names}', request.getfixturevalue(source))
    optional = re.compile(r"_(mpi|pmix|shmem|ucx|libfabric" + (")" if "mlx5" in names else "|ibgda|ibdevx)"))
    libraries = {path.resolve(): path for path in prefix.glob("lib/*.so*") if not optional.search(path.name)}
    assert len(libraries) > 20
    for path in libraries.values():
        _, loaded = libraries_loaded(
            prefix, f"{sys.executable} -ISc 'import ctypes; ctypes.CDLL(\"{path}\")'"
        )
        assert {os.path.dirname(path) for path in loaded} <= {f"{prefix}/lib"}

    files = listing(prefix)
    assert not [path for path in files if re.search(r"include|stubs|\.(h|a)$", path)]
    bare = {os.path.basename(path) for path in files if path.endswith(".so")}
    assert {name for name in bare if not re.search("nvperf|checkpoint|pcsampling|rdmav", name)} == set()


def test_libstdcxx_is_brought_only_for_the_library_that_needs_it(conda129):
    profile = write_profile('components = ["nccl"]', conda129)
    findings = composer_json("build", profile, "-o", "nccl")["findings"]
    host = run(tool("g++"), "-print-file-name=libstdc++.so").stdout.strip()
    host_is_too_old = b"CXXABI_1.3.15" not in Path(host).read_bytes()
    said = [
        finding
        for finding in findings
        if finding["code"] == "library-brought" and "libstdc++" in finding["message"]
    ]
    assert bool(said) == Path("nccl/lib/libstdc++.so.6").exists() == host_is_too_old
    assert not list(build('components = ["cublas"]', conda129).glob("lib/libstdc++*"))


def test_stubs_link_but_are_on_no_run_time_path(conda129):
    prefix = build('components = ["nvcc", "nvml", "cublas"]', conda129)
    Path("x.cu").write_text(
        "#include <cuda.h>\n#include <nvml.h>\nint main() { return cuInit(0) + nvmlInit(); }"
    )
    in_prefix(prefix, "nvcc x.cu -lcuda -lnvidia-ml -o x")
    assert "stubs" not in run("readelf", "-d", "x").stdout
    naming = {
        line.partition("=")[0] for line in in_prefix(prefix, "env").stdout.splitlines() if "/stubs" in line
    }
    assert naming == {"LIBRARY_PATH", "_COMPOSER_TAIL_LIBRARY_PATH"}  # only the linker reads it
    assert not [path for path in prefix.glob("lib/*.so*") if "stubs" in path.resolve().parts]
    assert not list(prefix.glob("lib/libcuda.so*"))


def test_gcc_never_reads_the_header_of_a_package_that_was_not_chosen(wheels13):
    drifted = real.install_wheels("d", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.2.86")
    prefix = build('[components]\ncudart = "*"\ncrt = "13.0"', drifted, wheels13, prefix=LONG)
    assert chosen(prefix)["cudart"]["source"] == str(drifted)
    Path("x.cpp").write_text("#include <cuda_runtime.h>\n#include <cuda_fp16.h>\n#include <driver_types.h>\n")
    read = headers_read(prefix, f"{tool('g++')} -isystem '{prefix}/include' x.cpp")
    crt = {os.path.realpath(path) for path in read if "/crt/" in path}
    assert crt
    assert all(path.startswith((str(wheels13), str(prefix))) for path in crt)
    assert (prefix / "include/cudaGL.h").is_symlink(), "only the headers that would leak are copies"


@pytest.mark.parametrize("mode", ["copy", "hardlink"])
def test_a_copied_prefix_compiles_after_its_source_is_gone(mode):
    venv = real.install_wheels("venv", "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]==13.0.3")
    prefix = build('components = ["nvcc"]', venv, options=["--mode", mode])
    shutil.rmtree(venv)
    assert all(path.resolve(strict=True).is_relative_to(prefix) for path in prefix.rglob("*"))
    assert "CUDA 13.0" in in_prefix(prefix, f"nvcc {HELLO} -o hello && ./hello").stdout


def test_nvcc_from_pip_alone_is_refused_with_a_command_that_repairs_it(monkeypatch):
    run(sys.executable, "-m", "venv", ".venv")
    monkeypatch.setenv("PATH", f"{Path('.venv/bin').absolute()}:{os.environ['PATH']}")
    real.fetch("pip", "install", "nvidia-cuda-nvcc==13.0.88")
    profile = write_profile('components = ["nvcc"]', ".venv", path="train.toml")

    refusal = composer("build", profile, status=1)
    assert "train.toml asks for nvcc 13.0.88 (.venv), which needs" in refusal.stderr
    for name in ("nvvm", "crt", "cudart"):
        assert re.search(rf"\n  {name} +13\.0 +found 13\.[1-9][\d.]+ in \.venv\n", refusal.stderr)
    assert re.search(r"\n  cccl +not found\n", refusal.stderr)
    assert sorted(os.listdir()) == [".venv", "train.toml"]
    assert re.fullmatch(r"pip install( '[^' ]+'){4}", fix_of(refusal))

    real.fetch("sh", "-c", fix_of(refusal))
    composer("build", profile)
    assert "CUDA 13.0" in in_prefix("./train.prefix", f"nvcc {HELLO} -o hello && ./hello").stdout


def test_cusparse_needs_the_nvjitlink_of_its_own_release(wheels12):
    venv = real.install_wheels("venv", "nvidia-cusparse-cu12==12.5.10.65", "nvidia-nvjitlink-cu12==12.4.127")
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["cusparse"]', "venv")
    refusal = composer("build", profile, status=1)
    assert "found 12.4.127 in venv: cusparse 12.5.10.65 was built with CUDA 12.9" in refusal.stderr
    assert "'nvidia-nvjitlink-cu12>=12.9,<13'" in fix_of(refusal) or "12==12.9.*" in fix_of(refusal)
    assert chosen(profile, "--source", venv, "--source", wheels12)["nvjitlink"]["version"] == "12.9.86"
