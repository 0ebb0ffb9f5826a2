"""Toolchain files for CMake."""

from pathlib import Path

from composer.plan.entries import Entries
from composer.plan.model import Entry, EnvChange
from composer.plan.rendering import render
from composer.quoting import quote_cmake
from composer.resolve.resolution import Resolution
from composer.spec.level import Output

CMAKE_TOOLCHAIN = "share/composer/toolchain.cmake"
_ENV_TOOLCHAIN = "share/composer/environment.cmake"


def add_toolchain_files(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    values = {
        "quote": quote_cmake,
        "prefix": prefix,
        "has_nvcc": "bin/nvcc" in entries,
        "is_cuda_root": _is_cuda_root(resolution),
        "architectures": [f"{gpu.number}{gpu.suffix}" for gpu in resolution.problem.profile.architectures],
    }
    entries.add(CMAKE_TOOLCHAIN, Entry("text", render("toolchain.cmake", rpath=True, **values)))
    if _lacks_only_nvcc(resolution):
        entries.add(_ENV_TOOLCHAIN, Entry("text", render("toolchain.cmake", rpath=False, **values)))


def cmake_changes(resolution: Resolution, prefix: Path) -> tuple[EnvChange, ...]:
    """Return the CMAKE_TOOLCHAIN_FILE setting that a CUDA root without nvcc needs.

    Regardless of the environment, CMake 3.25's FindCUDAToolkit takes its headers from any nvcc it finds. Only
    a CMake variable stops that, and only a toolchain file can set one from outside.
    """
    name = "CMAKE_TOOLCHAIN_FILE"
    set_by_profile = any(setting.name == name for setting in resolution.problem.profile.settings)
    if set_by_profile or not _lacks_only_nvcc(resolution):
        return ()
    return (EnvChange(name, str(prefix / _ENV_TOOLCHAIN)),)


def _is_cuda_root(resolution: Resolution) -> bool:
    """Return True if cudart's dev output is chosen. With only add-ons (mlx5), the project picks a toolkit."""
    return "cudart" in resolution.choices and resolution.choices["cudart"].level >= Output.dev


def _lacks_only_nvcc(resolution: Resolution) -> bool:
    nvcc = resolution.choices.get("nvcc")
    return _is_cuda_root(resolution) and not (nvcc and nvcc.files)
