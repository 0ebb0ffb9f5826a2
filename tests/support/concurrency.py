"""Run several builds of one prefix at once."""

import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import faults
from tests.support.commands import composer, run, write_profile
from tests.support.faults import leftovers


def eight_builds(sources, disk=None, meanwhile=None):
    """Run eight builds that alternate between two profiles. All plan first, then write at the same time."""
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
    assert not leftovers()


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
