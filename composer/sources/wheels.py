"""Wheels installed in a Python environment, from each one's RECORD."""

import base64
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.sources import model
from composer.sources.model import UNPRINTABLE, ListedFile, Package, SourceContents, damaged_metadata
from composer.sources.site_packages import DIST_INFO, site_directories
from composer.spec.facts import toolkit_facts
from composer.spec.fields import PackageFormat

_NO_RECORD = "it has no readable RECORD"
"""No distro packages these wheels, so one without a RECORD is damaged."""


def detect(path: Path) -> bool:
    is_venv = tracked.is_file(path / "pyvenv.cfg")
    return is_venv or any(tracked.has_match(site, DIST_INFO) for site in site_directories(path))


def read(path: Path, sites: Sequence[Path] = ()) -> SourceContents:
    """Read the wheels in `sites`, by default those of the environment at `path`."""
    packages, passed_over, findings = [], [], []
    for package, info in installed_wheels(sites or site_directories(path)):
        if model.is_unprintable(package.name, package.version):
            findings.append(damaged_metadata(info, UNPRINTABLE))
        elif package.name and tracked.is_readable(info / "RECORD"):
            packages.append(package)
        elif package.name.startswith(toolkit_facts().wheel_prefixes):
            findings.append(damaged_metadata(info, _NO_RECORD))
        else:
            # Distros strip RECORD from their own Python packages, which are not needed here.
            passed_over.append((package, _NO_RECORD))
    contents = SourceContents(
        tuple(packages), None if is_externally_managed(path) else PackageFormat.WHEEL, install_command(path)
    )
    return replace(contents, findings=tuple(findings), passed_over=tuple(passed_over))


def installed_wheels(sites: Sequence[Path]) -> Iterator[tuple[Package, Path]]:
    """Yield each wheel with its .dist-info directory, unless one in an earlier site hides it."""
    first_site: dict[str, Path] = {}
    for site in sites:
        root = Sysroot(site)
        for info in tracked.glob(site, DIST_INFO):
            name, version = wheel_identity(info)
            # An interrupted pip uninstall leaves a name with a tilde behind.
            if not name.startswith("~") and first_site.setdefault(name, site) == site:
                files = partial(_read_files, info / "RECORD")
                yield Package(name, version, PackageFormat.WHEEL, root, files), info


def wheel_identity(info: Path) -> tuple[str, str]:
    """Return the name and version of the wheel that has this .dist-info directory."""
    written, _, version = info.stem.rpartition("-")
    return normalise_name(written), version


def normalise_name(name: str) -> str:
    """Return a name's canonical form. `packaging.utils` has this too, but is slow to import."""
    return re.sub(r"[-_.]+", "-", name).lower()


def metadata_path(package: Package) -> str:
    """Return the path of a wheel's METADATA under its root. The file may be missing."""
    paths = (file.path for file in package.files if re.fullmatch(r"[^/]+\.dist-info/METADATA", file.path))
    return next(paths, "METADATA")


def _read_files(path: Path) -> list[ListedFile]:
    text = tracked.read_bytes(path).decode("utf-8-sig", "surrogateescape")
    files, rows = [], csv.reader(io.StringIO(text, newline=""), strict=True)
    try:
        for name, digest, size in filter(None, rows):
            relative = os.path.relpath(name, path.parents[1]) if name.startswith("/") else name
            files.append(ListedFile(relative, _hex_digest(digest), int(size) if size.isdecimal() else None))
    except (csv.Error, ValueError) as error:
        raise ValueError(f"line {rows.line_num} of {path} is not a path, a hash and a size") from error
    if "\0" in text:
        raise ValueError(f"{path} is not text")
    # Detect truncation: every RECORD lists itself, and only that line may lack a newline.
    if ".dist-info/RECORD" not in text or not text.endswith(("\n", ",,")):
        raise ValueError(f"{path} is truncated")
    return files


def _hex_digest(recorded: str) -> str:
    algorithm, _, encoded = recorded.partition("=")
    try:
        return model.recorded_digest(algorithm, base64.urlsafe_b64decode(encoded + "==").hex())
    except ValueError:
        return ""


def is_externally_managed(path: Path) -> bool:
    """Return True if pip refuses to install into this Python, as it does into a distro's own."""
    return bool(tracked.glob(path, "lib*/python*/EXTERNALLY-MANAGED"))


def environment_at(path: Path) -> Path:
    """Return the environment that a source's path stands for, which may name its site-packages."""
    is_site = path.name in ("site-packages", "dist-packages") and len(path.parents) > 2
    return path.parents[2] if is_site else path


def install_command(path: Path) -> tuple[str, ...]:
    """Return the install command for an environment. It is a bare `pip` only if PATH finds its own."""
    home = environment_at(path)
    pip, python = home / "bin/pip", home / "bin/python"
    if tracked.is_file(pip):
        on_path = tracked.which("pip")
        is_on_path = on_path and tracked.realpath(on_path) == tracked.realpath(pip)
        return "pip" if is_on_path else str(pip), "install"
    if tracked.is_file(python):
        option = ("--python", str(python))
        return ("uv", "pip", "install", *option) if tracked.which("uv") else ("pip", *option, "install")
    # `pip install --upgrade --target` would delete the whole nvidia/ directory that the wheels share.
    return ("uv", "pip", "install", "--target", str(site_directories(path)[0]))
