""".deb files: an ar archive that holds two tar files."""

import os
import re
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.archives.streams import find_text, size_limit, substream, tar_members
from composer.sources.dpkg import parse_stanzas


def _deb_metadata(file: IO[bytes], _name: str) -> ArchiveMetadata:
    fields = next(parse_stanzas(find_text(_deb_inner_tar(file, b"control.tar"), "control") or ""), {})
    if not fields.get("Package"):
        raise ValueError("its control file names no package")
    depends, provides = (
        tuple(re.findall(r"[^,|\s][^,|]*", fields.get(key, ""))) for key in ("Depends", "Provides")
    )
    return ArchiveMetadata(
        "deb", fields["Package"], fields.get("Version", ""), fields.get("Architecture", ""), depends, provides
    )


def _deb_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    return _deb_inner_tar(file, b"data.tar")


def _deb_inner_tar(file: IO[bytes], name: bytes) -> Iterator[RawMember]:
    if file.read(8) != b"!<arch>\n":
        raise ValueError("it is not a Debian package")
    while True:
        header = substream(file, 60).read()
        if not header[48:58].strip().isdigit():
            raise ValueError("an ar header is damaged")
        size = int(header[48:58])
        if header.startswith(name):
            return tar_members(substream(file, size), size_limit(file))
        file.seek(size + size % 2, os.SEEK_CUR)


DEB_FORMAT = ArchiveFormat((".deb",), _deb_metadata, _deb_members)
