""".deb files: an ar archive that holds two tar files."""

import os
import re
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import Format, Item, Label
from composer.sources.archives.streams import part, size_limit, tar_items, text_in
from composer.sources.dpkg import stanzas


def _deb_metadata(file: IO[bytes], _name: str) -> Label:
    fields = next(stanzas(text_in(_deb_inner_tar(file, b"control.tar"), "control") or ""), {})
    if not fields.get("Package"):
        raise ValueError("its control file names no package")
    depends, provides = (
        tuple(re.findall(r"[^,|\s][^,|]*", fields.get(key, ""))) for key in ("Depends", "Provides")
    )
    return Label(
        "deb", fields["Package"], fields.get("Version", ""), fields.get("Architecture", ""), depends, provides
    )


def _deb_members(file: IO[bytes], _name: str) -> Iterator[Item]:
    return _deb_inner_tar(file, b"data.tar")


def _deb_inner_tar(file: IO[bytes], name: bytes) -> Iterator[Item]:
    if file.read(8) != b"!<arch>\n":
        raise ValueError("it is not a Debian package")
    while True:
        header = part(file, 60).read()
        if not header[48:58].strip().isdigit():
            raise ValueError("an ar header is damaged")
        size = int(header[48:58])
        if header.startswith(name):
            return tar_items(part(file, size), size_limit(file))
        file.seek(size + size % 2, os.SEEK_CUR)


FORMAT = Format((".deb",), _deb_metadata, _deb_members)
