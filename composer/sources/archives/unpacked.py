"""A conda package that a client unpacked in its cache, read as if it were still the package file.

pixi keeps no package files, and `conda clean` deletes them. The files go to the store like any
archive's, so a prefix outlives the cache.
"""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from composer.sources import conda
from composer.sources.archives.archive import Archive
from composer.sources.archives.formats import parse_conda_index
from composer.sources.archives.streams import ArchiveFormat, ArchiveMetadata, MemberKind, RawMember

INDEX = "info/index.json"


class UnpackedArchive(Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path, ArchiveFormat((), self._read_index, lambda _file, _name: self._read_files()))
        self._file = path / INDEX
        self.is_worth_staging = False  # a second reading decompresses nothing

    def _read_index(self, file: IO[bytes], _name: str) -> ArchiveMetadata:
        return parse_conda_index(file.read())

    def _size_limit(self, file: IO[bytes]) -> int:
        return sys.maxsize  # nothing is compressed

    def _read_files(self) -> Iterator[RawMember]:
        for name in self._listed_paths():
            path = self.path / name
            if not os.path.lexists(path):
                raise ValueError(f"its file {name} is gone")
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                yield RawMember(name, MemberKind.LINK, target=os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                with path.open("rb") as content:
                    is_executable = bool(status.st_mode & 0o111)
                    yield RawMember(name, MemberKind.FILE, status.st_size, is_executable, content=content)

    def _listed_paths(self) -> list[str]:
        entries = conda.parse_record((self.path / "info/paths.json").read_bytes()).get("paths")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("its info/paths.json is malformed")
        return conda.string_list([entry.get("_path") for entry in entries], "paths")


def read_info(path: Path, starts: tuple[str, ...]) -> dict[str, bytes]:
    """Return the files in an unpacked package's info/ whose paths have one of the `starts`."""
    files = (
        file for file in sorted(path.glob("info/**/*")) if str(file.relative_to(path)).startswith(starts)
    )
    readable = (file for file in files if os.access(file, os.R_OK) and not file.is_symlink())
    return {str(file.relative_to(path)): file.read_bytes() for file in readable if file.is_file()}
