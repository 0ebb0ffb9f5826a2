"""Facts about NVIDIA's driver. recipes/data/driver.toml explains each field."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from composer import shipped
from composer.spec.document import read_document
from composer.spec.globs import Globs
from composer.spec.versions import Numbers, parse_version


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
    document = read_document(shipped.DATA / "driver.toml")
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
