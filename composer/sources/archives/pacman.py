"""pacman's package files: a tar file whose first members are metadata."""

import re
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import Format, Item, Label
from composer.sources.archives.streams import size_limit, tar_items, text_in

_PACMAN_METADATA_FILE = re.compile(r"(?:\./)?\.[A-Z]+")


def _pacman_metadata(file: IO[bytes], _name: str) -> Label:
    text = text_in(tar_items(file, size_limit(file)), ".PKGINFO") or ""
    name, version, architecture, depends, provides = (
        tuple(re.findall(rf"^{key} = (.*)$", text, re.MULTILINE))
        for key in ("pkgname", "pkgver", "arch", "depend", "provides")
    )
    if not (name and version):
        raise ValueError("it has no .PKGINFO with a name and a version")
    return Label("pacman", name[0], version[0], "".join(architecture), depends, provides)


def _pacman_members(file: IO[bytes], _name: str) -> Iterator[Item]:
    return (
        item for item in tar_items(file, size_limit(file)) if not _PACMAN_METADATA_FILE.fullmatch(item.path)
    )


FORMAT = Format(
    (".pkg.tar.zst", ".pkg.tar.xz", ".pkg.tar.gz", ".pkg.tar.bz2", ".pkg.tar"),
    _pacman_metadata,
    _pacman_members,
)
