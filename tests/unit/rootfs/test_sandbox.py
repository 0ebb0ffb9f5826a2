"""The sandbox's mounts."""

from pathlib import Path

from composer.rootfs import sandbox
from tests.support import models


def test_the_driver_is_mounted_file_by_file(tmp_path):
    driver = models.library("libcuda.so.1")
    models.write_files("host", {"libcuda.so.580.1.2": driver, "libother.so.1": driver})
    found = sandbox.find_gpu({}, Path("host"))._replace(devices=("/dev/nvidia0",), programs={})
    assert found.libraries == dict.fromkeys(
        ("libcuda.so.580.1.2", "libcuda.so.1"), f"{tmp_path}/host/libcuda.so.580.1.2"
    )
    Path("empty").mkdir()
    binds = sandbox.sandbox_binds(tmp_path / "empty", tmp_path, (), found)
    words = " ".join(sandbox.bubblewrap_options(tmp_path / "empty", binds, {}, found))
    assert "--dev-bind /dev/nvidia0 /dev/nvidia0" in words
    assert f"--ro-bind {tmp_path}/host/libcuda.so.580.1.2 /run/driver/lib/libcuda.so.1" in words
