"""Find NVIDIA's driver under any root. Nothing is loaded and nothing is run, not even ldconfig.

Paths are as a process inside the root sees them, except those named `real`, which are host paths.
"""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from composer.diagnose.driver_files import (
    is_compat_driver,
    library_version,
    unusable_reason,
    version_from_name,
)
from composer.elf.facts import read_elf
from composer.elf.host import read_cache
from composer.elf.loader import Loader
from composer.sources.root import Sysroot
from composer.sources.system import library_directories, optional_text
from composer.spec.driver import driver_facts


class RejectedFile(NamedTuple):
    path: str
    kind: str
    """`stub`, `empty`, `foreign`, `dangling`, `damaged` or `unreadable`."""
    reason: str

    def __str__(self) -> str:
        return f"{self.path} ({self.reason})"


@dataclass(frozen=True)
class Driver:
    path: str
    real: str
    version: str
    """The driver's version, or empty if neither the file's name nor its contents give one."""
    is_compat: bool
    libraries: Mapping[str, str]
    """The real file for each name that a program may ask for: file names and SONAMEs."""


@dataclass(frozen=True)
class DriverSearch:
    drivers: tuple[Driver, ...]
    """The drivers in the loader's search order, then those outside its search path."""
    rejected: tuple[RejectedFile, ...]
    blocker: RejectedFile | None
    """The file that the loader picks as the driver, or stops at, if it is not a usable driver."""
    on_search_path: bool
    """Whether a program with no search path of its own loads `driver`. On NixOS none does."""
    module_version: str
    programs: Mapping[str, str]
    """The real file for each name."""
    devices: tuple[str, ...]

    @property
    def driver(self) -> Driver | None:
        """Return the first real driver, which may be the forward-compatibility one."""
        return self.drivers[0] if self.drivers else None

    @property
    def host_driver(self) -> Driver | None:
        """Return the driver that belongs with the kernel module."""
        drivers = [driver for driver in self.drivers if not driver.is_compat]
        return min(
            drivers,
            key=lambda driver: driver.version != (self.module_version or driver.version),
            default=None,
        )


def find_driver(root: Path | str = "/", library_path: str = "", cwd: str = "/") -> DriverSearch:
    """Search `root` for the driver's libraries, programs and device nodes.

    `library_path` is a value of LD_LIBRARY_PATH, whose relative entries start at `cwd`.
    """
    facts, sysroot = driver_facts(), Sysroot(Path(root), confined=True)
    need = Loader(root, library_path=library_path, cwd=cwd).find(facts.library)
    reached = need.found or need.blocker
    first = [posixpath.join(cwd, reached.path)] if reached else []
    results: dict[str, Driver | RejectedFile] = {}
    for path in (*first, *_driver_candidates(sysroot, library_path, cwd)):
        real = sysroot.resolve(path)
        if (real or path) not in results:
            results[real or path] = _classify_candidate(sysroot, path, real)
    loaded = next(iter(results.values())) if reached else None
    module = sysroot.resolve(facts.module)
    module_version = facts.version.search(optional_text(Path(module))) if module else None
    nodes = (path for pattern in facts.devices for path in _glob_in_root(sysroot, pattern))
    return DriverSearch(
        drivers=tuple(result for result in results.values() if isinstance(result, Driver)),
        rejected=tuple(result for result in results.values() if isinstance(result, RejectedFile)),
        blocker=loaded if isinstance(loaded, RejectedFile) else None,
        on_search_path=isinstance(loaded, Driver),
        module_version=module_version[1] if module_version else "",
        programs=_driver_programs(sysroot),
        devices=tuple(path for path in nodes if (real := sysroot.resolve(path)) and not os.path.isdir(real)),
    )


def find_driver_for(environ: Mapping[str, str]) -> DriverSearch:
    """Find the driver as a program started here with `environ` would."""
    return find_driver("/", environ.get("LD_LIBRARY_PATH", ""), os.getcwd())


def split_library_path(library_path: str) -> list[str]:
    """Split LD_LIBRARY_PATH as the loader does. An empty entry means the current directory."""
    return re.split("[:;]", library_path) if library_path else []


def _driver_candidates(sysroot: Sysroot, library_path: str, cwd: str) -> Iterator[str]:
    facts = driver_facts()
    cache = sysroot.resolve("etc/ld.so.cache")
    cached = read_cache(Path(cache)).get(facts.library, []) if cache else []
    directories = [posixpath.join(cwd, entry) for entry in split_library_path(library_path)]
    directories += map(posixpath.dirname, cached)
    for pattern in (*library_directories(), *facts.directories):
        directories += _glob_in_root(sysroot, pattern)
    stem = facts.library.rpartition(".")[0]
    for directory in dict.fromkeys(directories):
        # If ldconfig never ran, only the fully versioned file exists.
        names = [name for name in _listdir(sysroot, directory) if re.fullmatch(rf"{stem}(\.\d+)*", name)]
        for name in sorted(names, key=lambda name: (name == facts.library, name), reverse=True):
            yield posixpath.join(directory, name)


def _classify_candidate(sysroot: Sysroot, path: str, real: str | None) -> Driver | RejectedFile:
    if problem := unusable_reason(real):
        return RejectedFile(path, *problem)
    assert real is not None
    version = library_version(real)
    libraries = _driver_libraries(
        sysroot, (posixpath.dirname(path), posixpath.dirname(sysroot.relative(real))), version
    )
    # Some programs open the unversioned name.
    aliases = dict.fromkeys((driver_facts().library, driver_facts().library.rpartition(".")[0]), real)
    return Driver(path, real, version, is_compat_driver(real), libraries | aliases)


def _driver_libraries(sysroot: Sysroot, directories: tuple[str, ...], version: str) -> dict[str, str]:
    facts = driver_facts()
    libraries: dict[str, str] = {}
    for directory in dict.fromkeys(directories):
        for name in _listdir(sysroot, directory):
            is_named = name in facts.libraries or (version and version_from_name(name) == version)
            real = (
                sysroot.resolve(f"{directory}/{name}")
                if is_named and name not in facts.not_libraries
                else None
            )
            # An upgrade can leave the old version's files behind.
            is_stale = real and version and version_from_name(real) not in ("", version)
            if real and not is_stale and not unusable_reason(real) and (elf := read_elf(real)):
                libraries = dict.fromkeys((name, elf.soname or name), real) | libraries
    return dict(sorted(libraries.items()))


def _driver_programs(sysroot: Sysroot) -> dict[str, str]:
    programs: dict[str, str] = {}
    for name in driver_facts().programs:
        for directory in driver_facts().program_directories:
            real = sysroot.resolve(f"{directory}/{name}")
            if real and os.path.isfile(real) and os.path.getsize(real):
                programs.setdefault(name, real)
    return programs


def _glob_in_root(sysroot: Sysroot, pattern: str) -> list[str]:
    """Expand a glob inside the root. The glob module would follow an absolute link out of it."""
    paths = [""]
    for part in pattern.split("/"):
        paths = [f"{path}/{name}" for path in paths for name in fnmatch.filter(_listdir(sysroot, path), part)]
    return paths


def _listdir(sysroot: Sysroot, directory: str) -> list[str]:
    with suppress(OSError):
        if real := sysroot.resolve(directory):
            return sorted(os.listdir(real))
    return []
