"""`composer probe`. There is no GPU here, so a driver that has devices, hangs or crashes is a model."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from composer.host import toolkit
from composer.host.driver import find_driver
from tests.support import drivers, models, real
from tests.support.commands import build, composer, composer_json, run, tool, unavailable
from tests.support.howto import Page, copy_example, with_composer


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))


@pytest.fixture
def driverless():
    if find_driver().driver:
        pytest.skip("this machine has a driver")


def with_driver(monkeypatch, content):
    models.tree(".", drivers.installed("driver", "580.65.06", content))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("driver").absolute()))


def available(answers):
    assert list(answers) == ["toolkit", "driver", "device"]
    assert all(answer["reason"] for answer in answers.values())
    return {name for name, answer in answers.items() if answer["available"]}


def test_the_three_questions_are_separate(monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver(count=2))
    answers = composer_json("probe", "--require", "driver", "--require", "device")
    assert available(answers) == {"driver", "device"}
    assert (answers["driver"]["version"], answers["driver"]["cuda"]) == ("580.65.06", "13.0")
    assert answers["device"]["devices"] == [{"name": f"Model {n}", "architecture": "sm_86"} for n in (10, 11)]
    assert "a toolkit is required: CUDA_HOME is" in composer("probe", "--require", "toolkit", status=1).stderr


@pytest.mark.parametrize(
    ("init", "count", "reason"),
    [
        (drivers.HANGS, 1, "did not answer within 1 s"),
        (drivers.CRASHES, 1, "crashed (Segmentation fault)"),
        ("exit(0);", 1, "ended the process"),
        ("return 803;", 1, "does not go with the kernel module (error 803 from cuInit)"),
        ("return 0;", 0, "sees no GPU"),
    ],
)
def test_a_driver_that_gives_no_device(init, count, reason, monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver(init, count=count))
    limit = 1 if init == drivers.HANGS else 60
    answers = composer_json("probe", "--require", "device", "--timeout", limit, status=1)
    assert available(answers) == {"driver"}
    assert reason in answers["device"]["reason"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\necho 'release 12.4, V12.4.1'; exit 3\n", "exited with 3"),
        ("#!/no/such/shell\n", "cannot be started"),
        ("#!/bin/sh\n", "prints no CUDA release"),
        (drivers.nvcc("12.4.1", "echo 'cicc: not found'; exit 127"), "exited with 127: cicc: not found"),
    ],
)
def test_an_nvcc_that_fails_is_absent_and_no_other_stands_in(script, reason, monkeypatch):
    models.tree(".", {"bad/nvcc": script, "good/nvcc": drivers.nvcc("13.0.88")})
    monkeypatch.setenv("PATH", "bad:good")
    answer = composer_json("probe", "--require", "toolkit", status=1)["toolkit"]
    assert not answer["available"]
    assert reason in answer["reason"]


def test_which_nvcc_is_asked(monkeypatch):
    roots = {"usual": "11.8.1", "path": "12.0.1", "home": "12.1.1", "cxx": "12.2.1"}
    models.tree(".", {f"{root}/bin/nvcc": drivers.nvcc(version) for root, version in roots.items()})
    monkeypatch.setattr(toolkit, "DEFAULT_ROOTS", (str(Path("usual").absolute()),))
    environ, versions = {}, []
    for name, value in [
        ("PATH", "x"),
        ("PATH", "path/bin"),
        ("CUDA_HOME", "home"),
        ("CUDACXX", "cxx/bin/nvcc -O2"),
    ]:
        environ[name] = value
        versions.append(toolkit.find_toolkit(environ).version)
    assert versions == list(roots.values())


@pytest.mark.parametrize(("value", "expected"), [("1", set()), ("0", {"toolkit", "driver", "device"})])
def test_the_switch_makes_everything_absent(value, expected, monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver())
    models.tree("cuda", {"bin/nvcc": drivers.nvcc("13.0.88")})
    monkeypatch.setenv("COMPOSER_NO_CUDA", value)
    assert available(composer_json("probe", "--require", "toolkit", status=int(value))) == expected


def test_cmake_reads_any_reason_back(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", odd := '/a "b" ${c} \\d @e@')
    script = composer("probe", "--format", "cmake").stdout
    Path("x.cmake").write_text(script + 'message("${COMPOSER_TOOLKIT_AVAILABLE} ${COMPOSER_TOOLKIT_REASON}")')
    assert run(tool("cmake"), "-P", "x.cmake").stderr == f"FALSE CUDA_HOME is {odd}, which has no bin/nvcc\n"


def test_a_line_break_in_a_variable_is_no_instruction_to_cargo(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/a\nb")
    assert all(
        line.startswith("cargo:r") for line in composer("probe", "--format", "cargo").stdout.splitlines()
    )


@pytest.mark.parametrize("words", [["."], [""], ["--json", "--format", "cargo"], ["--require", "gpu"]])
def test_bad_usage(words):
    assert "rror" in composer("probe", *words, status=2).stderr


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


@pytest.mark.real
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


@pytest.mark.real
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


@pytest.mark.real
def test_the_page_for_pytest_and_cmake(reader, driverless):
    tool("cmake")
    printed = Page("how-to/optional-cuda.md").follow("pytest", "CMake", env=reader).stdout
    assert "1 passed, 1 skipped" in printed
    assert "there is no driver to ask" in printed
    assert f"-- CUDA: nvcc 13.0.88 at {Path('toolkit.prefix/bin/nvcc').absolute()}\n" in printed
    assert "CUDA compiler identification is NVIDIA 13.0.88" in printed
