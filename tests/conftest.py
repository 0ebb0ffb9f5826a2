import fcntl
import gc
import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

import pytest

from composer import dirs
from composer.fs import tracked
from composer.sources import wheels
from composer.spec.catalogue import load_catalogue
from composer.spec.rules import load_rules

pytest.register_assert_rewrite("tests.support")

_TESTS = Path(__file__).parent


@contextmanager
def _opened(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that a test forked may still have it open
        os.close(descriptor)


def _needs_stable_files(item):
    return item.get_closest_marker("stable_files") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Never run a `stable_files` test beside an unmarked one, in any worker.

    Hard-linking one of the host's files changes its ctime, which invalidates cached plans.
    Each group holds a shared lock, and any existing path will do as its lock file.
    """
    paths = (_TESTS / "unit", _TESTS / "integration")
    own_path, other_path = paths if _needs_stable_files(item) else reversed(paths)
    with _opened(own_path) as own:
        with _opened(_TESTS) as gate, _opened(other_path) as other:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(other, fcntl.LOCK_EX)  # waits for the other group to finish
            fcntl.flock(own, fcntl.LOCK_SH)
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=_needs_stable_files)


def pytest_collection_finish():
    """Collect garbage as rarely as composer's own process does, and never search the collected tests."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(autouse=True, scope="session")
def _python_without_its_shim(tmp_path_factory):
    """Put the same python3 first on PATH. A shim such as pyenv's takes longer than most tests."""
    program = shutil.which("python3")
    with pytest.MonkeyPatch.context() as patch:
        if program and Path(program).read_bytes().startswith(b"#!"):
            ask = (program, "-ISc", "import sys; print(sys.executable)")
            directory = tmp_path_factory.mktemp("python")
            (directory / "python3").symlink_to(subprocess.check_output(ask, text=True).strip())
            patch.setenv("PATH", str(directory), prepend=":")
        yield


@pytest.fixture(autouse=True, scope="session")
def _fixed_files_parsed_once(tmp_path_factory):
    """Parse once what no test changes: the shipped rules, and the RECORDs of the machine's wheels."""
    read_record, temporary = wheels._read_files, tmp_path_factory.getbasetemp()
    shipped_rules = cache(lambda: load_rules([dirs.RECIPES]))
    known_record = lru_cache(maxsize=512)(lambda path, _stamp: read_record(path))

    def rules(directories):
        return shipped_rules() if directories == (dirs.RECIPES,) else load_rules(directories)

    def record(path):
        if path.is_relative_to(temporary):
            return read_record(path)
        return known_record(path, tracked.stamp(tracked.stat(path)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("composer.spec.catalogue.load_rules", rules)
        patch.setattr(wheels, "_read_files", record)
        yield


@pytest.fixture(autouse=True, scope="session")
def shared_cache(tmp_path_factory):
    """Keep the plans and prefixes of fixtures that outlive a test out of the developer's cache and list."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSER_CACHE", str(tmp_path_factory.mktemp("composer-cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("composer-data")))
        yield


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test runs in its own directory, with nothing of the developer's CUDA settings."""
    monkeypatch.chdir(tmp_path)
    steering = (
        "CUDA",
        "NVCC",
        "COMPOSER_PREFIX",
        "_COMPOSER",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "LD_LIBRARY_PATH",
    )
    for name in [name for name in os.environ if name.startswith(steering)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path / "composer-cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "composer-data"))
    monkeypatch.setenv("COMPOSER_STORE", str(tmp_path / "composer-store"))


_shipped_catalogue = cache(load_catalogue)


@pytest.fixture
def recipes_read_once(monkeypatch):
    """Read the shipped recipes once, for tests that run composer many times."""

    def load(directories=(), tools=()):
        return load_catalogue(directories, tools) if directories or tools else _shipped_catalogue()

    monkeypatch.setattr("composer.inventory.loading.load_catalogue", load)
    monkeypatch.setattr("composer.diagnose.recipes.load_catalogue", load)
