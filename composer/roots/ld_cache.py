"""Generate ld.so.cache as ldconfig would. ldconfig itself cannot run on a root that is only planned."""

import os
import posixpath
import re
import struct
from collections import defaultdict
from collections.abc import Mapping

from composer import machine
from composer.elf.facts import read_elf
from composer.roots.tree import RootTree
from composer.sources.system import library_directories
from composer.spec.root_facts import root_facts

LD_CONF_DIRECTORY = "etc/ld.so.conf.d"
_CACHE_HEADER = struct.Struct("=20sII20x")
_CACHE_ENTRY = struct.Struct("=iIIIQ")


def ld_cache_libraries(tree: RootTree) -> dict[str, str]:
    """Return the path that ld.so.cache should give for each library name."""
    names = defaultdict(list)
    for path in tree.entries:
        directory, _, name = path.rpartition("/")
        if directory == LD_CONF_DIRECTORY or (name.startswith(("lib", "ld")) and ".so" in name):
            names[directory].append(name)
    conf_texts = [
        tree.content(f"{LD_CONF_DIRECTORY}/{name}")
        for name in sorted(names[LD_CONF_DIRECTORY])
        if name.endswith(".conf")
    ]
    configured = re.findall(r"^\s*(/[^#\n]*?)/*\s*(?:#|$)", os.fsdecode(b"\n".join(conf_texts)), re.MULTILINE)
    paths: dict[str, str] = {}
    for directory in (*configured, *(f"/{default}" for default in library_directories())):
        for name in names[tree.resolve(directory) or "/"]:
            path = posixpath.join(directory, name)
            entry = tree.entries.get(tree.resolve(path) or "")
            elf = read_elf(entry.source) if entry and name not in paths else None
            if elf and elf.is_native and (elf.soname in ("", name) or name.endswith(".so")):
                paths[name] = path
    return paths


def dump_ld_cache(paths: Mapping[str, str]) -> bytes:
    """Serialise library names and paths in the ld.so.cache format."""
    flags = root_facts().cache_flags.get(machine.host().name, 3)
    start = _CACHE_HEADER.size + _CACHE_ENTRY.size * len(paths)
    table, strings = bytearray(), bytearray()
    for name in sorted(paths, key=_cache_sort_key, reverse=True):
        key = start + len(strings)
        strings += os.fsencode(name) + b"\0"
        table += _CACHE_ENTRY.pack(flags, key, start + len(strings), 0, 0)
        strings += os.fsencode(paths[name]) + b"\0"
    return _CACHE_HEADER.pack(b"glibc-ld.so.cache1.1", len(paths), len(strings)) + table + strings


def _cache_sort_key(name: str) -> tuple[list[tuple[bool, int]], str]:
    """Return the key that ld.so's binary search expects: digit runs are numbers, above other characters."""
    pieces = re.findall(r"([0-9]+)|(.)", name, re.DOTALL)
    return [(bool(digits), int(digits) if digits else ord(other)) for digits, other in pieces], name
