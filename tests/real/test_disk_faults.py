"""Full file systems and mount points. Each test mounts a tmpfs in a user namespace."""

import shutil
from pathlib import Path

from tests.support import cuda, faults
from tests.support.commands import composer
from tests.support.faults import contents, leftovers, small_disk, wheel_profile


def test_a_full_disk_under_the_prefix():
    _, first, second = faults.two_profiles()
    with small_disk("disk") as disk:
        disk.composer("build", first, "-o", "disk/prefix")
        before = contents(disk.outside / "prefix")
        disk.fill()
        said = disk.composer("build", second, "-o", "disk/prefix", status=1).stderr
        assert "disk/prefix: No space left on device\nfix: free some space" in said
        assert (contents(disk.outside / "prefix"), leftovers(disk.outside)) == (before, [])
        disk.composer("build", first, "-o", "disk/prefix")


def test_a_full_disk_under_the_lock():
    site, first, _ = faults.two_profiles()
    with small_disk("disk") as disk:
        shutil.copy(first, disk.outside)
        disk.composer("lock", "disk/first.toml")
        cuda.install(site, 13, nccl="2.31.1")
        disk.fill()
        before = contents(disk.outside)
        assert "first.lock: No space left" in disk.composer("lock", "disk/first.toml", status=1).stderr
        assert "did not write" in disk.composer("build", "disk/first.toml", "-o", "prefix").stderr
        assert contents(disk.outside) == before


def test_a_full_disk_under_the_store():
    profile = wheel_profile()
    with small_disk("composer-store") as disk:
        for cause in ("cannot unpack", "cannot use the store"):  # the second time, only to register a prefix
            disk.fill()
            said = disk.composer("build", profile, "-o", cause, status=1).stderr
            assert cause in said
            assert "No space left on device\nfix: make room there, or set COMPOSER_STORE" in said
            assert not leftovers(disk.outside)
            assert not Path(cause).exists()
            (disk.outside / "filler").unlink()
            disk.composer("build", profile, "-o", cause)


def test_a_mount_inside_the_prefix_is_not_emptied():
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "my prefix")
    with small_disk("my prefix/data") as disk:
        (disk.outside / "results").write_text("precious")
        said = disk.composer("build", second, "-o", "my prefix", status=1).stderr
        assert "data in it is a mount point" in said
        assert contents(disk.outside) == {"results": b"precious"}
