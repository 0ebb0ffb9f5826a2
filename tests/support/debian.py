"""Debian 12's own CUDA 11.8, unpacked by the real dpkg."""

from tests.support import packaging, real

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
