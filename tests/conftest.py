import fcntl
import os
from functools import cache

import pytest

from composer.spec.catalogue import load_catalogue
from tests.support import real

_REAL_FIXTURES = {
    "wheels13",
    "wheels12",
    "wheels11",
    "conda129",
    "conda132",
    "ibverbs_debs",
    "debian_toolkit",
}
_SLOW_FILES = {"test_env_readers", "test_export", "test_package_layouts", "test_store", "test_system_sources"}
# These expect a cached plan to hold. Other tests hard-link the host's files, which changes their times.
_ALONE = {"test_cached_plans", "test_inputs"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    turn = os.open(os.path.dirname(__file__), os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX if item.path.stem in _ALONE else fcntl.LOCK_SH)
        return (yield)
    finally:
        fcntl.flock(turn, fcntl.LOCK_UN)  # a child that a test forked may still have it open
        os.close(turn)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem in _ALONE)
    for item in items:
        if _REAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.real)
        if item.path.stem in _SLOW_FILES:
            item.add_marker(pytest.mark.slow)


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
    monkeypatch.setenv("COMPOSER_STORE", str(tmp_path / "composer-store"))


_shipped_catalogue = cache(load_catalogue)


@pytest.fixture
def recipes_read_once(monkeypatch):
    """Read the shipped recipes once, for tests that run composer many times."""

    def load(directories=()):
        return load_catalogue(directories) if directories else _shipped_catalogue()

    monkeypatch.setattr("composer.inventory.inventory.load_catalogue", load)
    monkeypatch.setattr("composer.diagnose.recipes.load_catalogue", load)


@pytest.fixture(scope="session")
def wheels13():
    """All of CUDA 13.0, with the cuDNN, NCCL and NVSHMEM that PyTorch 2.14 pins."""
    return real.wheels(
        "wheels13",
        "cuda-toolkit[all]==13.0.3",
        "nvidia-nvjitlink==13.0.88",
        "nvidia-cuda-cuobjdump==13.5.76",
        "nvidia-cuda-nvdisasm==13.5.76",
        "nvidia-cudnn-cu13==9.24.0.43",
        "nvidia-nccl-cu13==2.30.7",
        "nvidia-nvshmem-cu13==3.4.5",
        "nvidia-cusparselt-cu13==0.10.0",
        "nvidia-cudss-cu13==1.0.0.35",
        "cutensor-cu13==2.9.0",
    )


@pytest.fixture(scope="session")
def wheels12():
    add_ons = ("nvidia-cudnn-cu12==9.10.2.21", "nvidia-nccl-cu12==2.27.7", "nvidia-nvshmem-cu12==3.4.5")
    return real.wheels("wheels12", "cuda-toolkit[all]==12.9.1", *add_ons)


@pytest.fixture(scope="session")
def wheels11():
    add_ons = ("nvidia-cudnn-cu11==8.9.6.50", "nvidia-nccl-cu11==2.21.5")
    return real.wheels("wheels11", "cuda-toolkit[all]==11.8.0", *add_ons)


@pytest.fixture(scope="session")
def conda129():
    return real.conda("conda129", *real.CONDA129)


@pytest.fixture(scope="session")
def conda132():
    """The parts of the toolkit that no wheel has."""
    tools = ("nvcc-impl", "sanitizer-api", "gdb", "nvprune", "cuxxfilt", "tileiras", "ctadvisor", "compat")
    return real.conda(
        "conda132",
        *("cuda-version=13.2", "cuda-opencl-dev", "cuda-cupti-dev", "nsight-compute"),
        *("libcufile-dev", "libcuobjclient-dev", "libnvjitlink"),
        *(f"cuda-{name}" for name in tools),
    )


@pytest.fixture(scope="session")
def ibverbs_debs():
    names = ("libibverbs1", "libibverbs-dev", "ibverbs-providers", "libnl-3-200", "libnl-route-3-200")
    return sorted(real.debs("ibverbs", *names).glob("*.deb"))
