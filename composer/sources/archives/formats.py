"""Readers for each package file format: deb, rpm, wheel, pacman, conda and NVIDIA's tarballs."""

import os
import re
import stat
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, NamedTuple

from composer.sources import conda, dpkg, pacman, rpm
from composer.sources.archives.bounds import MemberCounter, check_index, size_limit
from composer.sources.archives.scripts import parse_alternatives
from composer.sources.archives.streams import (
    ArchiveFormat,
    ArchiveMetadata,
    MemberKind,
    RawMember,
    decompressed,
    drain,
    find_text,
    open_zip,
    read_small_text,
    substream,
    tar_members,
)
from composer.sources.model import Relations
from composer.sources.wheels import normalise_name
from composer.spec.facts import tarball_facts, toolkit_facts
from composer.spec.fields import PackageFormat

_PACMAN_METADATA_FILE = re.compile(r"(?:\./)?\.[A-Z]+")
_MAX_CPIO_NAME_LENGTH = 1 << 16
_MAX_RPM_TAGS = 1 << 16  # rpm's own limit
_WHEEL_DATA_PREFIX = re.compile(r"^[^/]+\.data/(?:pure|plat)lib/")
_WHEEL_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LINUX_PLATFORM_TAG = re.compile(r"(?:many)?linux\d*(?:_\d+_\d+)?_(\w+)")


def _conda_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    text = find_text(conda_tar(file, name, "info-"), "info/index.json")
    return None if text is None else parse_conda_index(text)


def parse_conda_index(text: str | bytes) -> ArchiveMetadata:
    index = conda.parse_record(text)
    (subdir,) = conda.string_list([index.get("subdir") or ""], "platform details")
    architecture = "x86_64" if subdir == "linux-64" else subdir.removeprefix("linux-")
    package, version, depends = conda.identify(index)
    # A name such as __glibc is a property of the machine, not a package.
    names = (re.split(r"[\s<>=!~\[]", text)[0] for text in depends if not text.startswith("__"))
    needs = tuple((name,) for name in dict.fromkeys(names))
    return ArchiveMetadata(PackageFormat.CONDA, package, version, architecture, depends, needs=needs)


def _conda_members(file: IO[bytes], name: str) -> Iterator[RawMember]:
    items = conda_tar(file, name, "pkg-")
    return (item for item in items if not item.path.removeprefix("./").startswith("info/"))


def conda_tar(file: IO[bytes], name: str, prefix: str) -> Iterator[RawMember]:
    """Yield the members of a .conda's inner tar whose name has `prefix`, or all those of a .tar.bz2."""
    if not name.endswith(".conda"):
        yield from tar_members(file)
        return
    with open_zip(file) as archive:
        inner = next((member for member in archive.namelist() if member.startswith(prefix)), None)
        if inner is None:
            raise ValueError(f"it has no {prefix}*.tar.zst")
        with archive.open(inner) as stream:
            yield from tar_members(stream, size_limit(file))


CONDA_FORMAT = ArchiveFormat((".conda", ".tar.bz2"), _conda_metadata, _conda_members)


def _deb_metadata(file: IO[bytes], _name: str) -> ArchiveMetadata:
    texts = _find_texts(_deb_inner_tar(file, b"control.tar"), "control", "postinst")
    unfolded = re.sub(r"\n[ \t]+", " ", texts["control"])
    fields = defaultdict(str, next(dpkg.parse_stanzas(unfolded), {}))
    if not (name := fields["Package"]):
        raise ValueError("its control file names no package")
    depends = tuple(chain(*dpkg.parse_depends(fields["Depends"])))
    relations = dpkg.deb_relations(fields)
    return _distro_metadata(PackageFormat.DEB, name, fields["Version"], depends, relations, texts["postinst"])


def _find_texts(items: Iterator[RawMember], *paths: str) -> dict[str, str]:
    """Return the text of each of `paths`, or "" for one that is missing."""
    files = ((item.path.removeprefix("./"), item) for item in items if item.content)
    return dict.fromkeys(paths, "") | {path: read_small_text(item) for path, item in files if path in paths}


def _distro_metadata(
    kind: PackageFormat, name: str, version: str, depends: tuple[str, ...], relations: Relations, script: str
) -> ArchiveMetadata:
    needs, provides, architecture, licence = relations
    alternatives = parse_alternatives(script)
    return ArchiveMetadata(kind, name, version, architecture, depends, provides, licence, needs, alternatives)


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


def _pacman_metadata(file: IO[bytes], _name: str) -> ArchiveMetadata:
    text = find_text(tar_members(file), ".PKGINFO") or ""
    name, version, arch, depends, provides, licences = (
        tuple(re.findall(rf"^{key} = (.*)$", text, re.MULTILINE))
        for key in ("pkgname", "pkgver", "arch", "depend", "provides", "license")
    )
    if not (name and version):
        raise ValueError("it has no .PKGINFO with a name and a version")
    fields = {"DEPENDS": depends, "PROVIDES": provides, "ARCH": arch, "LICENSE": licences}
    relations = pacman.pacman_relations(fields)
    return _distro_metadata(PackageFormat.PACMAN, name[0], version[0], depends, relations, "")


def _pacman_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    return (item for item in tar_members(file) if not _PACMAN_METADATA_FILE.fullmatch(item.path))


_PACMAN_SUFFIXES = (".pkg.tar.zst", ".pkg.tar.xz", ".pkg.tar.gz", ".pkg.tar.bz2", ".pkg.tar")
PACMAN_FORMAT = ArchiveFormat(_PACMAN_SUFFIXES, _pacman_metadata, _pacman_members)


class _CpioRecord(NamedTuple):
    path: str
    mode: int
    size: int
    inode: int
    links: int


def _rpm_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    header = _read_rpm_header(file)
    if name.endswith("src.rpm"):
        return None
    package, arch, licence, script = header.text(rpm.NAME), header.text(rpm.ARCHITECTURE), "", ""
    depends, provides = (tuple(header.strings(tag)) for tag in (rpm.REQUIRES, rpm.PROVIDES))
    with suppress(ValueError):  # the package is usable without these
        licence = header.text(rpm.LICENCE)
        script = "\n".join(map(header.text, (rpm.POST_INSTALL, rpm.POST_TRANSACTION)))
    relations = Relations(rpm.rpm_needs(depends), provides, arch, licence)
    return _distro_metadata(PackageFormat.RPM, package, header.version, depends, relations, script)


def _rpm_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    header_records = _records_from_header(_read_rpm_header(file))
    payload = decompressed(file, size_limit(file))
    # Only the last of a file's hard links carries the content.
    pending_links: dict[int, list[str]] = defaultdict(list)
    counter = MemberCounter()
    while record := _read_cpio_record(payload, header_records):
        counter.add(record.path)
        if stat.S_ISREG(record.mode) and len(pending_links[record.inode]) + 1 < record.links:
            pending_links[record.inode].append(record.path)
            continue
        size = record.size if stat.S_ISREG(record.mode) or stat.S_ISLNK(record.mode) else 0
        content = substream(payload, size)
        item = RawMember(record.path, MemberKind.FILE, size, bool(record.mode & stat.S_IXUSR), "", content)
        if stat.S_ISREG(record.mode):
            yield item
            for path in pending_links.pop(record.inode):
                yield RawMember(path, MemberKind.HARDLINK, target=record.path)
        elif stat.S_ISLNK(record.mode):
            yield RawMember(record.path, MemberKind.LINK, target=read_small_text(item))
        else:
            yield RawMember(record.path, MemberKind.OTHER)
        drain(content)
        payload.read(-size % 4)
    if any(pending_links.values()):
        raise ValueError("a hard link has no content")
    drain(payload)


def _read_rpm_header(file: IO[bytes]) -> rpm.RpmHeader:
    if not file.read(96).startswith(b"\xed\xab\xee\xdb"):
        raise ValueError("it is not an rpm package")
    signature = _read_bounded_header(file)
    file.read(-signature.size % 8)
    return _read_bounded_header(file)


def _read_bounded_header(file: IO[bytes]) -> rpm.RpmHeader:
    start = file.tell()
    tags, size = struct.unpack(">8xII", substream(file, 16).read())
    if tags > _MAX_RPM_TAGS:
        raise ValueError("a header is damaged")
    check_index(0, size)
    file.seek(start)
    header = rpm.RpmHeader.read(file)
    check_index(header.longest_list, size)
    return header


def _records_from_header(header: rpm.RpmHeader) -> list[_CpioRecord]:
    # The header names a directory once, but each path repeats it.
    directories, counter = dict(enumerate(header.strings(rpm.DIRECTORIES))), MemberCounter()
    for index in header.numbers(rpm.DIRECTORY_INDEXES):
        counter.add(directories.get(index, ""))
    inodes = header.numbers(rpm.INODES)
    links = Counter(inode for inode, is_ghost in zip(inodes, header.ghosts(), strict=True) if not is_ghost)
    columns = zip(header.paths(), header.numbers(rpm.MODES), header.sizes(), inodes, strict=True)
    return [_CpioRecord(path, mode, size, inode, links[inode]) for path, mode, size, inode in columns]


def _read_cpio_record(payload: IO[bytes], header_records: list[_CpioRecord]) -> _CpioRecord | None:
    magic = substream(payload, 6).read()
    if magic == b"07070X":  # for files over 4 GB: only an index into the header
        return header_records[int(substream(payload, 10).read()[:8], 16)]
    if magic not in (b"070701", b"070702"):
        raise ValueError("its payload is damaged")
    numbers = bytes.fromhex(substream(payload, 104).read().decode("ascii"))
    inode, mode, links, size, length = struct.unpack(">II8xI4xI16xI4x", numbers.ljust(52, b"\0"))
    if length > _MAX_CPIO_NAME_LENGTH:
        raise ValueError("its payload is damaged")
    path = os.fsdecode(substream(payload, length + -(110 + length) % 4).read().partition(b"\0")[0])
    return None if path == "TRAILER!!!" else _CpioRecord(path, mode, size, inode, links)


RPM_FORMAT = ArchiveFormat((".rpm",), _rpm_metadata, _rpm_members)


def _tarball_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    return _parse_name(name) or _parse_name(next(filter(None, map(_top_dir, tar_members(file))), ""))


def _parse_name(name: str) -> ArchiveMetadata | None:
    match = next(filter(None, (re.match(pattern, name) for pattern in tarball_facts().names)), None)
    if match is None:
        return None
    parts = match.groupdict("")
    machine = parts.get("machine", "")
    machine = tarball_facts().machines.get(machine, machine)
    architecture = machine if parts.get("system", "linux") == "linux" else f"{parts['system']}-{machine}"
    version = parts["version"] + (f"_cuda{parts['cuda']}" if parts.get("cuda") else "")
    return ArchiveMetadata(PackageFormat.REDIST, parts["name"].lower(), version, architecture)


def _top_dir(item: RawMember) -> str:
    """Return the top-level directory that `item` is or is in, else ""."""
    top, slash, _ = item.path.removeprefix("./").partition("/")
    return top if (slash or item.kind == MemberKind.OTHER) and top != "." else ""


def _tarball_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    top, unstripped = "", ("", "..", *toolkit_facts().tree.markers)
    for item in tar_members(file):
        top = top or _top_dir(item)
        if top in unstripped:
            yield item
            continue
        path, target = (name.removeprefix("./").removeprefix(f"{top}/") for name in (item.path, item.target))
        yield item._replace(path=path, target=target if item.kind == MemberKind.HARDLINK else item.target)


_TARBALL_SUFFIXES = (".tar.xz", ".txz", ".tar.gz", ".tgz", ".tar.zst", ".tar")
TARBALL_FORMAT = ArchiveFormat(_TARBALL_SUFFIXES, _tarball_metadata, _tarball_members)


def _wheel_metadata(_file: IO[bytes], name: str) -> ArchiveMetadata:
    parts = name.removesuffix(".whl").split("-")
    if len(parts) < 5:
        raise ValueError("its name does not match NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    linux = _LINUX_PLATFORM_TAG.match(parts[-1])
    architecture = linux[1] if linux else parts[-1]
    return ArchiveMetadata(PackageFormat.WHEEL, normalise_name(parts[0]), parts[1], architecture)


def wheel_needs(file: IO[bytes]) -> tuple[tuple[str, ...], ...]:
    """Return the distributions that a wheel requires here, with no extras."""
    from packaging.requirements import Requirement

    items = (item for item in _wheel_members(file, "") if _WHEEL_METADATA.fullmatch(item.path))
    headers = next(map(read_small_text, items), "").replace("\r", "").partition("\n\n")[0]
    listed = map(Requirement, re.findall(r"^Requires-Dist:(.*)", headers, re.MULTILINE | re.IGNORECASE))
    names = (need.name for need in listed if not need.marker or need.marker.evaluate({"extra": ""}))
    return tuple((name,) for name in dict.fromkeys(map(normalise_name, names)))


def _wheel_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    with open_zip(file) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                # As with pip, a member that is marked as a link is a file.
                executable = bool(info.external_attr >> 16 & stat.S_IXUSR)
                with archive.open(info) as content:
                    path = _WHEEL_DATA_PREFIX.sub("", info.filename)
                    yield RawMember(path, MemberKind.FILE, info.file_size, executable, content=content)


WHEEL_FORMAT = ArchiveFormat((".whl",), _wheel_metadata, _wheel_members)
# pacman must precede conda and tarball, because its suffixes end with theirs.
FORMATS = (DEB_FORMAT, RPM_FORMAT, WHEEL_FORMAT, PACMAN_FORMAT, CONDA_FORMAT, TARBALL_FORMAT)
