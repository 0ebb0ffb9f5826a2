"""Wheel files."""

import re
import stat
import zipfile
from collections.abc import Iterator
from typing import IO

from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.wheels import normalise_name

_WHEEL_DATA_PREFIX = re.compile(r"^[^/]+\.data/(?:pure|plat)lib/")
_LINUX_PLATFORM_TAG = re.compile(r"(?:many)?linux\d*(?:_\d+_\d+)?_(\w+)")


def _wheel_metadata(_file: IO[bytes], name: str) -> ArchiveMetadata:
    parts = name.removesuffix(".whl").split("-")
    if len(parts) < 5:
        raise ValueError("its name does not match NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    linux = _LINUX_PLATFORM_TAG.match(parts[-1])
    return ArchiveMetadata("wheel", normalise_name(parts[0]), parts[1], linux[1] if linux else parts[-1])


def _wheel_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                # As with pip, a member that is marked as a link is a file.
                executable = bool(info.external_attr >> 16 & stat.S_IXUSR)
                with archive.open(info) as content:
                    path = _WHEEL_DATA_PREFIX.sub("", info.filename)
                    yield RawMember(path, "file", info.file_size, executable, content=content)


WHEEL_FORMAT = ArchiveFormat((".whl",), _wheel_metadata, _wheel_members)
