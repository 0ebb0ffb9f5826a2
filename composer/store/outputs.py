"""The user's list of the prefixes that they built, and of what composer keeps for projects elsewhere."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer import dirs
from composer.fs.cache import fast_checksum
from composer.fs.files import write_file
from composer.fs.mounts import Place, place_of


class OutputRecord(NamedTuple):
    path: str
    profile: str
    """Empty for a directory of fetched packages."""
    place: Place
    """That of the project if there is one, or else of `path`."""
    project: str = ""
    """For what `auto` keeps outside a project, that project."""
    environment: str = ""
    """For a prefix of `auto`, the Python environment that it is for."""

    @property
    def is_abandoned(self) -> bool:
        """Return True if it is for a project or an environment that was deleted, not just unreachable."""
        is_here = bool(self.project) and self.place.matches(place_of(self.project))
        return is_here and any(map(is_absent, filter(None, (self.project, self.environment))))


def is_absent(path: str) -> bool:
    """Return True if a path certainly does not exist. One that this user cannot reach may."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def remember(path: Path, profile: str = "", project: str = "", environment: str = "") -> None:
    """Add a directory to the list. A list that cannot be written never fails a build."""
    real = os.path.realpath(path)
    record = OutputRecord(real, profile, place_of(project or real), project, environment)
    file = _record_path(real)
    if _load(file) != record:
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            write_file(
                file, json.dumps(record._asdict() | {"place": record.place._asdict()}).encode() + b"\n"
            )


def forget(path: str) -> None:
    with suppress(OSError):
        _record_path(path).unlink()


def load_records() -> Iterator[OutputRecord]:
    return filter(None, map(_load, dirs.records_directory().glob("*.json")))


def _record_path(real: str) -> Path:
    return dirs.records_directory() / f"{fast_checksum(os.fsencode(real))}.json"


def _load(file: Path) -> OutputRecord | None:
    """Return a record, or None for a damaged one, which the next build writes again."""
    try:
        fields = json.loads(file.read_bytes())
        path, profile, project, environment = (
            str(fields[key]) for key in OutputRecord._fields if key != "place"
        )
        record = OutputRecord(path, profile, Place.from_json(fields["place"]), project, environment)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return record if os.path.isabs(path) and os.path.isabs(project or "/") else None
