"""The C++ compilers on this machine."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from composer.fs import tracked
from composer.versions import Numbers, dotted

_COMPILER_NAME = re.compile(r"(?:[\w.]+(?:-\w+)*-)?(?:g|clang)\+\+(?:-?[0-9.]+)?")
# Where distros keep compilers that are not on PATH: Enterprise Linux, Gentoo and Debian.
_OFF_PATH_DIRECTORIES = (
    "opt/rh/gcc-toolset-*/root/usr/bin",
    "usr/*-linux-gnu/gcc-bin/*",
    "usr/lib/llvm*/bin",
)
_VERSION_MACROS = {
    "clang": ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"),
    "gcc": ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"),
}


class Compiler(NamedTuple):
    path: str
    family: str
    version: Numbers

    def __str__(self) -> str:
        return f"{self.path} ({self.family} {dotted(self.version)})"


def identify_compiler(path: str) -> Compiler | None:
    """Return a compiler's family and version, or None if it is neither gcc nor clang.

    Like nvcc, this asks the preprocessor, because the name may be a symlink to anything.
    """
    output = tracked.command_output(path, "-E", "-dM", "-x", "c++", "-")
    defined = dict(re.findall(r"#define (\w+) ([0-9]+)\n", output))
    for family, macros in _VERSION_MACROS.items():  # clang defines gcc's macros too
        if macros[0] in defined:
            return Compiler(path, family, tuple(int(defined.get(macro, 0)) for macro in macros))
    return None


def installed_compilers() -> Iterator[Compiler]:
    """Yield each installed g++ and clang++ once, leaving out cross compilers."""
    off_path = [path for pattern in _OFF_PATH_DIRECTORIES for path in tracked.glob("/", f"{pattern}/*++*")]
    seen = set()
    for _, siblings in groupby((*tracked.glob_on_path("*++*"), *off_path), key=lambda path: path.parent):
        for file in sorted(siblings, key=lambda path: (len(path.name), path.name)):
            path, name = str(file), file.name
            if not _COMPILER_NAME.fullmatch(name):
                continue
            has_host_triplet = name.startswith(f"{os.uname().machine}-") and "linux" in name
            is_native = has_host_triplet or name.startswith(("g++", "clang++"))
            # ccache and similar wrappers are a single file linked under every compiler's name.
            real = tracked.realpath(path)
            identity = real if re.search(r"\+\+|clang", os.path.basename(real)) else path
            if is_native and identity not in seen and (compiler := identify_compiler(path)):
                seen.add(identity)
                yield compiler
