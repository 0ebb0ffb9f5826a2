"""The store's registry of the prefixes that use it: one file for each path, shared by all hosts."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError
from composer.fs.atomic import replacing_file
from composer.fs.mounts import Place, place_of

PREFIXES = "prefixes"


class Registration(NamedTuple):
    prefix: str
    place: Place
    """Where it was last built or used, which tells a deleted prefix from an unreachable one."""
    packages: list[str]
    """Every address that the prefix may use: the fallback when its manifest is unreachable."""
    elsewhere: list[str]
    """The addresses that other hosts or containers use at this path, in what may be another prefix."""


def register_prefix(store: Path, prefix: Path, used: set[str]) -> None:
    real = os.path.realpath(prefix)
    file, place = registration_path(store, real), place_of(real)

    def updated(old: Registration | None) -> Registration:
        if old and not old.place.matches(place):
            return Registration(real, place, sorted(used), sorted({*old.packages, *old.elsewhere}))
        packages, elsewhere = (old.packages, old.elsewhere) if old else ([], [])
        return Registration(real, place, sorted(used.union(packages)), elsewhere)

    if updated(previous := _load_if_sound(file)) == previous:
        return
    # Whoever may only read the store can use a prefix that is registered.
    if previous and used <= {*previous.packages, *previous.elsewhere} and not os.access(file.parent, os.W_OK):
        return
    file.parent.mkdir(exist_ok=True)
    with replacing_file(file) as stream:
        stream.write(_dump(updated(_load_if_sound(file))))  # another host may have been first


def save_registration(store: Path, registration: Registration) -> None:
    """Replace a registration, or remove one that has no address. The caller must have the store to itself."""
    file = registration_path(store, registration.prefix)
    if registration.packages or registration.elsewhere:
        with replacing_file(file) as stream:
            stream.write(_dump(registration))
    else:
        file.unlink(missing_ok=True)


def load_registrations(store: Path) -> list[Registration]:
    # Avoid glob, which treats an unreadable directory as empty.
    names = os.listdir(store / PREFIXES) if os.path.lexists(store / PREFIXES) else []
    return sorted(_load(store / PREFIXES / name) for name in names if name.endswith(".json"))


def registration_path(store: Path, prefix: str) -> Path:
    import hashlib

    return store / PREFIXES / f"{hashlib.sha256(os.fsencode(prefix)).hexdigest()[:32]}.json"


def _dump(registration: Registration) -> bytes:
    prefix, place, packages, elsewhere = registration
    record = {"prefix": prefix, **place._asdict(), "packages": packages, "elsewhere": elsewhere}
    return json.dumps(record).encode() + b"\n"


def _load(file: Path) -> Registration:
    try:
        record = json.loads(file.read_bytes())
        packages, elsewhere = list(map(str, record["packages"])), list(map(str, record.get("elsewhere", ())))
        return Registration(str(record["prefix"]), Place.from_json(record), packages, elsewhere)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        message = f"cannot read {file} ({error}), so the archives that its prefix uses are unknown"
        raise ComposerError(message, "build that prefix again, or delete the file if it is gone") from error


def _load_if_sound(file: Path) -> Registration | None:
    with suppress(ComposerError):  # a missing or damaged registration is simply replaced
        return _load(file)
    return None
