"""The libraries that the host's loader finds with no search path set."""

import os
import struct
from collections import defaultdict
from pathlib import Path

from composer import inputs
from composer.elf.facts import read_elf
from composer.findings import Finding
from composer.sources.system import library_directories

CACHE = Path("/etc/ld.so.cache")
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("=iIIIQ")


class HostLibraries:
    """A lookup of libraries in the host's ld.so.cache and default directories.

    LD_LIBRARY_PATH is ignored on purpose: a prefix must not depend on the shell that built it.
    """

    findings: tuple[Finding, ...] = ()

    def __init__(self, cache: Path | None = None) -> None:
        cache = cache or CACHE
        self._cached = read_cache(cache)
        if not self._cached and (problem := _cache_error(cache)):
            message = f"passed over {cache}: {problem}; only the host's default directories were searched"
            self.findings = (Finding("loader-cache-unreadable", "warning", message, "run ldconfig as root"),)
        self._directories = (*library_directories(), *_loader_directories())

    def find(self, soname: str) -> str | None:
        defaults = [os.path.join("/", directory, soname) for directory in self._directories]
        for path in (*self._cached.get(soname, ()), *defaults):
            facts = read_elf(path)
            if facts and facts.is_native:
                return path
        return None


def _loader_directories() -> list[str]:
    """Return the loader's own directory, where glibc is on NixOS, which has no cache and no /usr/lib."""
    shell = read_elf("/bin/sh")
    return [os.path.dirname(inputs.realpath(shell.interpreter))] if shell and shell.interpreter else []


def read_cache(path: Path) -> dict[str, list[str]]:
    """Return the paths of each SONAME in an ld.so.cache. Like the loader, treat a damaged one as empty."""
    try:
        return _parse_cache(inputs.read_bytes(path))
    except (OSError, ValueError):
        return {}


def _cache_error(cache: Path) -> str:
    """Return why a cache is unreadable, or "" if it is only empty or absent, as on NixOS and Alpine."""
    try:
        _parse_cache(cache.read_bytes())
    except OSError as error:
        return "" if isinstance(error, FileNotFoundError) else str(error.strerror)
    except ValueError as error:
        return str(error)
    return ""


def _parse_cache(data: bytes) -> dict[str, list[str]]:
    if _CACHE_MAGIC not in data:
        raise ValueError("it is damaged, or in a format that composer does not know")
    # Before glibc 2.32 an older table comes first.
    data = data[data.index(_CACHE_MAGIC) :]
    paths = defaultdict(list)
    try:
        (count,) = struct.unpack_from("=I", data, len(_CACHE_MAGIC))
        strings = _CACHE_HEADER_SIZE + count * _CACHE_ENTRY.size
        if strings > len(data):
            raise ValueError
        for _, key, value, _, _ in _CACHE_ENTRY.iter_unpack(data[_CACHE_HEADER_SIZE:strings]):
            name, file = (os.fsdecode(data[start : data.index(0, start)]) for start in (key, value))
            if min(key, value) < strings or not name or "/" not in file:
                raise ValueError
            paths[name].append(file)
    except (ValueError, struct.error) as error:
        raise ValueError("it is cut short or damaged") from error
    return dict(paths)
