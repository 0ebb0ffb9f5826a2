"""Follow each how-to with the real tool, while another toolkit is in reach."""

import os
from pathlib import Path

import pytest

from tests.support.commands import build, in_prefix, tool
from tests.support.consumers import Trace, examples, use  # noqa: F401

pytestmark = pytest.mark.usefixtures("examples")

JIT = {
    "compiler": "cuda_runtime_api.h nvrtc.h",
    "linker": "libcudart.so libnvrtc.so",
    "jit": "libcudart.so libnvrtc.so libnvrtc-builtins.so",
}


def test_the_trace_catches_a_build_that_uses_the_other_toolkit(wheels13):
    build('components = ["nvcc"]', wheels13)
    with pytest.raises(AssertionError, match=r"cuda_runtime\.h"):
        Trace("nvcc -E hello.cu").assert_from("prefix", compiler="")


@pytest.fixture
def without_accents(examples, wheels13, monkeypatch):  # noqa: F811
    """Meson cannot read what pkgconf makes of an accent: see docs/reference/limits.md."""
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("Zoe's work")))
    os.symlink(wheels13, ".venv")
    tool("ninja")


@pytest.mark.parametrize("release", ["debian", "newest"])
def test_meson(without_accents, release, monkeypatch):
    use("meson", release, monkeypatch)
    trace = Trace.of_page("meson")
    trace.assert_from("cuda.prefix", **JIT)
    assert "NVRTC_SUCCESS" in trace.done.stdout


def test_meson_with_the_native_file_alone(without_accents):
    build('components = ["nvcc", "nvrtc"]', ".venv")
    project = Path("meson/meson.build")
    project.write_text(project.read_text().partition("# This one is Meson's own")[0])
    native = '--native-file "$PWD/prefix/share/composer/meson.ini"'
    trace = Trace(f"{tool('meson')} setup build meson {native}; ninja -C build jit")
    trace.assert_from("prefix", compiler="cuda_runtime.h nvrtc.h", linker=JIT["linker"])


@pytest.mark.parametrize("source", ["wheels13", "conda129"])
def test_pkg_config(source, request):
    tool("pkg-config")
    os.symlink(request.getfixturevalue(source), ".venv")
    Trace.of_page("pkg-config").assert_from("cuda.prefix", **JIT)
    driver = Trace('. cuda.prefix/env.sh; eval "cc driver.c $(pkg-config --cflags --libs cuda)"')
    driver.assert_from("cuda.prefix", compiler="cuda.h", linker="libcuda.so")


def test_every_pc_file_links_and_nvidias_names_are_there(conda129):
    names = [
        "cublas",
        "cufft",
        "curand",
        "cusolver",
        "cusparse",
        "nvjitlink",
        "nvml",
        "nvrtc",
        "nccl",
        "mlx5",
    ]
    prefix = build(f"components = {names}", conda129)
    ours = {path.stem for path in prefix.glob("lib/pkgconfig/*.pc")}
    assert ours >= {path.stem for path in conda129.glob("lib/pkgconfig/*-12.9.pc")} | {"nccl", "libmlx5"}
    assert not [name for name in ours if "stdc++" in name or "rdmav" in name]
    Path("empty.c").write_text("int main(void) { return 0; }")
    trace = Trace(f'. prefix/env.sh; eval "cc empty.c $(pkg-config --libs {" ".join(ours)})"')
    trace.assert_from("prefix", linker="libcublas.so libcublasLt.so libcuda.so")
    versions = in_prefix(prefix, "pkg-config --modversion cufft-12.9; pkg-config --modversion cufft").stdout
    assert versions.startswith("12.9\n11.4.")


def test_clang(conda129):
    tool("clang++-19")
    os.symlink(conda129, "cuda12")
    trace = Trace.of_page("clang")
    trace.assert_from(
        "clang.prefix", compiler="cuda.h curand libdevice", linker="libcudart.so", hello="libcudart.so.12"
    )
    assert "built with CUDA 12.9" in trace.done.stdout


def test_cargo(conda129):
    tool("cargo")
    os.symlink(conda129, ".venv")
    trace = Trace.of_page("cargo")
    trace.assert_from("cuda.prefix", linker="libcudart.so", example="libcudart.so.12")
    assert trace.done.stdout.endswith("nvcc 12.9, runtime 12090\n")
