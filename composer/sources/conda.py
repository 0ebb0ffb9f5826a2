"""Packages in a conda environment, from conda-meta."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.sources import model, wheels
from composer.sources.model import UNPRINTABLE, ListedFile, Package, SourceContents, damaged_metadata
from composer.spec.fields import PackageFormat

_CLIENTS = ("conda", "mamba", "micromamba")


def detect(path: Path) -> bool:
    return tracked.is_dir(path / "conda-meta")


def read(path: Path, sites: Sequence[Path] = ()) -> SourceContents:
    root = Sysroot(path)
    packages, findings = [], []
    for file in tracked.glob(path / "conda-meta", "*.json"):
        try:
            packages.append(_read_package(file, root))
        except (OSError, ValueError) as error:
            findings.append(damaged_metadata(file.stem, error))
    # pip is how PyTorch and its CUDA libraries get into most conda environments.
    from_pip = wheels.read(path, sites)
    return SourceContents(
        (*packages, *from_pip.packages),
        PackageFormat.CONDA,
        client_command("install", path),
        library_directories=("lib",),
        findings=(*findings, *from_pip.findings),
        passed_over=from_pip.passed_over,
    )


def parse_record(text: str | bytes) -> dict[str, Any]:
    """Parse a conda-meta record or an archive's index.json. Raise ValueError unless it is a JSON object."""
    try:
        record = json.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record


def identify(record: dict[str, Any]) -> tuple[str, str, tuple[str, ...]]:
    """Return a record's name, version and dependencies. Raise ValueError if they are malformed."""
    name, version = string_list([record.get("name"), record.get("version")], "name and version")
    return name, version, tuple(string_list(record.get("depends") or [], "depends"))


def string_list(values: object, what: str) -> list[str]:
    """Return a JSON list of strings. Raise ValueError for other types, a NUL or a lone surrogate."""
    if isinstance(values, list) and set(map(type, values)) <= {str}:
        with suppress(UnicodeError):
            if b"\0" not in os.fsencode("".join(values)):
                return values
    raise ValueError(f"its {what} are malformed")


def _read_package(file: Path, root: Sysroot) -> Package:
    try:
        record = parse_record(tracked.read_bytes(file))
        name, version, depends = identify(record)
        string_list(record.get("files"), "files")
        if model.is_unprintable(name, version):
            raise ValueError(UNPRINTABLE)
    except ValueError as error:
        raise ValueError(f"{file} is not a package record ({error})") from error
    return Package(name, version, PackageFormat.CONDA, root, partial(_read_files, file), depends)


def _read_files(file: Path) -> list[ListedFile]:
    """Return a package's files. Rereading its record is cheaper than keeping every package's list."""
    try:
        record = parse_record(tracked.read_bytes(file))
        data = record.get("paths_data", {})
        entries = data.get("paths", []) if isinstance(data, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("its paths_data is malformed")
        paths = string_list([entry.get("_path") for entry in entries], "paths")
        details = dict(zip(paths, entries, strict=True))
        files = string_list(record.get("files"), "files")
        return [_listed_file(path, details.get(path, {})) for path in files]
    except ValueError as error:
        raise ValueError(f"{file} is not a package record ({error})") from error


def _listed_file(path: str, entry: dict[str, Any]) -> ListedFile:
    packaged, installed = entry.get("sha256"), entry.get("sha256_in_prefix")
    # A link's recorded digest is that of its target at install time, so it is unreliable.
    digest = "" if entry.get("path_type") == "softlink" else packaged or installed or ""
    if not isinstance(digest, str):
        raise ValueError(f"the digest of {path} is malformed")
    is_rewritten = bool(packaged and installed and packaged != installed)
    is_generated = entry.get("path_type") == "unix_python_entry_point"
    return ListedFile(path, model.recorded_digest("sha256", digest), None, is_rewritten, is_generated)


def client_command(action: str, path: Path) -> tuple[str, ...]:
    return _find_client(path), action, "--prefix", str(path), "--channel", "conda-forge"


def _find_client(path: Path) -> str:
    """Return the conda client that last changed the environment, else one that is installed."""
    history = tracked.optional_text(path / "conda-meta/history")
    used = re.findall(rf"^# cmd: (?:\S*/)?({'|'.join(_CLIENTS)})\s", history, re.MULTILINE)
    return str(used[-1]) if used else next(filter(tracked.which, _CLIENTS), "conda")
