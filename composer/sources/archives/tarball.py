"""NVIDIA's tarballs, whose only metadata is their name."""

import re
from collections.abc import Iterator
from functools import cache
from typing import IO

from composer import shipped
from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.archives.streams import size_limit, tar_members
from composer.spec.document import Table, read_document

_UNSTRIPPED_DIRECTORIES = ("bin", "include", "lib", "lib64", "targets", "..", "")


@cache
def _name_rules() -> Table:
    return read_document(shipped.DATA / "tarballs.toml")


def _parse_name(name: str) -> ArchiveMetadata | None:
    match = next(filter(None, (re.match(pattern, name) for pattern in _name_rules().strings("names"))), None)
    if match is None:
        return None
    parts = match.groupdict("")
    machine = parts.get("machine", "")
    machine = _name_rules().table("machines").get(machine, str, machine) if machine else ""
    architecture = machine if parts.get("system", "linux") == "linux" else f"{parts['system']}-{machine}"
    version = parts["version"] + (f"_cuda{parts['cuda']}" if parts.get("cuda") else "")
    return ArchiveMetadata("redist", parts["name"].lower(), version, architecture)


def _tarball_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    return _parse_name(name) or _parse_name(
        next(filter(None, map(_top_dir, tar_members(file, size_limit(file)))), "")
    )


def _top_dir(item: RawMember) -> str:
    """Return the top-level directory that `item` is or is in, else ""."""
    top, slash, _ = item.path.removeprefix("./").partition("/")
    return top if (slash or item.kind == "other") and top != "." else ""


def _tarball_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    top = ""
    for item in tar_members(file, size_limit(file)):
        top = top or _top_dir(item)
        if top in _UNSTRIPPED_DIRECTORIES:
            yield item
            continue
        path, target = (name.removeprefix("./").removeprefix(f"{top}/") for name in (item.path, item.target))
        yield item._replace(path=path, target=target if item.kind == "hardlink" else item.target)


TARBALL_FORMAT = ArchiveFormat(
    (".tar.xz", ".txz", ".tar.gz", ".tgz", ".tar.zst", ".tar"), _tarball_metadata, _tarball_members
)
