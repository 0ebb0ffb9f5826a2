"""Find NVIDIA's driver under any root and tell its files from stubs, without loading or running anything.

Paths are as a process inside the root sees them, except those named `real`, which are host paths.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from composer import log
from composer.elf.loader import Loader, split_library_path
from composer.elf.reader import CORRUPT_ELF_ERRORS, open_elf, read_elf
from composer.elf.symbols import read_symbols
from composer.enums import StrEnum
from composer.findings import Finding, abbreviate_list
from composer.fs.files import search_file
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.machine import library_directories
from composer.spec.facts import driver_facts, is_driver_library
from composer.spec.globs import glob_filter

# Stubs are far smaller, and the largest real libraries take seconds to read.
_MAX_STUB_BYTES = 4 << 20


class RejectionKind(StrEnum):
    STUB = "stub"
    EMPTY = "empty"
    FOREIGN = "foreign"
    DANGLING = "dangling"
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class RejectedFile:
    path: str
    kind: RejectionKind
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
    is_from_windows: bool = False
    """Whether it is the one that WSL mounts."""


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
    is_wsl: bool
    unresolved: tuple[str, ...]
    """Those of the driver's well-known names for which the loader finds nothing."""
    searched: tuple[str, ...]
    """The real paths of the directories in which the loader looks for any name, without its cache."""

    @property
    def driver(self) -> Driver | None:
        """Return the first real driver, which may be the forward-compatibility one."""
        return self.drivers[0] if self.drivers else None

    @property
    def host_driver(self) -> Driver | None:
        """Return the driver that belongs with the kernel module."""
        drivers = [driver for driver in self.drivers if not driver.is_compat]
        return min(drivers, key=lambda driver: self.module_version not in ("", driver.version), default=None)

    @property
    def hidden_wsl_driver(self) -> Driver | None:
        """Return WSL's driver if a Linux one comes first. A copy of WSL's has no version in its name."""
        if self.driver and not self.driver.is_from_windows and _version_from_name(self.driver.real):
            return next((driver for driver in self.drivers if driver.is_from_windows), None)
        return None


def find_driver(root: Path | str = "/", library_path: str = "", cwd: str = "/") -> DriverSearch:
    """Search `root` for the driver's libraries, programs and device nodes.

    `library_path` is a value of LD_LIBRARY_PATH, whose relative entries start at `cwd`.
    """
    facts, sysroot = driver_facts(), Sysroot(Path(root), confined=True)
    loader = Loader(sysroot, library_path=library_path, cwd=cwd)
    need = loader.find(facts.library)
    reached = need.found or need.blocker
    first = [posixpath.join(cwd, reached.path)] if reached else []
    directories = [posixpath.join(cwd, entry) for entry in split_library_path(library_path)]
    searched = (*directories, *(f"/{directory}" for directory in library_directories()))
    directories += map(posixpath.dirname, loader.cache.get(facts.library, ()))
    results: dict[str, Driver | RejectedFile] = {}
    for path in (*first, *_driver_candidates(sysroot, directories)):
        real = sysroot.resolve(path)
        if (real or path) not in results:
            results[real or path] = _classify_candidate(sysroot, path, real)
    loaded = next(iter(results.values())) if reached else None
    module = sysroot.resolve(facts.module)
    module_version = re.search(facts.version, optional_text(Path(module))) if module else None
    nodes = (path for pattern in facts.devices for path in _glob_in_root(sysroot, pattern))
    drivers = [result for result in results.values() if isinstance(result, Driver)]
    drivers.sort(key=lambda driver: (driver is not loaded, not driver.is_from_windows))
    names = (facts.library, facts.link_name, *facts.opened) if drivers else ()
    return DriverSearch(
        drivers=tuple(drivers),
        rejected=tuple(result for result in results.values() if isinstance(result, RejectedFile)),
        blocker=loaded if isinstance(loaded, RejectedFile) else None,
        on_search_path=isinstance(loaded, Driver),
        module_version=module_version[1] if module_version else "",
        programs=_driver_programs(sysroot),
        devices=tuple(path for path in nodes if (real := sysroot.resolve(path)) and not os.path.isdir(real)),
        is_wsl=_is_wsl(sysroot),
        unresolved=tuple(name for name in names if not loader.find(name, list_hidden=False).rule),
        searched=tuple(filter(None, map(sysroot.resolve, searched))),
    )


def _is_wsl(sysroot: Sysroot) -> bool:
    facts = driver_facts().wsl
    if sysroot.resolve(facts.directory) or sysroot.resolve(facts.device):
        return True
    kernel = sysroot.resolve(facts.kernel.file)
    return bool(kernel and re.search(facts.kernel.text, optional_text(Path(kernel))))


def wsl_directories(root: Path | str = "/") -> tuple[str, ...]:
    """Return the real paths of NVIDIA's directories in WSL's driver store.

    WSL's libcuda.so.1 only loads the real driver from there, by the path that Windows reports.
    """
    sysroot = Sysroot(Path(root), confined=True)
    files = _glob_in_root(sysroot, driver_facts().wsl.store)
    return tuple(filter(None, (sysroot.resolve(posixpath.dirname(path)) for path in files)))


def find_driver_for(environ: Mapping[str, str]) -> DriverSearch:
    """Find the driver as a program started here with `environ` would."""
    return find_driver("/", environ.get("LD_LIBRARY_PATH", ""), os.getcwd())


def _driver_candidates(sysroot: Sysroot, searched: list[str]) -> Iterator[str]:
    """Yield the files named like the driver, in `searched` and then in the usual directories."""
    facts = driver_facts()
    patterns = (*library_directories(), *facts.directories)
    directories = searched + [path for pattern in patterns for path in _glob_in_root(sysroot, pattern)]
    stem = facts.link_name
    for directory in dict.fromkeys(directories):
        # If ldconfig never ran, only the fully versioned file exists.
        names = [name for name in _listdir(sysroot, directory) if re.fullmatch(rf"{stem}(\.\d+)*", name)]
        for name in sorted(names, key=lambda name: (name == facts.library, name), reverse=True):
            yield posixpath.join(directory, name)


def _classify_candidate(sysroot: Sysroot, path: str, real: str | None) -> Driver | RejectedFile:
    if problem := _unusable_reason(real):
        log.debug("skipping %s: %s", path, problem[1])
        return RejectedFile(path, *problem)
    assert real is not None
    version = _version_from_name(real) or search_file(real, driver_facts().version_text)
    directories = posixpath.dirname(path), posixpath.dirname(sysroot.relative(real))
    libraries = _driver_libraries(sysroot, directories, version)
    # Some programs open the unversioned name.
    aliases = dict.fromkeys((driver_facts().library, driver_facts().link_name), real)
    is_from_windows = sysroot.resolve(driver_facts().wsl.directory) in map(sysroot.resolve, directories)
    return Driver(path, real, version, _is_compat_driver(real), libraries | aliases, is_from_windows)


def _driver_libraries(sysroot: Sysroot, directories: tuple[str, ...], version: str) -> dict[str, str]:
    facts = driver_facts()
    libraries: dict[str, str] = {}
    for directory in dict.fromkeys(directories):
        for name in _listdir(sysroot, directory):
            has_version = version and _version_from_name(name) == version and name not in facts.not_libraries
            real = sysroot.resolve(f"{directory}/{name}") if has_version or is_driver_library(name) else None
            # An upgrade can leave the old version's files behind.
            is_stale = real and version and _version_from_name(real) not in ("", version)
            if real and not is_stale and not _unusable_reason(real) and (elf := read_elf(real)):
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
        paths = [f"{path}/{name}" for path in paths for name in glob_filter(_listdir(sysroot, path), part)]
    return paths


def _listdir(sysroot: Sysroot, directory: str) -> list[str]:
    with suppress(OSError):
        if real := sysroot.resolve(directory):
            return sorted(os.listdir(real))
    return []


def _unusable_reason(real: str | None) -> tuple[RejectionKind, str] | None:
    """Return why a file is unusable as a run-time library, or None."""
    if real is None:
        return RejectionKind.DANGLING, "a dangling link"
    if not os.access(real, os.R_OK):
        return RejectionKind.UNREADABLE, "not readable"
    facts = read_elf(real)
    if facts is None:
        if os.path.isfile(real) and not os.path.getsize(real):
            return RejectionKind.EMPTY, "an empty file"
        return RejectionKind.DAMAGED, "not a shared library"
    if not facts.is_native:
        return RejectionKind.FOREIGN, f"built for {facts.description}"
    return (RejectionKind.STUB, "a stub") if is_stub(real) else None


def is_stub(real: str) -> bool:
    """Return True if a library is a link-time stub, even one that was copied or renamed."""
    facts = read_elf(real)
    if facts is None or os.path.getsize(real) > _MAX_STUB_BYTES:
        return False
    if os.path.basename(os.path.dirname(real)) == "stubs" or search_file(real, driver_facts().stub_text):
        return True
    symbols = read_symbols(real) if facts.soname == driver_facts().library else None
    return symbols is not None and not symbols.imported


def _version_from_name(name: str) -> str:
    """Return the driver version at the end of a library's file name, or ""."""
    match = re.fullmatch(driver_facts().version, name.rpartition(".so.")[2])
    return match[1] if match else ""


def _is_compat_driver(real: str) -> bool:
    if real in driver_facts().compat_directories:
        return True
    try:
        with open_elf(real) as elf:
            return elf.get_section_by_name(driver_facts().compat_section) is not None
    except CORRUPT_ELF_ERRORS:
        return False


def compat_branches(real: str) -> tuple[int, ...]:
    """Return the driver branches that a forward-compatibility libcuda runs on, or () if it does not say."""
    with suppress(*CORRUPT_ELF_ERRORS), open_elf(real) as elf:
        section = elf.get_section_by_name(driver_facts().compat_section)
        if section and (match := re.search(rb'"driver" *: *\[([0-9, ]*)\]', section.data(), re.IGNORECASE)):
            return tuple(map(int, re.findall(rb"[0-9]{1,9}", match[1])))
    return ()


def is_driver_file(path: str) -> bool:
    directory, name = posixpath.split(path)
    if posixpath.basename(directory) == "stubs":
        return False
    return is_driver_library(name) or (name in driver_facts().programs and directory.endswith("bin"))


def excluded_driver_findings(names: list[str]) -> list[Finding]:
    message = f"left out the driver's files: {abbreviate_list(sorted(names))}"
    hint = "`composer run --sandbox --gpu` or a container runtime mounts the host's driver at run time"
    return [Finding("driver-left-out", "note", message, hint)] if names else []
