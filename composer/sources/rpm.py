"""Packages in an rpm database, under any root."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

from composer.sources import rpm_database
from composer.sources.model import Package, SourceContents, damaged_metadata
from composer.sources.root import Sysroot
from composer.sources.rpm_header import ARCHITECTURE, NAME, RpmHeader
from composer.sources.system import PackageDatabase

# The last is where Debian's rpm writes when it fills a root.
_DATABASE_DIRECTORIES = ("usr/lib/sysimage/rpm", "var/lib/rpm", "usr/share/rpm", "root/.rpmdb")
_REINSTALL: dict[str, tuple[str, ...]] = dict.fromkeys(("dnf", "microdnf", "tdnf", "yum"), ("reinstall",))
_REINSTALL["zypper"] = ("install", "--force")


def detect(path: Path) -> bool:
    return _find_database(Sysroot(path, confined=True)) is not None


def read(path: Path) -> SourceContents:
    root = Sysroot(path, confined=True)
    file = _find_database(root) or path / _DATABASE_DIRECTORIES[0] / rpm_database.SQLITE_DATABASE
    database, headers = PackageDatabase(root, "rpm"), []
    is_legacy = file.name in rpm_database.LEGACY_DATABASES
    records: Sequence[RpmHeader | bytes] = (
        rpm_database.read_legacy_headers(file) if is_legacy else rpm_database.read_sqlite_headers(file)
    )
    for number, record in enumerate(records, 1):
        name = ""
        try:
            header = record if isinstance(record, RpmHeader) else RpmHeader(record)
            if not (name := header.text(NAME)):
                raise ValueError("a header has no name")
            files = header.installed_files
            package = Package(name, header.version, "rpm", root, files, read_relations=header.relations)
            database.add(package, header.text(ARCHITECTURE))
            headers.append(header)
        except ValueError as error:
            database.findings.append(damaged_metadata(f"entry {name or number} of {file}", error))
    database.packages.sort(key=str)

    def owned() -> Iterator[str]:
        for header in headers:
            with suppress(ValueError):  # reported later, if a recipe names the package
                yield from compress(header.paths(), (not is_ghost for is_ghost in header.ghosts()))

    tool = next((tool for tool in _REINSTALL if root.resolve(f"usr/bin/{tool}")), "dnf")
    return database.contents(owned, (tool, "install"), (tool, *_REINSTALL[tool]))


def _find_database(root: Sysroot) -> Path | None:
    # A converted system may still have the older file beside the newer.
    names = (rpm_database.SQLITE_DATABASE, *rpm_database.LEGACY_DATABASES)
    found = (root.resolve(f"{directory}/{name}") for name in names for directory in _DATABASE_DIRECTORIES)
    return next(map(Path, filter(None, found)), None)
