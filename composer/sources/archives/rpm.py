""".rpm files: a lead, two headers, and a compressed cpio archive."""

import io
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

from composer.sources import rpm_header as tags
from composer.sources.archives.model import ArchiveFormat, ArchiveMetadata, RawMember
from composer.sources.archives.streams import decompressed, drain, read_small_text, size_limit, substream
from composer.sources.rpm_header import RpmHeader

_MAX_CPIO_NAME_LENGTH = 1 << 16


class _CpioRecord(NamedTuple):
    path: str
    mode: int
    size: int
    inode: int
    links: int


def read_rpm_header(file: IO[bytes]) -> RpmHeader:
    if not file.read(96).startswith(b"\xed\xab\xee\xdb"):
        raise ValueError("it is not an rpm package")
    signature = RpmHeader.read(file)
    file.read(-signature.size % 8)
    return RpmHeader.read(file)


def _rpm_metadata(file: IO[bytes], name: str) -> ArchiveMetadata | None:
    header = read_rpm_header(file)
    if name.endswith("src.rpm"):
        return None
    relations = (tuple(header.strings(tag)) for tag in (tags.REQUIRES, tags.PROVIDES))
    return ArchiveMetadata(
        "rpm", header.text(tags.NAME), header.version, header.text(tags.ARCHITECTURE), *relations
    )


def _rpm_members(file: IO[bytes], _name: str) -> Iterator[RawMember]:
    header_records = _records_from_header(read_rpm_header(file))
    payload = decompressed(file, size_limit(file))
    # Only the last of a file's hard links carries the content.
    pending_links: dict[int, list[str]] = defaultdict(list)
    while record := _read_cpio_record(payload, header_records):
        if stat.S_ISREG(record.mode) and len(pending_links[record.inode]) + 1 < record.links:
            pending_links[record.inode].append(record.path)
            continue
        size = record.size if stat.S_ISREG(record.mode) or stat.S_ISLNK(record.mode) else 0
        content = substream(payload, size)
        item = RawMember(record.path, "file", size, bool(record.mode & stat.S_IXUSR), content=content)
        if stat.S_ISREG(record.mode):
            yield item
            yield from (
                RawMember(path, "hardlink", target=record.path) for path in pending_links.pop(record.inode)
            )
        elif stat.S_ISLNK(record.mode):
            yield RawMember(record.path, "link", target=read_small_text(item))
        else:
            yield RawMember(record.path, "other")
        drain(content)
        payload.read(-size % 4)
    if any(pending_links.values()):
        raise ValueError("a hard link has no content")
    drain(payload)


def _records_from_header(header: RpmHeader) -> list[_CpioRecord]:
    inodes = header.numbers(tags.INODES)
    links = Counter(inode for inode, is_ghost in zip(inodes, header.ghosts(), strict=True) if not is_ghost)
    columns = zip(header.paths(), header.numbers(tags.MODES), header.sizes(), inodes, strict=True)
    return [_CpioRecord(path, mode, size, inode, links[inode]) for path, mode, size, inode in columns]


def _read_cpio_record(payload: IO[bytes], header_records: list[_CpioRecord]) -> _CpioRecord | None:
    magic = substream(payload, 6).read()
    if magic == b"07070X":  # for files over 4 GB: only an index into the header
        return header_records[int(substream(payload, 10).read()[:8], 16)]
    if magic not in (b"070701", b"070702"):
        raise ValueError("its payload is damaged")
    numbers = io.BytesIO(bytes.fromhex(substream(payload, 104).read().decode("ascii")))
    inode, mode, _, _, links, _, size, _, _, _, _, length, _ = (
        int.from_bytes(numbers.read(4), "big") for _ in range(13)
    )
    if length > _MAX_CPIO_NAME_LENGTH:
        raise ValueError("its payload is damaged")
    path = os.fsdecode(substream(payload, length + -(110 + length) % 4).read().partition(b"\0")[0])
    return None if path == "TRAILER!!!" else _CpioRecord(path, mode, size, inode, links)


RPM_FORMAT = ArchiveFormat((".rpm",), _rpm_metadata, _rpm_members)
