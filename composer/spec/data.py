"""Facts about NVIDIA's driver and root file systems. The files in recipes/data explain each field."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from composer import dirs
from composer.spec.globs import Globs
from composer.spec.table import read_document
from composer.versions import Numbers, parse_version


@dataclass(frozen=True)
class DriverFacts:
    library: str
    directories: tuple[str, ...]
    libraries: Globs
    not_libraries: Globs
    programs: tuple[str, ...]
    program_directories: tuple[str, ...]
    devices: tuple[str, ...]
    module: str
    version: re.Pattern[str]
    version_text: str
    compat_section: str
    compat_directories: Globs
    stub_text: str
    floors: Mapping[int, str]
    releases: Mapping[Numbers, str]
    errors: Mapping[int, str]


@cache
def driver_facts() -> DriverFacts:
    document = read_document(dirs.DATA / "driver.toml")
    floors, releases, errors = map(document.table, ("floors", "releases", "errors"))
    return DriverFacts(
        library=document.get("library", str),
        directories=document.strings("directories"),
        libraries=document.globs("libraries"),
        not_libraries=document.globs("not-libraries"),
        programs=document.strings("programs"),
        program_directories=document.strings("program-directories"),
        devices=document.strings("devices"),
        module=document.get("module", str),
        version=re.compile(document.regex("version")),
        version_text=document.regex("version-text"),
        compat_section=document.get("compat-section", str),
        compat_directories=document.globs("compat-directories"),
        stub_text=document.regex("stub-text"),
        floors={int(major): floors.get(major, str) for major in floors},
        releases={parse_version(release): releases.get(release, str) for release in releases},
        errors={int(code): errors.get(code, str) for code in errors},
    )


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
    document = read_document(dirs.DATA / "root.toml")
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
