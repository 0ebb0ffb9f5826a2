"""Package files that are not installed: one file, or a directory of them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from composer import inputs
from composer.layout import is_prefix
from composer.sources import system
from composer.sources.archives.archive import Archive, format_of
from composer.sources.archives.shelf import ArchiveRoot, ArchiveSet
from composer.sources.model import BadArchive, Package, SourceContents, wrong_architecture
from composer.sources.root import Sysroot
from composer.spec.versions import parse_version

# Deep enough for a conda channel, and for a mirror of NVIDIA's COMPONENT/PLATFORM/ directories.
_SEARCH_DEPTH = 2
_UNRECOGNISED = "it is neither a package nor named like one of NVIDIA's tarballs"


def detect(path: Path) -> bool:
    return any(_find_archives(path, _SEARCH_DEPTH))


def is_mostly_archives(path: Path) -> bool:
    """Return True if a directory holds mostly archives, even if a few were unpacked in it."""
    try:
        files = sum(1 for _ in _find_archives(path, 0))
        return files > 0 and files >= sum(inputs.is_dir(item.path) for item in inputs.list_directory(path))
    except OSError:
        return False


def read(path: Path) -> SourceContents:
    archives, passed_over, findings = ArchiveSet(), [], []
    for archive in _find_archives(path, _SEARCH_DEPTH):
        try:
            meta = archive.metadata
        except BadArchive as error:
            if archive.path == path:
                raise
            findings.append(error.finding)
            continue
        if meta is None and archive.path == path:
            raise BadArchive(path, _UNRECOGNISED, "unpack it, and give the directory as the source")
        if meta is None:
            passed_over.append(
                (Package(archive.path.name, "", "redist", Sysroot(path), tuple, on_disk=False), _UNRECOGNISED)
            )
        elif system.is_native(meta.architecture):
            archives.roots.append(ArchiveRoot(archive, meta, archives))
        else:
            passed_over.append(
                (
                    _archive_package(ArchiveRoot(archive, meta, archives)),
                    wrong_architecture(meta.architecture),
                )
            )
    archives.roots.sort(key=_version_key, reverse=True)
    return SourceContents(
        tuple(map(_archive_package, archives.roots)),
        library_directories=system.library_directories(),
        findings=tuple(findings),
        passed_over=tuple(passed_over),
    )


def _archive_package(root: ArchiveRoot) -> Package:
    meta = root.metadata
    return Package(meta.name, meta.version, meta.format, root, root.files, meta.depends, on_disk=False)


def _version_key(root: ArchiveRoot) -> tuple[tuple[int, ...], list[int], list[int]]:
    """Return a sort key: upstream version, packager's revision, then the build number in the file name."""
    version, name = root.metadata.version, root.archive.path.name
    build = re.findall(r"_([0-9]{1,18})\.(?:conda|tar\.bz2)$", name)
    return parse_version(version), list(map(int, re.findall(r"[0-9]{1,18}", version))), list(map(int, build))


def _find_archives(path: Path, depth: int) -> Iterator[Archive]:
    if (file_format := format_of(path.name)) and inputs.is_file(path):
        inputs.stat(path)
        yield Archive(path, file_format)
    elif depth >= 0 and inputs.is_dir(path) and (depth == _SEARCH_DEPTH or os.access(path, os.R_OK)):
        # Skip a prefix beside the downloads: it has no archives, and every build would list it again.
        for item in () if is_prefix(path) else inputs.list_directory(path):
            if not item.name.startswith("."):
                yield from _find_archives(Path(item), depth - 1)
