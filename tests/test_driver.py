"""Finding the driver under a root. The layouts are models; the last tests use NVIDIA's own files."""

import random
import shutil
from pathlib import Path

import pytest

from composer import machine
from composer.diagnose.toolchain import driver_findings
from composer.host.device import DeviceQuery
from composer.host.driver import find_driver, is_stub
from composer.spec.data import driver_facts
from composer.versions import parse_version
from tests.support import drivers, models, real
from tests.support.commands import run, unavailable
from tests.support.models import Link

LIB = f"usr/lib/{machine.host().triplet}"
MODULE = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build\nGCC version: 12.2.0\n"


def found_in(files, library_path=""):
    return find_driver(models.tree("root", files), library_path)


def said(found, release=(), cuda=()):
    findings = driver_findings(found, DeviceQuery("no GPU", cuda=cuda), release)
    return {finding.code: finding for finding in findings if finding.severity != "note"}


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
    assert (found.module_version, found.on_search_path, said(found, (13, 0))) == ("580.65.06", True, {})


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
    assert said(found) == {}


def test_an_empty_mount_point_is_passed_over_for_a_good_copy():
    found = found_in(drivers.installed(LIB, "418.56", "") | drivers.installed("usr/lib64", "580.65.06"))
    assert found.driver.path == "/usr/lib64/libcuda.so.1"
    assert [(rejected.path, rejected.kind) for rejected in found.rejected] == [
        (f"/{LIB}/libcuda.so.1", "empty")
    ]
    assert "(an empty file) before the driver" in said(found)["driver-hidden"].message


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
    chance = random.Random(6)
    for _ in range(30):
        order = chance.sample(list(decoys), chance.randint(1, len(decoys)))
        found = find_driver(root, ":".join(f"/{kind}" for kind in order))
        assert [driver.path for driver in found.drivers] == ["/real/libcuda.so.1"] * ("real" in order)
        assert {rejected.path: rejected.kind for rejected in found.rejected} == {
            f"/{kind}/libcuda.so.1": kind for kind in order if kind != "real"
        }
        taken = next((kind for kind in order if kind not in ("foreign", "dangling")), None)
        assert (found.blocker.kind if found.blocker else "real" if found.on_search_path else None) == taken


@pytest.mark.parametrize(("compat", "codes"), [("575.57.08", {"compat-older"}), ("590.48.01", set())])
def test_a_compat_driver_that_ldconfig_puts_first(compat, codes):
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or unavailable("there is no ldconfig")
    files = drivers.installed("usr/local/cuda/compat", compat) | drivers.installed(LIB, "580.65.06")
    root = models.tree("root", files | {"etc/ld.so.conf": f"/usr/local/cuda/compat\n/{LIB}\n"})
    assert not find_driver(root).driver.is_compat, "it counts only once it is on the search path"
    run(ldconfig, "-r", root, timeout=60)
    found = find_driver(root)
    assert (found.driver.version, found.driver.is_compat) == (compat, True)
    assert found.host_driver.version == "580.65.06"
    assert set(said(found)) == codes


def test_a_library_that_is_not_the_kernel_modules():
    files = drivers.installed(LIB, "580.65.06") | drivers.installed("usr/lib64", "570.26")
    found = found_in(files | {"proc/driver/nvidia/version": MODULE.format("570.26")})
    assert found.host_driver.version == "570.26"
    assert set(said(found)) == {"driver-mismatch"}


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
    assert set(said(found_in(drivers.installed(LIB, version)), release, cuda)) == codes


def test_later_releases_came_with_later_drivers():
    versions = [parse_version(version) for _, version in sorted(driver_facts().releases.items())]
    assert versions == sorted(set(versions))


def test_nvidias_stubs_are_known_anywhere_and_its_libraries_are_not_taken_for_them(conda129, wheels13):
    stubs = list(conda129.glob("targets/*/lib/stubs/*.so"))
    assert {"libcuda.so", "libcublas.so", "libnvidia-ml.so", "libnvrtc.so"} <= {stub.name for stub in stubs}
    assert [stub.name for stub in stubs if not is_stub(shutil.copy(stub, "."))] == []
    libraries = [*real.site_packages(wheels13).glob("nvidia/*/lib/*.so*"), *conda129.glob("lib/*.so*")]
    assert [library for library in libraries if is_stub(str(library.resolve()))] == []


def test_nvidias_compat_driver_is_known_under_any_name(conda132):
    library = (conda132 / "cuda-compat/libcuda.so.1").resolve()
    models.stage("root", {f"{LIB}/libcuda.so.1": library})
    driver = find_driver("root").driver
    assert (driver.version, driver.is_compat) == (library.name.removeprefix("libcuda.so."), True)


@pytest.mark.real
def test_debians_own_driver_package():
    root = real.dpkg_install("root", *real.debs("libcuda1", "libcuda1", "libnvidia-ml1").glob("*.deb"))
    driver = find_driver(root).host_driver
    assert driver.path == f"/{LIB}/nvidia/current/libcuda.so.1"
    assert driver.libraries["libnvidia-ml.so.1"].endswith(f".so.{driver.version}")
