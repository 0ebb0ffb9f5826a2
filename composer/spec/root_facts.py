"""Facts about every root file system. recipes/data/root.toml explains each field."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from composer import shipped
from composer.spec.document import read_document
from composer.spec.globs import Globs


@dataclass(frozen=True)
class RootFacts:
    path: str
    merged: tuple[str, ...]
    directories: tuple[str, ...]
    temporary: tuple[str, ...]
    reserved: Globs
    never: Globs
    documentation: Globs
    libraries: tuple[str, ...]
    tools: tuple[str, ...]
    build_tools: tuple[str, ...]
    compiler_packages: Globs
    compilers: Mapping[str, Globs]
    cache_flags: Mapping[str, int]
    files: Mapping[str, str]


@cache
def root_facts() -> RootFacts:
    document = read_document(shipped.DATA / "root.toml")
    compilers, flags, files = map(document.table, ("compilers", "cache-flags", "files"))
    return RootFacts(
        path=document.get("path", str),
        merged=document.strings("merged"),
        directories=document.strings("directories"),
        temporary=document.strings("temporary"),
        reserved=document.globs("reserved"),
        never=document.globs("never"),
        documentation=document.globs("documentation"),
        libraries=document.strings("libraries"),
        tools=document.strings("tools"),
        build_tools=document.strings("build-tools"),
        compiler_packages=document.globs("compiler-packages"),
        compilers={family: compilers.globs(family) for family in compilers},
        cache_flags={name: flags.get(name, int) for name in flags},
        files={path: files.get(path, str) for path in files},
    )
