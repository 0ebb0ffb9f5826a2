"""Each archive is read once, several at a time, and only the chosen ones stay. The packages are modelled."""

import os
import random
import shutil
import signal
import threading
from pathlib import Path

import pytest

from composer.sources.archives import parallel
from composer.sources.archives.archive import Archive
from composer.store.entries import STAGING, entry_lock
from tests.support import faults, models, packaging
from tests.support.archives import nccl
from tests.support.commands import composer, write_profile
from tests.support.faults import NCCL, attempt, leftovers

pytestmark = pytest.mark.slow
PACKAGES = Path("composer-store/packages")


def wheels(padding=0):
    for version in ("2.1", "2.2"):
        files = nccl("nvidia/nccl/lib", version) | {"padding": random.Random(version).randbytes(padding)}
        packaging.wheel_file("dl", "nvidia-nccl-cu13", version, files)
    return write_profile(NCCL, "dl")


def entries():
    return [(entry / "origin").read_text().split("-")[1] for entry in PACKAGES.iterdir()]


@pytest.fixture
def readings(monkeypatch):
    """The version of each archive that is read, once for each time."""
    versions, read = [], Archive.read

    def counted(archive, *arguments):
        versions.append(archive.path.name.split("-")[1])
        read(archive, *arguments)

    monkeypatch.setattr(Archive, "read", counted)
    return versions


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(parallel, "_thread_limit", lambda: 2)


def test_a_first_build_reads_each_archive_once_and_keeps_the_chosen_one(readings):
    composer("build", wheels())
    assert (sorted(readings), entries()) == (["2.1", "2.2"], ["2.2"])


def test_a_dry_run_reads_each_archive_once_and_makes_no_store(readings):
    composer("build", wheels(), "--dry-run")
    assert sorted(readings) == ["2.1", "2.2"]
    assert not PACKAGES.parent.exists()


def test_a_fetch_checks_and_unpacks_in_one_reading(readings):
    wheels()
    os.rename("dl", "profile.packages")
    composer("fetch", write_profile(NCCL, models.tree("venv", {"pyvenv.cfg": ""})))
    assert (sorted(readings), entries()) == (["2.1", "2.2"], ["2.2"])


@pytest.mark.usefixtures("two_threads")
def test_archives_are_read_at_the_same_time(monkeypatch):
    both, read = threading.Barrier(2, timeout=60), Archive.read
    monkeypatch.setattr(Archive, "read", lambda *arguments: [both.wait(), read(*arguments)])
    composer("build", wheels())
    assert entries() == ["2.2"]


@pytest.mark.usefixtures("two_threads")
def test_a_build_that_can_start_no_thread_reads_them_in_turn(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    composer("build", wheels())
    assert entries() == ["2.2"]


def test_only_one_build_at_a_time_unpacks_in_advance(readings):
    PACKAGES.mkdir(parents=True)
    with entry_lock(PACKAGES / STAGING, None):
        composer("build", wheels())
    assert (sorted(readings), entries()) == (["2.1", "2.2", "2.2"], ["2.2"])


def test_a_read_only_store_serves_a_user_with_no_cache():
    composer("build", profile := wheels())
    shutil.rmtree("composer-cache")
    PACKAGES.chmod(0o555)
    faults.as_user("build", profile)
    assert entries() == ["2.2"]


@pytest.mark.parametrize("padding", [300_000, 700_000])
def test_a_disk_with_room_for_only_the_chosen_archive_is_enough(padding):
    profile = wheels(padding)
    with faults.small_disk("composer-store") as disk:
        disk.composer("build", profile)
        assert len(os.listdir(disk.outside / "packages")) == 1


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("fault", "status"), [(faults.interrupt, 130), (faults.no_space, 0), (faults.kill, -signal.SIGKILL)]
)
def test_a_fault_in_a_thread_leaves_nothing_behind(fault, status):
    profile = wheels()
    attempt("build", profile, at=lambda _, path: path.endswith("/padding"), fault=fault, status=status)
    assert bool(leftovers(PACKAGES)) == (fault is faults.kill)
    composer("build", profile)
    assert entries() == ["2.2"]
