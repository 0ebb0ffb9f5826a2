"""Where ld.so looks by default: its cache, its built-in directories and its hwcaps subdirectories."""

import os
import re
import struct
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.fs import tracked
from composer.machine import library_directories

CACHE = Path("/etc/ld.so.cache")
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("=iIIIQ")
INTERPRETERS = {
    "EM_X86_64": "/lib64/ld-linux-x86-64.so.2",
    "EM_AARCH64": "/lib/ld-linux-aarch64.so.1",
    "EM_PPC64": "/lib64/ld64.so.2",
}
_DIRECTORY = rb"(?:[\w.+-]+/)*lib(?:32|64|x32)?/(?:[\w.+-]+/)*\0"
# A run of strings that are directories. Starting with a literal, not the lookbehind, is thirty times faster.
_DEFAULTS_PATTERN = re.compile(rb"/(?<![ -~]/)%b(?:/%b)*" % (_DIRECTORY, _DIRECTORY))
# The flags of /proc/cpuinfo that each level adds.
_HWCAPS_FLAGS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


class LoaderConfig(NamedTuple):
    """The search settings compiled into one ld.so."""

    defaults: tuple[str, ...]
    """The directories that are searched last."""
    subdirectories: tuple[str, ...]
    """The subdirectories tried in each directory, in order. The last is empty; the others end in a slash."""

    @property
    def lib(self) -> str:
        """Return the value of `$LIB`."""
        match = re.search(r"/(lib\w*(?:/[^/]+)?)$", self.defaults[0])
        return match[1] if match else "lib"


def read_cache(path: Path) -> dict[str, list[str]]:
    """Return the paths of each SONAME in an ld.so.cache. Like the loader, treat a damaged one as empty."""
    try:
        return _parse_cache(tracked.read_bytes(path))
    except (OSError, ValueError):
        return {}


def cache_problem(cache: Path) -> str:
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
        raise ValueError("it is truncated or damaged") from error
    return dict(paths)


def read_loader_config(real: str | None) -> LoaderConfig:
    """Read the settings of the ld.so at `real`, falling back on the host's library directories."""
    data = b""
    with suppress(OSError):
        data = tracked.read_bytes(real) if real else b""
    listed = max(_DEFAULTS_PATTERN.findall(data), key=len, default=b"").decode().split("/\0")[:-1]
    levels = [f"glibc-hwcaps/{level}/" for level in _supported_hwcaps()] if b"glibc-hwcaps" in data else []
    name = machine.host().name
    # glibc 2.33 added glibc-hwcaps, and 2.37 removed the legacy hwcap subdirectories.
    is_old = b"glibc-hwcaps" not in data or b"Legacy HWCAP" in data
    legacy = [f"tls/{name}/", "tls/", f"{name}/"] if is_old else []
    defaults = listed or [f"/{directory}" for directory in library_directories()]
    return LoaderConfig(tuple(defaults), (*levels, *legacy, ""))


@cache
def _supported_hwcaps() -> list[str]:
    """Return the glibc-hwcaps levels that this processor supports, best first."""
    match = None
    with suppress(OSError):  # not a tracked read: this file's times change while its content does not
        match = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text("latin-1"), re.MULTILINE)
    flags = set(match[1].split()) if match else set()
    return list(takewhile(lambda level: flags >= set(_HWCAPS_FLAGS[level].split()), _HWCAPS_FLAGS))[::-1]
