"""conda's package files: .conda, a zip of two tar files, and the older .tar.bz2."""

import json
import zipfile
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.archives.streams import find_text, size_limit, tar_members
from composer.sources.conda import string_list


def _conda_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    text = find_text(_conda_tar(file, name, "info-"), "info/index.json")
    if text is None:
        return None
    index = json.loads(text)
    (subdir,) = string_list([index.get("subdir") or ""], "platform details")
    architecture = "x86_64" if subdir == "linux-64" else subdir.removeprefix("linux-")
    package, version = string_list([index["name"], index["version"]], "name and version")
    return ArchiveMetadata(
        "conda", package, version, architecture, tuple(string_list(index.get("depends") or [], "depends"))
    )


def _conda_members(file: IO[bytes], name: str) -> Iterator[RawMember]:
    return (
        item
        for item in _conda_tar(file, name, "pkg-")
        if not item.path.removeprefix("./").startswith("info/")
    )


def _conda_tar(file: IO[bytes], name: str, prefix: str) -> Iterator[RawMember]:
    if not name.endswith(".conda"):
        yield from tar_members(file, size_limit(file))
        return
    with zipfile.ZipFile(file) as archive:
        inner = next((member for member in archive.namelist() if member.startswith(prefix)), None)
        if inner is None:
            raise ValueError(f"it has no {prefix}*.tar.zst")
        with archive.open(inner) as stream:
            yield from tar_members(stream, size_limit(file))


CONDA_FORMAT = ArchiveFormat((".conda", ".tar.bz2"), _conda_metadata, _conda_members)
