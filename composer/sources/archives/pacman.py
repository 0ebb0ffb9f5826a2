"""pacman's package files: a tar file whose first members are metadata."""

import re
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.archives.streams import find_text, size_limit, tar_members

_PACMAN_METADATA_FILE = re.compile(r"(?:\./)?\.[A-Z]+")


def _pacman_metadata(file: IO[bytes], _name: str) -> ArchiveMetadata:
    text = find_text(tar_members(file, size_limit(file)), ".PKGINFO") or ""
    name, version, architecture, depends, provides = (
        tuple(re.findall(rf"^{key} = (.*)$", text, re.MULTILINE))
        for key in ("pkgname", "pkgver", "arch", "depend", "provides")
    )
    if not (name and version):
        raise ValueError("it has no .PKGINFO with a name and a version")
    return ArchiveMetadata("pacman", name[0], version[0], "".join(architecture), depends, provides)


def _pacman_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    return (
        item for item in tar_members(file, size_limit(file)) if not _PACMAN_METADATA_FILE.fullmatch(item.path)
    )


PACMAN_FORMAT = ArchiveFormat(
    (".pkg.tar.zst", ".pkg.tar.xz", ".pkg.tar.gz", ".pkg.tar.bz2", ".pkg.tar"),
    _pacman_metadata,
    _pacman_members,
)
