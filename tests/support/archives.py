"""A modelled NCCL in each format of package file."""

from tests.support import models, packaging
from tests.support.packaging import HOST

REDIST = f"nccl-linux-{HOST.name}-2.27.7_cuda13-archive"


def nccl(directory="lib", version="2.27.7", major=13, **options):
    library = models.library("libnccl.so.2", text=f"NCCL version {version}+cuda{major}.0", **options)
    return {f"{directory}/libnccl.so.2": library}


def conda(suffix):
    return packaging.conda_file("dl", "nccl", "2.27.7", nccl(), ["cuda-version >=13,<14"], suffix)


MAKERS = {
    "deb": lambda: models.deb("dl", "libnccl2", "2.27.7-1+cuda13.0", nccl("usr/lib"), HOST.debian),
    "rpm": lambda: packaging.rpm("dl", "libnccl", "2.27.7-1+cuda13.0", nccl("usr/lib64"), payload="w1.xzdio"),
    "pacman": lambda: packaging.pacman_package("dl", "nccl", "2.27.7-1", nccl("usr/lib")),
    "wheel": lambda: packaging.wheel_file("dl", "nvidia-nccl-cu13", "2.27.7", nccl("nvidia/nccl/lib")),
    "conda": lambda: conda(".conda"),
    "tar.bz2": lambda: conda(".tar.bz2"),
    "redist": lambda: packaging.tarball("dl", f"{REDIST}.tar.xz", nccl()),
}
