"""The host files that a sandbox needs to use the GPUs. They are found on every run and never cached."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from composer.diagnose.driver import find_driver_for
from composer.elf.facts import read_elf
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.roots.drivers import is_driver_library
from composer.spec.driver import driver_facts


class GpuFiles(NamedTuple):
    libraries: Mapping[str, str]
    """The real path for each library name."""
    programs: Mapping[str, str]
    devices: tuple[str, ...]
    findings: tuple[Finding, ...]


def find_gpu(environ: Mapping[str, str], directory: Path | None = None) -> GpuFiles:
    """Find the driver's files and devices. Libraries in `directory` are trusted, even if they are stubs."""
    discovery = find_driver_for(environ)
    if directory:
        libraries = _driver_libraries_in(directory)
    elif discovery.driver:
        libraries = dict(discovery.driver.libraries)
    else:
        rejected = (
            f"; passed over {abbreviate_list(list(map(str, discovery.rejected)))}"
            if discovery.rejected
            else ""
        )
        hint = "install it, name its directory with --driver DIR, or leave out --gpu"
        raise ComposerError(f"--gpu needs NVIDIA's driver, and this machine has none{rejected}", hint)
    message = "there is no NVIDIA device in /dev, so the sandbox has a driver and no GPU"
    no_devices = Finding(
        "gpu-devices-missing", "warning", message, "run nvidia-smi once on the host to create the devices"
    )
    return GpuFiles(
        libraries, discovery.programs, discovery.devices, () if discovery.devices else (no_devices,)
    )


def _driver_libraries_in(directory: Path) -> dict[str, str]:
    libraries = {}
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        elf = read_elf(str(path)) if is_driver_library(path.name) else None
        if elf and elf.is_native:
            libraries[path.name] = os.path.realpath(path)
            libraries.setdefault(os.path.basename(elf.soname) or path.name, libraries[path.name])
    if driver_facts().library not in libraries:
        message = f"--driver {directory} is not a directory with {driver_facts().library} in it"
        raise InvalidInput(message, "give the directory of the driver's libraries")
    return libraries
