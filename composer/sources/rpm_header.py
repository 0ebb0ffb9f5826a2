"""An rpm header: the same structure in a database and in a package file."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from typing import IO

from composer.sources.model import ListedFile, recorded_digest
from composer.sources.relations import Relations, rpm_needs

_HEADER_MAGIC = b"\x8e\xad\xe8\x01"
_MAX_HEADER_SIZE = 256 << 20  # rpm's own limit
_INTEGER_FORMATS = {1: "B", 2: "B", 3: "H", 4: "I", 5: "Q"}
_DIGEST_ALGORITHMS = {1: "md5", 2: "sha1", 8: "sha256", 9: "sha384", 10: "sha512", 11: "sha224"}
_GHOST_FLAG = 64
# The states "not installed" (--excludedocs) and "wrong color" (replaced by the 64-bit package's file).
_ABSENT_STATES = (2, 4)

NAME, VERSION, RELEASE, EPOCH, ARCHITECTURE = 1000, 1001, 1002, 1003, 1022
SIZES, STATES, MODES, DIGESTS, FLAGS = 1028, 1029, 1030, 1035, 1037
LICENCE, PROVIDES, REQUIRES, INODES = 1014, 1047, 1049, 1096
DIRECTORY_INDEXES, BASE_NAMES, DIRECTORIES, LONG_SIZES, DIGEST_ALGORITHM = 1116, 1117, 1118, 5008, 5011


class RpmHeader:
    """A parsed rpm header. Malformed data raises ValueError."""

    def __init__(self, blob: bytes) -> None:
        count, length = struct.unpack_from(">II", blob.ljust(8, b"\0"))
        self.size = 8 + 16 * count + length
        if len(blob) < self.size:
            raise ValueError("a header is cut short")
        index = struct.iter_unpack(">IIII", blob[8 : 8 + 16 * count])
        self._index = {tag: (kind, offset, number) for tag, kind, offset, number in index}
        self._data = blob[8 + 16 * count : self.size]

    @staticmethod
    def read(stream: IO[bytes]) -> RpmHeader:
        lead = stream.read(16)
        if len(lead) < 16 or not lead.startswith(_HEADER_MAGIC):
            raise ValueError("a header is missing")
        count, length = struct.unpack(">II", lead[8:])
        return RpmHeader(lead[8:] + stream.read(min(16 * count + length, _MAX_HEADER_SIZE)))

    def strings(self, tag: int) -> list[str]:
        _, offset, number = self._index.get(tag, (0, len(self._data), 0))
        parts = self._data[offset:].split(b"\0", number)
        if len(parts) <= number:
            raise ValueError(f"the tag {tag} runs past the end of its header")
        return list(map(os.fsdecode, parts[:number]))

    def numbers(self, tag: int) -> tuple[int, ...]:
        kind, offset, number = self._index.get(tag, (4, 0, 0))
        try:
            return struct.unpack_from(f">{number}{_INTEGER_FORMATS[kind]}", self._data, offset)
        except (KeyError, struct.error) as error:
            raise ValueError(f"the tag {tag} does not hold numbers") from error

    def text(self, tag: int) -> str:
        return "".join(self.strings(tag)[:1])

    @property
    def version(self) -> str:
        epoch = "".join(f"{number}:" for number in self.numbers(EPOCH)[:1])
        return f"{epoch}{self.text(VERSION)}-{self.text(RELEASE)}"

    def relations(self) -> Relations:
        needs, provides = rpm_needs(self.strings(REQUIRES)), tuple(self.strings(PROVIDES))
        return Relations(needs, provides, self.text(ARCHITECTURE), self.text(LICENCE))

    def paths(self) -> list[str]:
        directories, indexes = self.strings(DIRECTORIES), self.numbers(DIRECTORY_INDEXES)
        if max(indexes, default=-1) >= len(directories):
            raise ValueError("a file is in a directory that the header lacks")
        pairs = zip(indexes, self.strings(BASE_NAMES), strict=True)
        return [(directories[index] + name).lstrip("/") for index, name in pairs]

    def sizes(self) -> tuple[int, ...]:
        return self.numbers(LONG_SIZES) or self.numbers(SIZES)

    def ghosts(self) -> list[bool]:
        """Return whether each file is a %ghost: owned but not shipped, though a script may create it."""
        return [bool(flags & _GHOST_FLAG) for flags in self.numbers(FLAGS)]

    def installed_files(self) -> Iterator[ListedFile]:
        paths = self.paths()
        algorithm = _DIGEST_ALGORITHMS.get(next(iter(self.numbers(DIGEST_ALGORITHM)), 1), "")
        states = self.numbers(STATES) or [0] * len(paths)
        columns = (self.numbers(MODES), self.ghosts(), states, self.strings(DIGESTS), self.sizes())
        for path, mode, is_ghost, state, digest, size in zip(paths, *columns, strict=True):
            if not (stat.S_ISDIR(mode) or is_ghost or state in _ABSENT_STATES):
                recorded = recorded_digest(algorithm, digest)
                yield ListedFile(path, recorded, size if recorded else None)
