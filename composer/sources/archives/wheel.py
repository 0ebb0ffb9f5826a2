"""Wheel files."""

import re
import stat
import zipfile
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import Format, Item, Label
from composer.sources.wheels import normalise

_WHEEL_DATA_PREFIX = re.compile(r"^[^/]+\.data/(?:pure|plat)lib/")
_LINUX_PLATFORM_TAG = re.compile(r"(?:many)?linux\d*(?:_\d+_\d+)?_(\w+)")


def _wheel_metadata(_file: IO[bytes], name: str) -> Label:
    parts = name.removesuffix(".whl").split("-")
    if len(parts) < 5:
        raise ValueError("its name is not a wheel's, NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    linux = _LINUX_PLATFORM_TAG.match(parts[-1])
    return Label("wheel", normalise(parts[0]), parts[1], linux[1] if linux else parts[-1])


def _wheel_members(file: IO[bytes], _name: str) -> Iterator[Item]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                # As with pip, a member that is marked as a link is a file.
                executable = bool(info.external_attr >> 16 & stat.S_IXUSR)
                with archive.open(info) as content:
                    path = _WHEEL_DATA_PREFIX.sub("", info.filename)
                    yield Item(path, "file", info.file_size, executable, content=content)


FORMAT = Format((".whl",), _wheel_metadata, _wheel_members)
