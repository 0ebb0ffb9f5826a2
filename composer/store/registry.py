"""The registry of prefixes that link into the store."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError
from composer.store.layout import PREFIXES
from composer.write.swap import replacing_file


class Registration(NamedTuple):
    prefix: str
    host: str
    mount: str
    """The mount point. With `host`, it distinguishes a deleted prefix from an unreachable one."""
    packages: list[str]
    """Every address that the prefix may use: the fallback when its manifest is unreachable."""


def register_prefix(store: Path, prefix: Path, used: set[str]) -> None:
    real = os.path.realpath(prefix)
    previous = None
    with suppress(ComposerError):  # a missing or damaged registration is simply replaced
        previous = _load_registration(registration_path(store, real))
    packages = sorted(used.union(previous.packages if previous else ()))
    registration = Registration(real, os.uname().nodename, mount_point(os.path.dirname(real)), packages)
    if registration != previous:
        save_registration(store, registration)


def save_registration(store: Path, registration: Registration) -> None:
    file = registration_path(store, registration.prefix)
    file.parent.mkdir(exist_ok=True)
    with replacing_file(file) as stream:
        stream.write(json.dumps(registration._asdict()).encode() + b"\n")


def load_registrations(store: Path) -> list[Registration]:
    # Avoid glob, which treats an unreadable directory as empty.
    names = os.listdir(store / PREFIXES) if os.path.lexists(store / PREFIXES) else []
    return sorted(_load_registration(store / PREFIXES / name) for name in names if name.endswith(".json"))


def registration_path(store: Path, prefix: str) -> Path:
    import hashlib

    return store / PREFIXES / f"{hashlib.sha256(os.fsencode(prefix)).hexdigest()[:32]}.json"


def mount_point(path: str) -> str:
    while not os.path.ismount(path):
        path = os.path.dirname(path)
    return path


def _load_registration(file: Path) -> Registration:
    try:
        record = json.loads(file.read_bytes())
        prefix, host, mount = (str(record[key]) for key in ("prefix", "host", "mount"))
        return Registration(prefix, host, mount, list(map(str, record["packages"])))
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        message = f"cannot read {file} ({error}), so the archives that its prefix uses are unknown"
        raise ComposerError(message, "build that prefix again, or delete the file if it is gone") from error
