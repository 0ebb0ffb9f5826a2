"""Models of Python projects: venvs, and frameworks that fail the test if they are imported."""

import sys
from pathlib import Path

from tests.support import cuda, models
from tests.support.commands import COMPOSER, run
from tests.support.scaffold import distribution

PYTHON = "python{}.{}".format(*sys.version_info)
SITE = f".venv/lib/{PYTHON}/site-packages"
PINNED = {
    "cudart": "12.8.90",
    "cublas": "12.8.4.1",
    "nvrtc": "12.8.93",
    "cudnn": "9.10.2.21",
    "nccl": "2.27.3",
}


def venv(path=".venv", *options):
    """Make a real venv, and return its site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", *options, path)
    return Path(path, "lib", PYTHON, "site-packages").absolute()


def torch(release="12.8", site=SITE, *, install=True, **pinned):
    """A torch that pins these components, or for CUDA 12 those of the real 2.8."""
    major = int(release.partition(".")[0])
    pinned = pinned or PINNED
    if install:
        cuda.install(site, major, **pinned)
    files = {
        "torch/version.py": f"__version__ = '1.0'\ncuda: Optional[str] = '{release}'\n",
        "torch/lib/libtorch_python.so": models.library(
            "libtorch_python.so", text="sm_70 sm_80 sm_120 compute_120"
        ),
    }
    pins = (f"{cuda.wheel_name(name, major)}=={version}" for name, version in pinned.items())
    return distribution("torch", *pins, site=site, files=files)


def linking(name, site=SITE, **files):
    """A distribution whose files, named with `_` for `.`, link these SONAMEs."""
    libraries = {
        f"{name}/{file.replace('_', '.')}": models.library(
            "", needs=tuple(map(models.library, sonames.split()))
        )
        for file, sonames in files.items()
    }
    return distribution(name, site=site, files=libraries)


def bare(*arguments, status=0, **options):
    """Run composer as a process, which `run` needs."""
    return run(*COMPOSER, *arguments, status=status, **options)
