"""The settings that differ between builds of ld.so, read from its binary."""

import re
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.sources.system import library_directories, optional_text

INTERPRETERS = {
    "EM_X86_64": "/lib64/ld-linux-x86-64.so.2",
    "EM_AARCH64": "/lib/ld-linux-aarch64.so.1",
    "EM_PPC64": "/lib64/ld64.so.2",
}
_DEFAULTS_PATTERN = re.compile(rb"(?<![ -~])(?:/(?:[\w.+-]+/)*lib(?:32|64|x32)?/(?:[\w.+-]+/)*\0)+")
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


def read_loader_config(real: str | None) -> LoaderConfig:
    """Read the settings of the ld.so at `real`, falling back on the host's library directories."""
    data = b""
    with suppress(OSError):
        data = Path(real).read_bytes() if real else b""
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
    match = re.search(r"^flags\s*:(.*)", optional_text(Path("/proc/cpuinfo")), re.MULTILINE)
    flags = set(match[1].split()) if match else set()
    return list(takewhile(lambda level: flags >= set(_HWCAPS_FLAGS[level].split()), _HWCAPS_FLAGS))[::-1]
