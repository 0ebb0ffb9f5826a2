"""Strictly read-only access to an rpm database. Ordinary readers write lock and journal files."""

import io
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from composer import inputs
from composer.errors import ComposerError
from composer.sources.rpm_header import RpmHeader

SQLITE_DATABASE = "rpmdb.sqlite"
LEGACY_DATABASES = {"Packages.db": "ndb", "Packages": "Berkeley DB"}
_READ_ATTEMPTS = 3


def read_sqlite_headers(database: Path) -> list[bytes]:
    """Return the raw headers in a SQLite database."""
    import sqlite3  # imported late: detection loads this module for many sources that are not rpm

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


def read_legacy_headers(database: Path) -> list[RpmHeader]:
    """Return the headers in a legacy database. rpmdb reads a copy, because it takes locks."""
    description = f"{database} is in rpm's {LEGACY_DATABASES[database.name]} format"
    program = inputs.which("rpmdb")
    if program is None:
        raise ComposerError(f"{description}, which only rpm can read", "install rpm, or leave the source out")
    with tempfile.TemporaryDirectory(prefix="composer-") as copy:
        shutil.copyfile(database, Path(copy, database.name))
        command = [program, "--dbpath", copy, "--exportdb"]
        environment = os.environ | {"LC_ALL": "C"}
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False
        )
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


def _journal_files(database: Path) -> list[Path]:
    journals = (Path(f"{database}-wal"), Path(f"{database}-journal"))
    return [journal for journal in journals if (status := inputs.stat(journal)) and status.st_size]


def _database_stamp(database: Path) -> list[tuple[int, int]]:
    statuses = (path.stat() for path in (database, *_journal_files(database)))
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


def _read_sqlite(database: Path) -> list[bytes]:
    journals = _journal_files(database)
    if not journals:
        # mode=ro would create the -wal and -shm files, or fail for a user who cannot.
        return _select_blobs(f"{database.as_uri()}?immutable=1")
    # immutable=1 would miss the transactions that are still in the journal.
    with tempfile.TemporaryDirectory(prefix="composer-") as copy:
        for path in (database, *journals):
            shutil.copyfile(path, Path(copy, path.name))
        return _select_blobs(Path(copy, database.name).as_uri())


def _select_blobs(uri: str) -> list[bytes]:
    import sqlite3

    with closing(sqlite3.connect(uri, uri=True)) as connection:
        return [blob or b"" for (blob,) in connection.execute("select cast(blob as blob) from Packages")]
