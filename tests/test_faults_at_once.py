"""Many builds of one prefix at once, while a real compiler uses it."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from composer.fs import atomic
from tests.support import cuda, faults
from tests.support.commands import composer, run, snapshot, tool, write_profile
from tests.support.faults import attempt, like_nfs, litter, without_locks

pytestmark = pytest.mark.slow


def eight_builds(sources, disk=None, meanwhile=None):
    """Of two profiles by turns. All of them plan, and are then let go together."""
    texts = ('components = ["nvcc"]', 'components = ["nvcc", "nvrtc"]')
    profiles = [write_profile(text, sources, path=f"{number}.toml") for number, text in enumerate(texts)]
    composer("build", write_profile('components = ["nvcc", "cublas"]', sources), "-o", "prefix")
    Path("prefix/notes").write_text("precious")
    os.mkdir("ready")

    def wait_for_all():
        Path(f"ready/{os.getpid()}").touch()
        while len(os.listdir("ready")) < 9:
            time.sleep(0.01)

    gate = {"at": lambda _, path: ".prefix." in path, "fault": wait_for_all, "disk": disk}
    waits = [faults.start("build", profiles[number % 2], "-o", "prefix", **gate) for number in range(8)]
    with repeating(meanwhile):
        Path("ready/compiler").touch()
        endings = [wait() for wait in waits]
    assert [ending.status for ending in endings] == [0] * 8, [ending.said for ending in endings]
    assert sum(any(".composer-new/" in path for _, path in ending.points) for ending in endings) >= 2
    composer("check", "prefix")
    assert Path("prefix/notes").read_text() == "precious"
    assert not litter()


@contextmanager
def repeating(command):
    done, results = threading.Event(), []

    def repeat():
        while command and not (results and done.is_set()):
            results.append(run(*command, status=None, timeout=300))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert [result.stderr for result in results if result.returncode] == []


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


def test_nvcc_compiles_and_links_throughout(wheels13):
    Path("x.cu").write_text("__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n")
    eight_builds(wheels13, meanwhile=("prefix/bin/nvcc", "x.cu"))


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
    assert any("@" in name for name in litter())
    attempt("build", first, disk=without_locks)
    assert not litter()


def test_the_longest_name_leaves_room_for_those_beside_it():
    for profile in faults.two_profiles()[1:]:
        composer("build", profile, "-o", "é" * 127)
    assert Path("é" * 127, "lib/libcudart.so.13").exists()
