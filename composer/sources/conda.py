"""Packages in a conda environment, from conda-meta."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.sources import wheels
from composer.sources.model import (
    UNPRINTABLE,
    ListedFile,
    Package,
    SourceContents,
    damaged_metadata,
    is_unprintable,
    recorded_digest,
)
from composer.spec.fields import PackageFormat

_CLIENTS = ("conda", "mamba", "micromamba")


def detect(path: Path) -> bool:
    return tracked.is_dir(path / "conda-meta")


def read(path: Path) -> SourceContents:
    root = Sysroot(path)
    packages, findings = [], []
    for file in tracked.glob(path / "conda-meta", "*.json"):
        try:
            with _open_record(file) as record:
                name, version = string_list([record["name"], record["version"]], "name and version")
                depends = tuple(string_list(record.get("depends") or [], "depends"))
                string_list(record["files"], "files")
                if is_unprintable(name, version):
                    raise ValueError(UNPRINTABLE)
            packages.append(
                Package(name, version, PackageFormat.CONDA, root, partial(_read_files, file), depends)
            )
        except (OSError, ValueError) as error:
            findings.append(damaged_metadata(file.stem, error))
    # pip is how PyTorch and its CUDA libraries get into most conda environments.
    from_pip = wheels.read(path)
    return SourceContents(
        (*packages, *from_pip.packages),
        PackageFormat.CONDA,
        (_find_client(path), "install", "--prefix", str(path), "--channel", "conda-forge"),
        library_directories=("lib",),
        findings=(*findings, *from_pip.findings),
        passed_over=from_pip.passed_over,
    )


@contextmanager
def _open_record(file: Path) -> Iterator[Any]:
    """Yield a parsed conda-meta record. Any error in reading or using it is raised as ValueError."""
    try:
        yield json.loads(tracked.read_bytes(file))
    except KeyError as error:
        raise ValueError(f"{file} is not a package record (it lacks {error})") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{file} is not a package record ({error})") from error


def string_list(values: object, what: str) -> list[str]:
    """Return a JSON list of strings. Raise ValueError for other types, a NUL or a lone surrogate."""
    with suppress(TypeError, UnicodeError):
        if isinstance(values, list) and b"\0" not in os.fsencode("".join(values)):
            return values
    raise ValueError(f"its {what} are malformed")


def _read_files(file: Path) -> list[ListedFile]:
    """Return a package's files. Rereading its record is cheaper than keeping every package's list."""
    with _open_record(file) as record:
        details = {entry["_path"]: entry for entry in record.get("paths_data", {}).get("paths", ())}
        return [_listed_file(path, details.get(path, {})) for path in string_list(record["files"], "files")]


def _listed_file(path: str, entry: dict[str, Any]) -> ListedFile:
    packaged, installed = entry.get("sha256"), entry.get("sha256_in_prefix")
    # A link's recorded digest is that of its target at install time, so it is unreliable.
    digest = "" if entry.get("path_type") == "softlink" else packaged or installed or ""
    is_rewritten = bool(packaged and installed and packaged != installed)
    return ListedFile(path, recorded_digest("sha256", digest), is_rewritten=is_rewritten)


def _find_client(path: Path) -> str:
    """Return the conda client that last changed the environment, else one that is installed."""
    try:
        history = tracked.read_bytes(path / "conda-meta/history").decode(errors="replace")
    except OSError:
        history = ""
    used = re.findall(r"^# cmd: (?:\S*/)?(conda|mamba|micromamba)\s", history, re.MULTILINE)
    return str(used[-1]) if used else next(filter(tracked.which, _CLIENTS), "conda")
