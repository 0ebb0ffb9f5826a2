"""Packages in a pacman database, under any root."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from composer.findings import Finding
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text, read_text
from composer.sources.distro import PackageDatabase
from composer.sources.model import ListedFile, Package, Relations, SourceContents, damaged_metadata
from composer.spec.fields import PackageFormat

# Each section is a title, its lines, and a blank line.
_SECTION = re.compile(r"%[A-Z0-9]+%\n(?:[^\0\n]+\n)*\n+")


def detect(path: Path) -> bool:
    entries = _package_directories(Sysroot(path, confined=True))
    return any(tracked.exists(entry / "desc") for entry in entries)


def read(path: Path) -> SourceContents:
    root = Sysroot(path, confined=True)
    entries = _package_directories(root)
    database = PackageDatabase(root, PackageFormat.PACMAN)
    for entry in entries:
        try:
            fields = _read_desc(entry)
        except (OSError, ValueError) as error:
            database.findings.append(damaged_metadata(entry.name, error))
            continue
        name, version = fields["NAME"][0], fields["VERSION"][0]
        damage: list[Finding] = []
        files, relations = partial(_read_files, entry, damage), partial(pacman_relations, fields)
        package = Package(
            name, version, PackageFormat.PACMAN, root, files, read_relations=relations, findings=damage
        )
        database.add(package, "".join(fields.get("ARCH", ())))

    def owned() -> Iterator[str]:
        return (path for entry in entries for path in _parse_paths(optional_text(entry / "files")))

    return database.contents(owned, ("pacman", "-S"))


def _package_directories(root: Sysroot) -> list[Path]:
    config = root.resolve("etc/pacman.conf")
    text = optional_text(config) if config else ""
    configured = re.findall(r"^[ \t]*DBPath[ \t]*=[ \t]*/*(\S.*?)\s*$", text, re.MULTILINE)
    found = (root.resolve(f"{directory}/local") for directory in (*configured, "var/lib/pacman"))
    local = next(filter(None, found), None)
    items = tracked.list_directory(local) if local and tracked.is_dir(local) else []
    return [Path(item) for item in items if item.is_dir()]


def _read_desc(entry: Path) -> dict[str, list[str]]:
    fields = _parse_sections(_read_validated(entry / "desc"))
    name, version = fields.get("NAME"), fields.get("VERSION")
    if not (name and version and entry.name == f"{name[0]}-{version[0]}"):
        raise ValueError(f"{entry / 'desc'} does not match its directory's name and version")
    return fields


def _read_validated(path: Path) -> str:
    text, end = read_text(path), 0
    while section := _SECTION.match(text, end):
        end = section.end()
    if end < len(text):
        raise ValueError(f"{path} is truncated or damaged")
    return text


def _parse_sections(text: str) -> dict[str, list[str]]:
    blocks = (block.strip("\n").split("\n") for block in text.split("\n\n"))
    return {title.strip("%"): lines for title, *lines in blocks}


def _parse_paths(text: str) -> list[str]:
    return [path for path in _parse_sections(text).get("FILES", ()) if not path.endswith("/")]


def pacman_relations(fields: Mapping[str, Sequence[str]]) -> Relations:
    def names(key: str) -> tuple[str, ...]:
        return tuple(re.split("[<>=]", line)[0] for line in fields.get(key, ()))

    needs = tuple((name,) for name in names("DEPENDS"))
    licence = " AND ".join(fields.get("LICENSE", ()))
    return Relations(needs, names("PROVIDES"), "".join(fields.get("ARCH", ())), licence)


def _read_files(entry: Path, findings: list[Finding]) -> list[ListedFile]:
    paths, recorded = _parse_paths(_read_validated(entry / "files")), {}
    try:
        recorded = {file.path: file for file in _read_mtree(entry / "mtree")}
    except FileNotFoundError:
        pass  # old packages have none
    except (OSError, EOFError, ValueError, zlib.error) as error:
        findings.append(damaged_metadata(entry / "mtree", error))  # only the digests are lost
    # Names that start with a dot, such as .PKGINFO, are not installed.
    if not paths and any(not path.startswith(".") for path in recorded):
        raise ValueError(f"{entry / 'files'} lists none of the files that the package installed")
    return [recorded.get(path, ListedFile(path)) for path in paths]


def _read_mtree(path: Path) -> Iterator[ListedFile]:
    text = gzip.decompress(tracked.read_bytes(path))
    if not text:
        raise ValueError("it is empty")
    for line in text.splitlines():
        name, _, keywords = line.partition(b" ")
        if digest := re.search(rb"\bsha256digest=([0-9a-f]{64})", keywords):
            unescaped = re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), name)
            size = re.search(rb"\bsize=([0-9]+)", keywords)
            relative = os.fsdecode(unescaped).removeprefix("./")
            yield ListedFile(relative, f"sha256:{digest[1].decode()}", int(size[1]) if size else None)
