"""Many builds of one prefix at once, while a real compiler uses it."""

import os
import signal
import time
from pathlib import Path

import pytest

from composer.fs import atomic
from tests.support import cuda, faults
from tests.support.commands import composer, snapshot, tool
from tests.support.concurrency import eight_builds
from tests.support.faults import attempt, leftovers, like_nfs, without_locks

pytestmark = pytest.mark.slow


@pytest.fixture
def site():
    return cuda.compiler("site", "13.0.88", cublas="13.1.1.3", nvrtc="13.0.88")


def test_gcc_compiles_and_links_throughout(site):
    Path("x.c").write_text(
        "#include <cuda_runtime.h>\n#include <cub/cub.cuh>\nint main(void) { return 0; }\n"
    )
    before = snapshot(site)
    eight_builds(site, meanwhile=(tool("gcc"), "-Iprefix/include", "x.c", "prefix/lib64/libcudart.so"))
    assert snapshot(site) == before


@pytest.mark.parametrize("disk", [like_nfs, without_locks])
def test_builds_take_turns_on_a_poor_file_system(site, disk):
    eight_builds(site, disk)


def test_a_lookup_that_entered_the_old_tree_finds_it_whole_for_a_moment(monkeypatch):
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "prefix")
    inside, found = os.open("prefix/lib", os.O_RDONLY), []
    monkeypatch.setattr(time, "sleep", lambda _: found.append(os.listdir(inside) + os.listdir("prefix/lib")))
    composer("build", second, "-o", "prefix")
    os.close(inside)
    assert {"libnccl.so.2", "libcudart.so.13"} <= set(found[-1])


def test_a_build_waits_only_for_its_own_prefix():
    _, first, _ = faults.two_profiles()
    with atomic.directory_lock(Path("busy").absolute()):
        assert "waiting" not in attempt("build", first, "-o", "neighbour").said


def test_a_killed_build_holds_nobody_up_where_there_are_no_locks():
    _, first, _ = faults.two_profiles()
    killed = {"at": lambda event, _: event == "os.symlink", "fault": faults.kill, "status": -signal.SIGKILL}
    attempt("build", first, disk=without_locks, **killed)
    assert any("@" in name for name in leftovers())
    attempt("build", first, disk=without_locks)
    assert not leftovers()


def test_the_longest_name_leaves_room_for_those_beside_it():
    for profile in faults.two_profiles()[1:]:
        composer("build", profile, "-o", "é" * 127)
    assert Path("é" * 127, "lib/libcudart.so.13").exists()
