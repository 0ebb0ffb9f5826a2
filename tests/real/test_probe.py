"""`composer probe` and its how-to, on NVIDIA's real files."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from composer.host.driver import find_driver
from tests.support import drivers, models, real
from tests.support.commands import build, composer_json, run, tool, unavailable
from tests.support.drivers import available
from tests.support.howto import Page, copy_example, with_composer


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))


@pytest.fixture
def driverless():
    if find_driver().driver:
        pytest.skip("this machine has a driver")


def test_nvidias_stub_is_no_driver_and_hides_one(conda129, monkeypatch, no_toolkit, driverless):
    os.mkdir("lib")
    shutil.copy(conda129 / "lib/stubs/libcuda.so", "lib/libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    answers = composer_json("probe")
    assert available(answers) == set()
    assert "lib/libcuda.so.1 (a stub)" in answers["driver"]["reason"]

    models.tree(".", drivers.installed("driver", "580.65.06"))
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib:driver")
    assert available(composer_json("probe")) == {"driver"}
    call = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    assert run(sys.executable, "-c", call, timeout=60).stdout == "34\n", "which is what a program gets"


def test_nvidias_real_driver_library_answers(conda132, monkeypatch, no_toolkit, driverless):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(conda132 / "cuda-compat"))
    answers = composer_json("probe")
    assert (available(answers), answers["driver"]["cuda"]) == ({"driver"}, "13.2")
    assert "error 100 from cuInit" in answers["device"]["reason"]


def test_a_real_nvcc_whose_parts_drifted_is_absent(monkeypatch):
    venv = real.install_wheels("venv", "nvidia-cuda-nvcc==13.0.88")
    monkeypatch.setenv("CUDA_HOME", str(real.site_packages(venv) / "nvidia/cu13"))
    assert "cannot compile" in composer_json("probe", "--require", "toolkit", status=1)["toolkit"]["reason"]


def test_a_prefix_is_asked_in_its_own_environment(wheels13, no_toolkit):
    prefix = build('components = ["nvcc"]', wheels13, prefix="a prefix")
    answer = composer_json("probe", prefix, "--require", "toolkit")["toolkit"]
    assert (answer["version"], answer["root"]) == ("13.0.88", str(prefix))
    assert answer["library_directory"] == f"{prefix}/lib"
    runtime = build('outputs = ["runtime"]\ncomponents = ["cudart"]', wheels13)
    assert composer_json("probe", runtime)["toolkit"]["reason"] == f"the prefix {runtime} has no nvcc"


@pytest.fixture
def cargo():
    if run(tool("cargo"), "--version", status=None).returncode:
        unavailable("cargo has no toolchain")
    copy_example("optional-cuda")


@pytest.fixture
def reader(wheels13):
    """The environment of someone whose active venv has CUDA and pytest."""
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    return os.environ | {"VIRTUAL_ENV": str(wheels13), "PATH": path}


def test_the_page_for_cargo(cargo, reader, driverless):
    page = Page("how-to/optional-cuda.md")
    assert page.follow("Cargo", env=reader).stdout == page.blocks("text", "Cargo")[0]
    told = "".join(output.read_text() for output in Path("target/debug/build").glob("*/output"))
    assert f"rustc-link-search=native={Path('toolkit.prefix/lib').absolute()}\n" in told


def test_cargo_notices_a_toolkit_that_appears_and_then_rests(cargo, conda129, no_toolkit):
    def cargo_run():
        return run("cargo", "run", env=with_composer(os.environ), timeout=600)

    assert "built without CUDA: CUDA_HOME is" in cargo_run().stdout
    build('components = ["nvcc"]', conda129, prefix="cuda")
    assert "built with CUDA 12.9" in cargo_run().stdout
    assert "Compiling" not in cargo_run().stderr


def test_the_page_for_pytest_and_cmake(reader, driverless):
    tool("cmake")
    printed = Page("how-to/optional-cuda.md").follow("pytest", "CMake", env=reader).stdout
    assert "1 passed, 1 skipped" in printed
    assert "there is no driver to ask" in printed
    assert f"-- CUDA: nvcc 13.0.88 at {Path('toolkit.prefix/bin/nvcc').absolute()}\n" in printed
    assert "CUDA compiler identification is NVIDIA 13.0.88" in printed
