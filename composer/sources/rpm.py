"""Packages in an rpm database under any root, read without writing to it, and the rpm header format."""

from __future__ import annotations

import io
import os
import re
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import IO

from composer.environ import tool_environment
from composer.errors import ComposerError
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.sources import model
from composer.sources.distro import PackageDatabase
from composer.sources.model import ListedFile, Package, Relations, SourceContents, damaged_metadata
from composer.spec.fields import PackageFormat

# The last is where Debian's rpm writes when it fills a root.
_DATABASE_DIRECTORIES = ("usr/lib/sysimage/rpm", "var/lib/rpm", "usr/share/rpm", "root/.rpmdb")
_REINSTALL: dict[str, tuple[str, ...]] = dict.fromkeys(("dnf", "microdnf", "tdnf", "yum"), ("reinstall",))
_REINSTALL["zypper"] = ("install", "--force")
_SQLITE_DATABASE = "rpmdb.sqlite"
_LEGACY_DATABASES = {"Packages.db": "ndb", "Packages": "Berkeley DB"}
_READ_ATTEMPTS = 3
_HEADER_MAGIC = b"\x8e\xad\xe8\x01"
_BINARY = 7
_MAX_HEADER_SIZE = 256 << 20  # rpm's own limit
_INTEGER_FORMATS = {1: "B", 2: "B", 3: "H", 4: "I", 5: "Q"}
_DIGEST_ALGORITHMS = {1: "md5", 2: "sha1", 8: "sha256", 9: "sha384", 10: "sha512", 11: "sha224"}
_GHOST_FLAG = 64
# The states "not installed" (--excludedocs) and "wrong color" (replaced by the 64-bit package's file).
_ABSENT_STATES = (2, 4)
_RICH_WORD = re.compile(r"[^\s()]+(?:\([^\s()]*\))*")
_RICH_VERSION = re.compile(r"\s+[<>=]+\s+[^\s()]+")

NAME, VERSION, RELEASE, EPOCH, ARCHITECTURE = 1000, 1001, 1002, 1003, 1022
SIZES, STATES, MODES, DIGESTS, FLAGS = 1028, 1029, 1030, 1035, 1037
LICENCE, PROVIDES, REQUIRES, INODES = 1014, 1047, 1049, 1096
POST_INSTALL, POST_TRANSACTION = 1024, 1152
DIRECTORY_INDEXES, BASE_NAMES, DIRECTORIES, LONG_SIZES, DIGEST_ALGORITHM = 1116, 1117, 1118, 5008, 5011


def detect(path: Path) -> bool:
    return _find_database(Sysroot(path, confined=True)) is not None


def read(path: Path) -> SourceContents:
    root = Sysroot(path, confined=True)
    file = _find_database(root) or path / _DATABASE_DIRECTORIES[0] / _SQLITE_DATABASE
    database, headers = PackageDatabase(root, PackageFormat.RPM), []
    read_headers = _read_legacy_headers if file.name in _LEGACY_DATABASES else read_sqlite_headers
    records: Sequence[RpmHeader | bytes] = read_headers(file)
    for number, record in enumerate(records, 1):
        name = ""
        try:
            header = record if isinstance(record, RpmHeader) else RpmHeader(record)
            if not (name := header.text(NAME)):
                raise ValueError("a header has no name")
            version, files = header.version, header.installed_files
            package = Package(name, version, PackageFormat.RPM, root, files, read_relations=header.relations)
            database.add(package, header.text(ARCHITECTURE))
            headers.append(header)
        except ValueError as error:
            database.findings.append(damaged_metadata(f"entry {name or number} of {file}", error))
    database.packages.sort(key=str)

    def owned() -> Iterator[str]:
        for header in headers:
            with suppress(ValueError):  # reported later, if a recipe names the package
                yield from compress(header.paths(), (not is_ghost for is_ghost in header.ghosts()))

    tool = next((tool for tool in _REINSTALL if root.resolve(f"usr/bin/{tool}")), "dnf")
    return database.contents(owned, (tool, "install"), (tool, *_REINSTALL[tool]))


def _find_database(root: Sysroot) -> Path | None:
    # A converted system may still have the older file beside the newer.
    names = (_SQLITE_DATABASE, *_LEGACY_DATABASES)
    found = (root.resolve(f"{directory}/{name}") for name in names for directory in _DATABASE_DIRECTORIES)
    return next(map(Path, filter(None, found)), None)


def read_sqlite_headers(database: Path) -> list[bytes]:
    """Return the raw headers in a SQLite database."""
    import sqlite3  # like other slow imports here, it is late because every detection loads this module

    for attempt in range(_READ_ATTEMPTS):
        # Locking needs write access, so detect concurrent changes afterwards instead.
        before = _database_stamp(database)
        try:
            headers = _read_sqlite(database)
        # UnicodeError is from sqlite3, when SQLite's message quotes a damaged schema.
        except (sqlite3.Error, UnicodeError, FileNotFoundError) as error:
            if _database_stamp(database) == before or attempt == _READ_ATTEMPTS - 1:
                hint = "repair it with `rpm --rebuilddb`, or leave the source out"
                raise ComposerError(f"cannot read the rpm database {database}: {error}", hint) from error
        else:
            if _database_stamp(database) == before:
                return headers
    raise ComposerError(f"the rpm database {database} keeps changing", "try again when rpm has finished")


def _database_stamp(database: Path) -> list[tuple[int, int]]:
    statuses = (path.stat() for path in (database, *_journal_files(database)))
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


def _journal_files(database: Path) -> list[Path]:
    journals = (Path(f"{database}-wal"), Path(f"{database}-journal"))
    return [journal for journal in journals if (status := tracked.stat(journal)) and status.st_size]


def _read_sqlite(database: Path) -> list[bytes]:
    import sqlite3

    def select(uri: str) -> list[bytes]:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            return [blob or b"" for (blob,) in connection.execute("select cast(blob as blob) from Packages")]

    if journals := _journal_files(database):
        # immutable=1 would miss the transactions that are still in the journal.
        with _temporary_copy(database, *journals) as copy:
            return select(Path(copy, database.name).as_uri())
    # mode=ro would create the -wal and -shm files, or fail for a user who cannot.
    return select(f"{database.as_uri()}?immutable=1")


def _read_legacy_headers(database: Path) -> list[RpmHeader]:
    """Return the headers in a legacy database. rpmdb reads a copy, because it takes locks."""
    import subprocess

    description = f"{database} is in rpm's {_LEGACY_DATABASES[database.name]} format"
    program = tracked.which("rpmdb")
    if program is None:
        raise ComposerError(f"{description}, which only rpm can read", "install rpm, or leave the source out")
    with _temporary_copy(database) as copy:
        command, env = [program, "--dbpath", copy, "--exportdb"], tool_environment()
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env, check=False)
    # It exits with 0 even where it read only part of the database.
    errors = re.findall(r"^error: (.*)", os.fsdecode(result.stderr), re.MULTILINE)
    stream, headers = io.BytesIO(result.stdout), []
    try:
        if errors or result.returncode or not result.stdout:
            raise ValueError("; ".join(errors) or "it found no package")
        while stream.tell() < len(result.stdout):
            headers.append(RpmHeader.read(stream))
    except ValueError as error:
        hint = "use an rpm that has that back end, or give the .rpm files as the source"
        raise ComposerError(f"{description}, and this rpm cannot read it: {error}", hint) from error
    return headers


@contextmanager
def _temporary_copy(*files: Path) -> Iterator[str]:
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="composer-") as directory:
        for file in files:
            shutil.copyfile(file, Path(directory, file.name))
        yield directory


class RpmHeader:
    """A parsed rpm header. Malformed data raises ValueError."""

    def __init__(self, blob: bytes) -> None:
        count, length = struct.unpack_from(">II", blob.ljust(8, b"\0"))
        self.size = 8 + 16 * count + length
        if len(blob) < self.size:
            raise model.TruncatedError("a header is truncated")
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
        kind, offset, number = self._index.get(tag, (0, len(self._data), 0))
        if kind == _BINARY:
            raise ValueError(f"the tag {tag} does not hold text")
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

    @property
    def longest_list(self) -> int:
        """Return the most values that any tag has. Binary data counts its bytes, so it is left out."""
        return max((number for kind, _, number in self._index.values() if kind != _BINARY), default=0)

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
                recorded = model.recorded_digest(algorithm, digest)
                yield ListedFile(path, recorded, size if recorded else None)


def rpm_needs(requirements: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    texts = (text for text in requirements if not text.startswith("rpmlib("))
    return tuple(need for text in texts for need in _parse_requirement(text))


def _parse_requirement(text: str) -> list[tuple[str, ...]]:
    """Parse a dependency. Of boolean ones, skip the conditional, and treat mixed and/or as alternatives."""
    if not text.startswith("("):
        return [(text,)]
    words = _RICH_WORD.findall(_RICH_VERSION.sub("", text))
    if "if" in words or "unless" in words:
        return []
    words = words[: words.index("without")] if "without" in words else words
    names = tuple(dict.fromkeys(word for word in words if word not in ("and", "or", "with")))
    return [names] if "or" in words else [(name,) for name in names]
