"""Telling NVIDIA's real drivers and stubs apart."""

import shutil

from composer import machine
from composer.host.driver import find_driver, is_stub
from tests.support import models, packaging, real

LIB = f"usr/lib/{machine.host().triplet}"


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


def test_debians_own_driver_package():
    root = packaging.dpkg_install("root", *real.debs("libcuda1", "libcuda1", "libnvidia-ml1").glob("*.deb"))
    driver = find_driver(root).host_driver
    assert driver.path == f"/{LIB}/nvidia/current/libcuda.so.1"
    assert driver.libraries["libnvidia-ml.so.1"].endswith(f".so.{driver.version}")
