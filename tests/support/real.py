"""Real packages, downloaded once into a cache and never changed by a test."""

import base64
import csv
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.commands import run, tool, unavailable

CACHE = Path(
    os.environ.get("COMPOSER_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cuda-composer-tests")
)
INSTALLER_SETTINGS = {
    "UV_CACHE_DIR": str(CACHE / "uv"),
    "UV_SYSTEM_CERTS": "1",
    "PIP_CACHE_DIR": str(CACHE / "pip"),
    "MAMBA_ROOT_PREFIX": str(CACHE / "mamba"),
}
_LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse", "nvjitlink", "nvshmem")
CONDA129 = (
    *("cuda-version=12.9", "cuda-nvcc-impl", "cuda-cccl", "cuda-profiler-api", "cuda-cuobjdump"),
    *(f"cuda-{part}-dev" for part in ("cudart", "driver", "nvrtc", "cupti", "nvtx", "nvml")),
    *(f"lib{library}-dev" for library in _LIBRARIES),
    *("cudnn=9.10.2", "nccl=2.32.3", "rdma-core"),
)
JIT = ("triton==3.9.0", "numba-cuda==0.30.4", "jax==0.10.2", "jax-cuda13-plugin==0.10.2")


@contextmanager
def _locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, key, make):
    """The directory that `make` fills, made again whenever `key` changes."""
    directory = CACHE / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:8]}"
    done = directory.with_name(f"{directory.name}.done")
    with _locked(directory.name):
        if not (done.exists() and directory.exists()):
            shutil.rmtree(directory, ignore_errors=True)
            make(directory)
            done.touch()
    return directory


def fetch(*command, **options):
    """Run a command that needs the network."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, env=os.environ | INSTALLER_SETTINGS, **options
    )
    if done.returncode:
        unavailable(f"`{' '.join(words)}` failed: {(done.stdout + done.stderr)[-1500:]}")
    return done


def install_wheels(venv, *requirements):
    """Install into a venv, which is made if need be. The files are hard links: do not write to them."""
    if not Path(venv).exists():
        run(sys.executable, "-m", "venv", "--without-pip", venv)
    fetch(sys.executable, "-m", "uv", "pip", "install", "--python", Path(venv, "bin/python"), *requirements)
    return share_bytecode(Path(venv).absolute())


def share_bytecode(venv):
    """Under the fixture `bytecode`, compile a package once for all the venvs that have hard links to it.

    Python files bytecode by the source's path, and checks it against the source's size and time.
    """
    if top := os.environ.get("PYTHONPYCACHEPREFIX"):
        for module in Path(venv).absolute().glob("lib/python*/site-packages/*/__init__.py"):
            shared, own = Path(top, "by-inode", str(module.stat().st_ino)), Path(f"{top}{module.parent}")
            for directory in (shared, own.parent):
                directory.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                own.symlink_to(shared)
    return venv


def wheels(name, *requirements):
    key = (requirements, sys.version_info[:2])
    return share_bytecode(cached(name, key, lambda directory: install_wheels(directory, *requirements)))


def site_packages(venv):
    return next(Path(venv).glob("lib/python*/site-packages"))


def large_files_of_wheels(venv):
    """The digests that NVIDIA's wheels record for their files of over 20 MB, by device and inode."""
    site, digests = site_packages(venv), {}
    for record in site.glob("nvidia_*.dist-info/RECORD"):
        for path, digest, size in csv.reader(record.read_text().splitlines()):
            if int(size or 0) > 20e6:
                status, raw = (site / path).stat(), base64.urlsafe_b64decode(f"{digest.partition('=')[2]}=")
                digests[status.st_dev, status.st_ino] = f"sha256:{raw.hex()}"
    return digests


def conda(name, *specs):
    def make(directory):
        install_conda("create", "--prefix", directory, "--channel", "conda-forge", *specs)

    return cached(name, specs, make)


def install_conda(*arguments):
    """Run micromamba. The files are hard links: do not write to them."""
    with _locked("micromamba"):  # two at once delete each other's downloads of a shared dependency
        fetch(tool("micromamba"), *arguments, "--yes", "--override-channels")
        for archive in CACHE.glob("mamba/pkgs/**/conda-forge/*/*.conda"):
            archive.unlink()  # it is unpacked beside itself, and the disk is finite


def debs(name, *packages):
    """A directory of Debian's own .deb files, from main or non-free."""

    def make(directory):
        options = _private_apt(directory / ".apt")
        fetch(tool("apt-get"), *options, "update")
        fetch("apt-get", *options, "download", *packages, cwd=directory)
        shutil.rmtree(directory / ".apt")

    return cached(name, packages, make)


def debs_with_dependencies(name, *packages):
    """Like `debs`, with all that the packages would need on an empty system."""

    def make(directory):
        options = (*_private_apt(directory / ".apt"), "-oDir::State::status=/dev/null")
        fetch(tool("apt-get"), *options, "update")
        simulate = ("install", "--simulate", "--no-install-recommends")
        lines = fetch("apt-get", *options, *simulate, *packages).stdout.splitlines()
        names = [line.split()[1] for line in lines if line.startswith("Inst ")]
        fetch("apt-get", *options, "download", *names, cwd=directory)
        shutil.rmtree(directory / ".apt")

    return cached(name, packages, make)


def _private_apt(state):
    """Options for an apt that needs no root, and reads non-free from the machine's own mirror."""
    release = dict(line.partition("=")[::2] for line in Path("/etc/os-release").read_text().splitlines())
    suite = release.get("VERSION_CODENAME", "")
    targets = run(tool("apt-get"), "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    mirrors = [line.split()[1] for line in targets.stdout.splitlines() if line.split()[0] == suite]
    if release.get("ID") != "debian" or not mirrors:
        unavailable("this is not a Debian system with a mirror configured")
    for name in ("lists/partial", "archives/partial", "parts"):
        (state / name).mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "sources.list").write_text(f"deb [signed-by={keyring}] {mirrors[0]} {suite} main non-free\n")
    settings = {
        "Etc::sourcelist": state / "sources.list",
        "Etc::sourceparts": state / "parts",
        "State::lists": state / "lists",
        "Cache": state,
    }
    return [f"-oDir::{key}={value}" for key, value in settings.items()]
