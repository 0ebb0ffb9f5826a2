"""Debian 12's own CUDA 11.8, unpacked by the real dpkg."""

import os
import shutil

from tests.support import packaging, real
from tests.support.commands import run

PACKAGES = (
    *("nvidia-cuda-toolkit", "nvidia-cuda-dev", "libcudart11.0", "libnvvm4", "libnvtoolsext1"),
    *("libcu++-dev", "libcub-dev", "libthrust-dev", "libnvidia-ml-dev", "libcupti-dev", "libcupti11.8"),
    *("libcublas11", "libcublaslt11", "libnvblas11", "libnvrtc11.2", "libnvrtc-builtins11.8"),
    *("libcurand10", "libcufile0", "libcufile-dev"),
    # Not CUDA's, but its headers lie loose in usr/include beside CUDA's.
    "zlib1g-dev",
)


def toolkit_root():
    def make(root):
        packaging.dpkg_install(root, *sorted(real.debs("debian-cuda", *PACKAGES).glob("*.deb")))

    return real.cached("debian-toolkit", PACKAGES, make)


def nvcc_files():
    """Return the .deb files of nvcc and cudart. nvidia-cuda-dev is repacked without its 2 GB of libraries."""
    debs = real.debs("debian-cuda", *PACKAGES)

    def make(directory):
        root, staging = toolkit_root().resolve(), directory / "staging"
        listed = next(root.glob("var/lib/dpkg/info/nvidia-cuda-dev*.list")).read_text().splitlines()
        for path in (root / name.lstrip("/") for name in listed):
            if path.is_symlink() or (path.is_file() and path.stat().st_size < 5 * 10**6):
                os.makedirs((staging / path.relative_to(root)).parent, exist_ok=True)
                shutil.copy(path, staging / path.relative_to(root), follow_symlinks=False)
        run("dpkg-deb", "--control", next(debs.glob("nvidia-cuda-dev_*.deb")), staging / "DEBIAN")
        run("dpkg-deb", "--root-owner-group", "-Znone", "--build", staging, directory)
        shutil.rmtree(staging)

    names = ("nvidia-cuda-toolkit", "libcudart11.0", "libnvvm4", "libcu++-dev", "libcub-dev", "libthrust-dev")
    repacked = real.cached("debian-cuda-dev", PACKAGES, make).glob("*.deb")
    return [*repacked, *(next(debs.glob(f"{name}_*.deb")) for name in names)]
