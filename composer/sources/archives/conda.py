"""conda's package files: .conda, a zip of two tar files, and the older .tar.bz2."""

import json
import zipfile
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import Format, Item, Label
from composer.sources.archives.streams import size_limit, tar_items, text_in
from composer.sources.conda import texts


def _conda_metadata(file: IO[bytes], name: str) -> Label | None:
    text = text_in(_conda_tar(file, name, "info-"), "info/index.json")
    if text is None:
        return None
    index = json.loads(text)
    (subdir,) = texts([index.get("subdir") or ""], "platform details")
    architecture = "x86_64" if subdir == "linux-64" else subdir.removeprefix("linux-")
    package, version = texts([index["name"], index["version"]], "name and version")
    return Label("conda", package, version, architecture, tuple(texts(index.get("depends") or [], "depends")))


def _conda_members(file: IO[bytes], name: str) -> Iterator[Item]:
    return (
        item
        for item in _conda_tar(file, name, "pkg-")
        if not item.path.removeprefix("./").startswith("info/")
    )


def _conda_tar(file: IO[bytes], name: str, prefix: str) -> Iterator[Item]:
    if not name.endswith(".conda"):
        yield from tar_items(file, size_limit(file))
        return
    with zipfile.ZipFile(file) as archive:
        inner = next((member for member in archive.namelist() if member.startswith(prefix)), None)
        if inner is None:
            raise ValueError(f"it has no {prefix}*.tar.zst")
        with archive.open(inner) as stream:
            yield from tar_items(stream, size_limit(file))


FORMAT = Format((".conda", ".tar.bz2"), _conda_metadata, _conda_members)
