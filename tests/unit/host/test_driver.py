"""Finding the driver under a root. The layouts are models."""

import random
from pathlib import Path

import pytest

from composer import machine
from composer.host.driver import find_driver
from composer.spec.facts import driver_facts
from composer.versions import parse_version
from tests.support import drivers, models
from tests.support.drivers import driver_problems
from tests.support.models import Link

LIB = f"usr/lib/{machine.host().triplet}"
MODULE = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build\nGCC version: 12.2.0\n"


def found_in(files, library_path=""):
    return find_driver(models.tree("root", files), library_path)


def test_it_lists_the_libraries_programs_and_nodes_of_one_version():
    found = found_in(
        drivers.installed(LIB, "580.65.06")
        | {
            f"{LIB}/libnvidia-ml.so.580.65.06": models.library("libnvidia-ml.so.1"),
            f"{LIB}/libnvidia-ml.so.570.26": models.library("libnvidia-ml.so.1"),
            f"{LIB}/libnvcuvid.so.580.65.06": models.library("libnvcuvid.so.1"),
            f"{LIB}/libnvidia-container.so.1": models.library("libnvidia-container.so.1"),
            f"{LIB}/libnvidia-cfg.so.580.65.06": "",
            f"{LIB}/libz.so.1": models.library("libz.so.1"),
            "usr/bin/nvidia-smi": Link("/opt/smi"),
            "opt/smi": "#!/bin/sh\n",
            "usr/bin/nvidia-debugdump": "",
            "proc/driver/nvidia/version": MODULE.format("580.65.06"),
            **dict.fromkeys(("dev/nvidia0", "dev/nvidiactl", "dev/nvidia-caps/nvidia-cap1", "dev/null"), ""),
        }
    )
    assert (found.driver.path.endswith("/libcuda.so.1"), found.driver.version) == (True, "580.65.06")
    assert {name: Path(file).name for name, file in found.driver.libraries.items()} == {
        name: f"{stem}.so.580.65.06"
        for stem, ends in (("libcuda", ["", ".1"]), ("libnvidia-ml", [".1"]), ("libnvcuvid", [".1"]))
        for name in (f"{stem}.so{end}" for end in (*ends, ".580.65.06"))
    }
    assert found.programs == {"nvidia-smi": str(Path("root/opt/smi").resolve())}
    assert found.devices == ("/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-caps/nvidia-cap1")
    assert (found.module_version, found.on_search_path, driver_problems(found, (13, 0))) == (
        "580.65.06",
        True,
        {},
    )


@pytest.mark.parametrize(
    ("directory", "node"),
    [
        ("usr/lib/wsl/lib", "/dev/dxg"),
        (f"{LIB}/tegra", "/dev/nvgpu/igpu0/ctrl"),
        (f"{LIB}/nvidia/current", "/dev/nvidia0"),
        ("usr/local/nvidia/lib64", "/dev/nvidia-uvm"),
    ],
)
def test_wsl_jetson_debian_and_containers(directory, node):
    library = drivers.driver(text="Version 560.35.02. Copyright")
    found = found_in({f"{directory}/libcuda.so.1.1": library, node[1:]: ""})
    assert (found.driver.path, found.driver.version) == (f"/{directory}/libcuda.so.1.1", "560.35.02")
    assert found.devices == (node,)
    assert "libcuda.so.1" in found.driver.libraries


def test_nixos_has_no_ldconfig_and_its_links_stay_in_the_root(monkeypatch):
    files = drivers.installed("nix/store/abc-nvidia/lib", "580.65.06")
    root = models.tree("root", files | {"run/opengl-driver": Link("/nix/store/abc-nvidia")})
    monkeypatch.setenv("PATH", "")
    found = find_driver(root)
    assert (found.driver.path, found.on_search_path) == ("/run/opengl-driver/lib/libcuda.so.1", False)
    assert found.driver.real == f"{root}/nix/store/abc-nvidia/lib/libcuda.so.580.65.06"
    assert driver_problems(found) == {}


def test_an_empty_mount_point_is_passed_over_for_a_good_copy():
    found = found_in(drivers.installed(LIB, "418.56", "") | drivers.installed("usr/lib64", "580.65.06"))
    assert found.driver.path == "/usr/lib64/libcuda.so.1"
    assert [(rejected.path, rejected.kind) for rejected in found.rejected] == [
        (f"/{LIB}/libcuda.so.1", "empty")
    ]
    assert "(an empty file) before the driver" in driver_problems(found)["driver-hidden"].message


def test_whatever_lies_in_the_way_the_first_real_driver_is_found():
    decoys = {
        "stub": drivers.stub(),
        "empty": "",
        "foreign": drivers.for_another_machine(drivers.driver()),
        "damaged": drivers.driver()[:40],
        "dangling": Link("/nowhere"),
        "real": drivers.driver(),
    }
    root = models.tree("root", {f"{kind}/libcuda.so.1": content for kind, content in decoys.items()})
    rng = random.Random(6)
    for _ in range(30):
        order = rng.sample(list(decoys), rng.randint(1, len(decoys)))
        found = find_driver(root, ":".join(f"/{kind}" for kind in order))
        assert [driver.path for driver in found.drivers] == ["/real/libcuda.so.1"] * ("real" in order)
        assert {rejected.path: rejected.kind for rejected in found.rejected} == {
            f"/{kind}/libcuda.so.1": kind for kind in order if kind != "real"
        }
        taken = next((kind for kind in order if kind not in ("foreign", "dangling")), None)
        assert (found.blocker.kind if found.blocker else "real" if found.on_search_path else None) == taken


def test_a_library_that_is_not_the_kernel_modules():
    files = drivers.installed(LIB, "580.65.06") | drivers.installed("usr/lib64", "570.26")
    found = found_in(files | {"proc/driver/nvidia/version": MODULE.format("570.26")})
    assert found.host_driver.version == "570.26"
    assert set(driver_problems(found)) == {"driver-mismatch"}


@pytest.mark.parametrize(
    ("version", "cuda", "release", "codes"),
    [
        ("570.26", (), (13, 0), {"driver-too-old"}),
        ("570.26", (), (12, 9), {"driver-behind"}),
        ("570.26", (), (12, 8), set()),
        ("570.26", (), (11, 8), set()),
        ("450.51.05", (), (11, 0), set()),
        ("450.51.05", (11, 0), (11, 2), {"driver-too-old"}),
        ("540.4.0", (12, 6), (12, 6), set()),
        ("1.1", (12, 6), (13, 0), {"driver-too-old"}),
        ("1.1", (13, 0), (13, 5), {"driver-behind"}),
        ("1.1", (), (13, 0), set()),
        ("610.43.02", (13, 3), (14, 0), {"driver-too-old"}),
    ],
)
def test_a_driver_against_a_toolkit(version, cuda, release, codes):
    assert set(driver_problems(found_in(drivers.installed(LIB, version)), release, cuda)) == codes


def test_later_releases_came_with_later_drivers():
    versions = [parse_version(version) for _, version in sorted(driver_facts().releases.items())]
    assert versions == sorted(set(versions))
