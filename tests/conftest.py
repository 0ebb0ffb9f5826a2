import fcntl
import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from composer.spec.catalogue import load_catalogue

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


@pytest.fixture(autouse=True, scope="session")
def shared_cache(tmp_path_factory):
    """Keep the plans of fixtures that outlive a test out of the developer's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSER_CACHE", str(tmp_path_factory.mktemp("composer-cache")))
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
