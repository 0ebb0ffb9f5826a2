"""Fixtures that download. They live here so that only the tests in this directory can use them."""

import os

import pytest

from composer.fs.cache import file_digest
from tests.support import real


@pytest.fixture
def bytecode(monkeypatch, tmp_path_factory):
    """Compile a framework once instead of at each import, and not into the cached environment."""
    top = tmp_path_factory.getbasetemp()
    of_all_workers = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(of_all_workers / "bytecode"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def large_files_unread(monkeypatch):
    """Return a function that spares composer hashing gigabytes, in a tree of links to a venv's files."""
    recorded = {}

    def digest(path):
        status = os.stat(path)
        return recorded.get((status.st_dev, status.st_ino)) or file_digest(path)

    monkeypatch.setattr("composer.resolve.locking.file_digest", digest)
    return lambda venv: recorded.update(real.large_files_of_wheels(venv))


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
