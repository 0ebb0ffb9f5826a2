"""`composer init --for DISTRIBUTION` on real wheels."""

import os
import sys

import pytest

from tests.support import real
from tests.support.commands import listing
from tests.support.scaffold import distribution, init

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def test_nvidias_real_meta_package(wheels13, wheels12):
    profile = init(wheels13, wheels12, subject="cuda-toolkit[cusparse,nvcc]")
    assert profile["cuda"] == "13"
    assert {name: profile["components"][name] for name in ("cusparse", "nvjitlink", "ptxas")} == {
        "cusparse": "12.6.3",
        "nvjitlink": ">=13.0.88,<14",
        "ptxas": "13.0.88",
    }
    assert "cublas" not in profile["components"]


def test_a_wheel_is_not_asked_for_all_that_it_happens_to_hold(wheels11):
    assert init(wheels11, subject="cuda-toolkit[cudart]")["components"] == {"cudart": "11.8.89"}


def test_the_real_jax_and_its_plugin(wheels12, wheels13):
    # Only their metadata is read, so they need not be for this Python.
    def install(directory):
        options = ("--no-deps", "--python", sys.executable, "--python-version", "3.11", "--target", directory)
        real.fetch(sys.executable, "-m", "uv", "pip", "install", *options, *wanted)

    wanted = ("jax==0.10.2", "jax-cuda13-plugin==0.10.2")
    os.mkdir("site")
    for info in real.cached("jax", wanted, install).glob("*.dist-info"):
        os.symlink(info, f"site/{info.name}")
    distribution("jaxlib")

    profile = init("site", wheels12, wheels13, subject="jax")
    assert (profile["cuda"], profile["components"]["cudnn"]) == ("13", ">=9.12.0,<10.0")
    assert {"bin/ptxas", "nvvm/libdevice/libdevice.10.bc", "lib/libcupti.so.13"} <= listing("prefix")
