"""Package metadata beyond the file list: licences, and the qualifiers that identify a build."""

import json
import os
import re
import zipfile
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path
from typing import IO, Any, NamedTuple

from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.sources import dpkg
from composer.sources.archives import formats
from composer.sources.archives.source import ArchiveRoot
from composer.sources.archives.streams import (
    CORRUPT_ARCHIVE_ERRORS,
    DAMAGE_TOO,
    find_text,
    read_small_text,
    size_limit,
    tar_members,
)
from composer.sources.model import Package, Relations
from composer.sources.rpm import LICENCE
from composer.spec.fields import PackageFormat

# Some wheels put the whole licence text in the License field.
_MAX_LICENCE_NAME = 200


class PackageMetadata(NamedTuple):
    licences: tuple[str, ...] = ()
    is_spdx: bool = False
    """True if the single licence is declared as an SPDX expression."""
    qualifiers: tuple[tuple[str, str], ...] = ()
    """The qualifiers for its package URL."""


def package_metadata(package: Package) -> PackageMetadata:
    if package.format == PackageFormat.WHEEL:
        return _wheel_metadata(package)
    if package.format == PackageFormat.CONDA:
        return _conda_metadata(package)
    if package.format not in (PackageFormat.DEB, PackageFormat.RPM, PackageFormat.PACMAN):
        return PackageMetadata()
    relations = _read_relations(package)
    record = distro_metadata(relations.architecture, relations.licence)
    if package.format == PackageFormat.DEB:
        text = _read_text(package.root, f"usr/share/doc/{package.name}/copyright")
        return record._replace(licences=debian_licences(text))
    return record


def distro_metadata(architecture: str, licence: str) -> PackageMetadata:
    return PackageMetadata((licence,) if licence else (), qualifiers=(("arch", architecture),))


def debian_licences(text: str) -> tuple[str, ...]:
    """Return the licence names in a machine-readable copyright file, except those only for debian/."""
    if not text.startswith("Format:"):
        return ()
    stanzas = (stanza for stanza in dpkg.parse_stanzas(text) if "Files" in stanza or "Format" in stanza)
    names = (
        stanza.get("License", "") for stanza in stanzas if not stanza.get("Files", "").startswith("debian/")
    )
    return tuple(dict.fromkeys(filter(None, names)))


def _wheel_metadata(package: Package) -> PackageMetadata:
    paths = (file.path for file in package.files if re.fullmatch(r"[^/]+\.dist-info/METADATA", file.path))
    fields = HeaderParser().parsestr(_read_text(package.root, next(paths, "METADATA")))
    if expression := str(fields.get("License-Expression", "")).strip():
        return PackageMetadata((expression,), is_spdx=True)
    name = str(fields.get("License", "")).strip()
    if name not in ("", "UNKNOWN") and "\n" not in name and len(name) <= _MAX_LICENCE_NAME:
        return PackageMetadata((name,))
    classifiers = map(str, fields.get_all("Classifier", []))
    return PackageMetadata(
        tuple(line.rpartition(" :: ")[2] for line in classifiers if line.startswith("License ::"))
    )


def _conda_metadata(package: Package) -> PackageMetadata:
    record = {key: value for key, value in conda_record(package).items() if isinstance(value, str) and value}
    subdir = record.get("subdir", "")
    # Keep only the name: a channel's URL may hold a token.
    channel = record.get("channel", "").rstrip("/").removesuffix(f"/{subdir}").rpartition("/")[2]
    channel = "" if set(channel) & set("@:<") else channel
    qualifiers = (("build", record.get("build", "")), ("channel", channel), ("subdir", subdir))
    return PackageMetadata((record["license"],) if "license" in record else (), qualifiers=qualifiers)


def _read_relations(package: Package) -> Relations:
    with suppress(ValueError):  # a damaged header loses only the licence name, so carry on
        return (
            _archive_relations(package.root)
            if isinstance(package.root, ArchiveRoot)
            else package.read_relations()
        )
    return Relations()


def _archive_relations(root: ArchiveRoot) -> Relations:
    licences = []
    with open(root.archive.path, "rb") as file:
        if root.metadata.format == PackageFormat.RPM:
            licences = [formats.read_rpm_header(file).text(LICENCE)]
        elif root.metadata.format == PackageFormat.PACMAN:
            text = find_text(tar_members(file, size_limit(file)), ".PKGINFO") or ""
            licences = re.findall(r"^license = (.*)$", text, re.MULTILINE)
    return Relations(architecture=root.metadata.architecture, licence=" AND ".join(licences))


def _read_text(root: Sysroot, path: str) -> str:
    real = root.resolve(path)
    return optional_text(Path(real)) if real and os.path.isfile(real) else ""


def conda_record(package: Package) -> dict[str, Any]:
    """Return a conda package's record from conda-meta or its archive's index, or {} if it is unreadable."""
    if isinstance(package.root, ArchiveRoot):
        texts = [read_conda_info(package.root.archive.path).get("info/index.json", b"")]
    else:
        records = Path(package.root.path, "conda-meta").glob(f"{package.name}-{package.version}-*.json")
        texts = [path.read_bytes() for path in sorted(records) if os.access(path, os.R_OK)]
    for text in texts:
        with suppress(ValueError, AttributeError, RecursionError):
            if (record := json.loads(text)).get("name") == package.name:
                return dict(record)
    return {}


def read_conda_info(archive: Path) -> dict[str, bytes]:
    def read_members(stream: IO[bytes], limit: int) -> dict[str, bytes]:
        return {
            path: os.fsencode(read_small_text(item))
            for item in tar_members(stream, limit)
            if item.content
            and (path := item.path.removeprefix("./")).startswith(("info/licenses/", "info/index.json"))
        }

    with suppress(*CORRUPT_ARCHIVE_ERRORS, *DAMAGE_TOO), open(archive, "rb") as file:
        if archive.suffix != ".conda":
            return read_members(file, size_limit(file))
        with zipfile.ZipFile(file) as outer:
            for name in (name for name in outer.namelist() if name.startswith("info-")):
                return read_members(outer.open(name), size_limit(file))
    return {}
