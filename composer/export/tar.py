"""Reproducible tar streams, and the file that an export is written to."""

import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import IO

from composer import progress
from composer.dirs import expand_user
from composer.errors import DISK_FULL_ERRORS, DISK_FULL_HINT, ComposerError, InvalidInput
from composer.fs.atomic import check_space, replacing_file, temp_sibling
from composer.fs.files import nearest_parent, open_unchanged
from composer.resolve.problem import Resolution
from composer.rootfs.model import RootEntry, RootEntryKind
from composer.sources.archives import formats
from composer.sources.archives.archive import format_of
from composer.sources.archives.source import ArchiveRoot
from composer.spec.fields import SourceKind

TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_CHUNK_SIZE = 1 << 20
_TAR_TYPES = {RootEntryKind.DIRECTORY: tarfile.DIRTYPE, RootEntryKind.LINK: tarfile.SYMTYPE}
_MAX_TAR_TIME = 8**11 - 1  # the limit of a tar header: the year 2242
_OTHER_FILE_HINT = "choose another file with -o"


class ExportFile:
    def __init__(self, file: IO[bytes], report: Callable[[int], None]) -> None:
        self._file, self._report = file, report
        self.position = 0

    def write(self, chunk: bytes) -> None:
        self.position += self._file.write(chunk)
        self._report(self.position)

    def overwrite(self, position: int, chunk: bytes) -> None:
        self._file.seek(position)
        self._file.write(chunk)
        self._file.seek(self.position)


def tar_stream(entries: Mapping[str, RootEntry], time: int) -> Iterator[bytes]:
    for path, entry in entries.items():
        yield tar_header(path, entry, time)
        yield from entry_chunks(entry)
        yield tar_padding(entry.size)
    yield TAR_END


def tar_size(entries: Mapping[str, RootEntry], time: int) -> int:
    """Return the size of the tar stream, without reading any file."""
    return len(TAR_END) + sum(
        len(tar_header(path, entry, time)) + entry.size + len(tar_padding(entry.size))
        for path, entry in entries.items()
    )


def tar_header(path: str, entry: RootEntry, time: int) -> bytes:
    """Return a tar header. The owner is 0:0 with no name, since a reader would look a name up locally."""
    info = tarfile.TarInfo(path)
    info.type = _TAR_TYPES.get(entry.kind, tarfile.REGTYPE)
    info.mode, info.mtime, info.size, info.linkname = entry.mode, time, entry.size, entry.target
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def tar_padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def entry_chunks(entry: RootEntry) -> Iterator[bytes]:
    if entry.kind != RootEntryKind.FILE:
        yield entry.content
        return
    # The size is already in the header, so a file that shrank or grew cannot be corrected.
    with open_unchanged(entry.source, entry.size) as file:
        remaining = entry.size
        while remaining and (chunk := file.read(min(remaining, _CHUNK_SIZE))):
            remaining -= len(chunk)
            yield chunk


def source_date_epoch() -> int | None:
    if not (text := os.environ.get("SOURCE_DATE_EPOCH")):
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > _MAX_TAR_TIME:
        hint = "set it to whole seconds since 1970, as `git log -1 --format=%ct` prints, or unset it"
        raise InvalidInput(f"SOURCE_DATE_EPOCH is {text!r}, which is not a time that tar can hold", hint)
    return int(text)


def iso_time(time: int) -> str:
    return datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def export_path(value: str) -> Path:
    """Validate -o and return its real path. Links are followed, or the export would replace the link."""
    if value in ("", "-"):
        raise InvalidInput(f"-o {value!r} names no file", "give a file's path: an export cannot go to a pipe")
    path = expand_user(value)
    if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise InvalidInput(f"{value} is a directory, a device or a pipe, and not a file", _OTHER_FILE_HINT)
    target = Path(os.path.realpath(path))
    if os.path.isfile(parent := nearest_parent(target)):
        raise InvalidInput(f"cannot write {value}: {parent} is not a directory", _OTHER_FILE_HINT)
    return target


def check_export_target(target: Path, entries: Mapping[str, RootEntry], resolution: Resolution) -> None:
    """Raise if the export would overwrite one of its own inputs or become part of a source."""
    profile = resolution.profile
    inputs = {entry.source for entry in entries.values()}
    inputs |= {os.path.realpath(path) for path in (profile.path, profile.lock_path) if path}
    for source in resolution.sources:
        is_inside = target.is_relative_to(source.path.resolve())
        if is_inside and source.kind in (SourceKind.TREE, SourceKind.PREFIX):
            raise ComposerError(f"{target} would lie inside the source {source.name}", _OTHER_FILE_HINT)
        if is_inside and source.kind == SourceKind.ARCHIVES and _is_package_name(target.name):
            message = f"{target} would be read as a package of the source {source.name}"
            raise ComposerError(message, _OTHER_FILE_HINT)
        for package in (*source.contents.packages, *(package for package, _ in source.contents.passed_over)):
            if isinstance(package.root, ArchiveRoot):
                inputs.add(os.path.realpath(package.root.archive.path))
    if str(target) in inputs:
        raise ComposerError(f"{target} is one of the files that the export is made from", _OTHER_FILE_HINT)


def _is_package_name(name: str) -> bool:
    """Return True if a source would read this name as a package. Other tars among downloads are ignored."""
    file_format = format_of(name)
    if file_format is not formats.TARBALL_FORMAT:
        return file_format is not None
    with tempfile.TemporaryFile() as empty:
        os.pwrite(empty.fileno(), TAR_END, 0)
        return formats.TARBALL_FORMAT.read_metadata(empty, name) is not None


@contextmanager
def create_export_file(target: Path, size: int) -> Iterator[ExportFile]:
    """Open a file of at most `size` bytes, which replaces `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with replacing_file(target) as file:
            check_space(target, size)
            with progress.task(f"writing {target.name}", size) as report:
                yield ExportFile(file, report)
                file.flush()
                # Otherwise a power cut could leave an incomplete file under the final name.
                os.fsync(file.fileno())
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(temp_sibling(target, "partial")):
            raise  # the error concerns an input file
        hint = DISK_FULL_HINT if error.errno in DISK_FULL_ERRORS else _OTHER_FILE_HINT
        raise ComposerError(f"cannot write {target}: {error.strerror}", hint) from error
