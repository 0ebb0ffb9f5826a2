"""Driver findings in commands. The layouts are models."""

import shutil

import pytest

from composer import machine
from composer.host.driver import find_driver
from tests.support import drivers, models
from tests.support.commands import run, unavailable
from tests.support.drivers import driver_problems

LIB = f"usr/lib/{machine.host().triplet}"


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
    assert set(driver_problems(found)) == codes
