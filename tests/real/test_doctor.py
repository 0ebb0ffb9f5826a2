"""`composer doctor PREFIX` on NVIDIA's wheels and conda-forge's packages."""

import os
import shutil
import sys

import pytest

from composer.host.driver import find_driver
from tests.support import debian, drivers, models, real
from tests.support.commands import build, composer_json, in_prefix, tool, write_profile

LIBRARIES = ["cublas", "cudart", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc"]


def faults(report):
    return {
        finding["code"]: finding["message"] for finding in report["findings"] if finding["severity"] != "note"
    }


def steps(report):
    return {trial["name"]: trial["steps"] for trial in report["trials"]}


@pytest.fixture(autouse=True)
def driverless():
    if find_driver().driver:
        pytest.skip("this machine has a driver, which may have faults of its own")


@pytest.mark.parametrize(
    ("source", "venv", "setting"),
    [("wheels13", "wheels13", ""), ("conda129", None, "library-path = false")],
)
def test_a_healthy_prefix_has_no_warning(source, venv, setting, request, monkeypatch):
    if venv:
        monkeypatch.setenv("VIRTUAL_ENV", str(request.getfixturevalue(venv)))
    text = f"components = {[*LIBRARIES, 'nvcc']}\n{setting}"
    report = composer_json("doctor", build(text, request.getfixturevalue(source), prefix="a prefix"))
    assert faults(report) == {}
    assert "driver-absent" in [finding["code"] for finding in report["findings"]]
    assert steps(report) == {name: ["build", "run"] for name in (*LIBRARIES, "nvcc")}


def test_a_healthy_runtime_prefix_of_an_older_cuda(wheels11):
    report = composer_json("doctor", build(f'outputs = ["runtime"]\ncomponents = {LIBRARIES}', wheels11))
    assert (faults(report), steps(report)) == ({}, {name: ["load"] for name in LIBRARIES})


def test_a_healthy_prefix_from_debians_cuda_11():
    text = f'components = ["nvcc", "nvrtc"]\nhost-compiler = "{tool("g++-11")}"'
    report = composer_json("doctor", build(text, debian.toolkit_root()))
    assert (faults(report), steps(report)["nvcc"]) == ({}, ["build", "run"])


def test_each_file_that_covers_for_the_prefix_is_named(wheels13, monkeypatch):
    prefix = build('components = ["nvcc", "nvrtc"]', wheels13)
    moved = ("include/vector_functions.hpp", "include/nvrtc.h", "lib/libcudadevrt.a", "bin/fatbinary")
    moved += ("lib/libnvrtc-builtins.so.13.0",)
    for path in moved:
        real_file = prefix / path.replace("bin/", "libexec/")
        os.makedirs(os.path.dirname(f"other/{path}"), exist_ok=True)
        shutil.copy(real_file, f"other/{path}")
        os.remove(prefix / path)
    other = os.path.abspath("other")
    for name, directory in {"CPATH": "include", "LIBRARY_PATH": "lib", "LD_LIBRARY_PATH": "lib"}.items():
        monkeypatch.setenv(name, f"{other}/{directory}")
    monkeypatch.setenv("PATH", f"{other}/bin:{os.environ['PATH']}")
    report = composer_json("doctor", prefix)
    assert {path for trial in report["trials"] for path in trial["outside"]} == {
        f"{other}/{path}" for path in moved
    }
    assert set(faults(report)) == {"outside-prefix"}


def test_a_prefix_that_cannot_compile(wheels13):
    prefix = build('components = ["nvcc"]', wheels13)
    os.remove(prefix / "nvvm/bin/cicc")
    assert "cicc: not found" in faults(composer_json("doctor", prefix, status=1))["trial-failed"]


def test_a_device_that_cannot_run_the_kernel_fails_the_trial(wheels13, monkeypatch):
    """The driver is a model, which lists a GPU and can do nothing else."""
    prefix = build('components = ["nvcc"]', wheels13)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(models.tree("d", drivers.installed(".", "580.65.06"))))
    assert (
        "nvcc failed to run on the GPU" in faults(composer_json("doctor", prefix, status=1))["trial-failed"]
    )


def test_an_old_nvjitlink_in_the_prefix_breaks_the_real_cusparse_wheel(wheels12, monkeypatch):
    old = real.install_wheels("old", "nvidia-nvjitlink-cu12==12.4.127")
    monkeypatch.setenv("VIRTUAL_ENV", str(wheels12))
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nvjitlink"]', old)
    warned = faults(composer_json("build", profile, "-o", "prefix"))
    assert "_12_9 and 7 more, which libcusparse.so.12 (nvidia-cusparse-cu12 12.5" in warned["wheel-broken"]
    assert faults(composer_json("doctor", "prefix", status=1)) == warned
    cusparse = real.site_packages(wheels12) / "nvidia/cusparse/lib/libcusparse.so.12"
    load = f"{sys.executable} -ISc 'import ctypes; ctypes.CDLL(\"{cusparse}\")'"
    assert "undefined symbol: __nvJitLink" in in_prefix("./prefix", load, status=1).stderr


def test_condas_copies_of_the_wheels_releases_draw_no_warning(conda129, wheels12, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(wheels12))
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["cusparse", "cudnn"]', conda129)
    assert faults(composer_json("build", profile, "--dry-run")) == {}
