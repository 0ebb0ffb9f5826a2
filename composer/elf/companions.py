"""The names under which a library opens others with dlopen."""

from collections.abc import Mapping

from composer.elf.facts import read_elf
from composer.spec.globs import Globs


def dlopen_names(patterns: Globs, libraries: Mapping[str, str]) -> list[str]:
    """Return one name for each file that `patterns` matches in `libraries`, a map of names to real paths.

    Prefer the SONAME if it matches too: TensorRT's resource libraries have one that is not a file name.
    """
    by_file: dict[str, str] = {}
    for name in sorted((name for name in libraries if name in patterns), key=len):
        if facts := read_elf(libraries[name]):
            by_file[libraries[name]] = facts.soname if facts.soname in patterns else name
    return sorted(set(by_file.values()))
