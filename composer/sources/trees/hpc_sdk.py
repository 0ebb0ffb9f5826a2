"""NVIDIA's HPC SDK, which keeps each CUDA in three places: cuda/, math_libs/ and comm_libs/."""

import re
from collections.abc import Iterator
from pathlib import Path

from composer import machine
from composer.sources.model import Package
from composer.sources.root import Sysroot
from composer.sources.trees import plain
from composer.sources.trees.walk import is_directory, subdirectories
from composer.spec.versions import parse_version

_SDK_RELEASE = re.compile(r"[0-9]+\.[0-9]+")
_SDK_COMM_LIBS = ("nccl", "nvshmem")


def hpc_sdk_packages(path: Path) -> list[Package]:
    """Return a package for each CUDA release at `path`, which may be any level from hpc_sdk/ to cuda/X.Y/."""
    if (
        path.parent.name == "cuda"
        and _SDK_RELEASE.fullmatch(path.name)
        and _is_sdk(Sysroot(path.parent.parent))
    ):
        return list(_sdk_release_packages(Sysroot(path.parent.parent), path.name))
    return [package for root in _find_sdk_roots(path) for package in _sdk_packages(root)]


def _find_sdk_roots(path: Path) -> list[Sysroot]:
    for root in (Sysroot(path), Sysroot(path.parent)) if path.name == "cuda" else (Sysroot(path),):
        if _is_sdk(root):
            return [root]
    platform = f"Linux_{machine.host().name}"
    above = Sysroot(path if path.name == platform else path / platform)
    # The year, as in 2026/, is an alias of a release.
    names = sorted(filter(_SDK_RELEASE.fullmatch, subdirectories(above)), key=parse_version, reverse=True)
    return [root for name in names if _is_sdk(root := Sysroot(Path(above.path, name)))]


def _is_sdk(root: Sysroot) -> bool:
    return is_directory(root, "cuda") and any(is_directory(root, name) for name in ("math_libs", "comm_libs"))


def _sdk_packages(root: Sysroot) -> Iterator[Package]:
    releases = list(filter(_SDK_RELEASE.fullmatch, subdirectories(root, "cuda")))
    for release in releases:
        yield from _sdk_release_packages(root, release)
    # The installer links the unversioned path according to the driver, so it belongs to no CUDA release.
    for name in _SDK_COMM_LIBS:
        paired = {root.resolve(f"comm_libs/{release}/{name}/lib") for release in releases}
        if root.resolve(f"comm_libs/{name}/lib") not in paired | {None}:
            yield from plain.plain_packages(root, f"comm_libs/{name}", [f"comm_libs/{name}"])


def _sdk_release_packages(root: Sysroot, release: str) -> Iterator[Package]:
    directories = [f"cuda/{release}", f"math_libs/{release}"]
    directories += [f"comm_libs/{release}/{name}" for name in _SDK_COMM_LIBS]
    return plain.plain_packages(root, f"cuda/{release}", directories)
