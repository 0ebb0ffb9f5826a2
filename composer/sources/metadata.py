"""Package metadata beyond the file list: licences, and the qualifiers that identify a build."""

import os
import re
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path
from typing import Any, NamedTuple

from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.sources import conda, dpkg, wheels
from composer.sources.archives import unpacked
from composer.sources.archives.archive import Archive
from composer.sources.archives.formats import CONDA_FORMAT, conda_tar
from composer.sources.archives.source import ArchiveRoot
from composer.sources.archives.streams import read_small_text
from composer.sources.model import BadArchive, Package, Relations
from composer.spec.fields import DISTRO_FORMATS, PackageFormat

# Some wheels put the whole licence text in the License field.
_MAX_LICENCE_NAME = 200
_INDEX_AND_LICENCES = ("info/index.json", "info/licenses/")
_CONDA_PATHS, _CONDA_LINK = "info/paths.json", "info/link.json"
_ENTRY_POINT = re.compile(r'"(\w[\w.+-]*) *= *([\w.]+) *: *([\w.]+)"', re.ASCII)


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
    if package.format not in DISTRO_FORMATS:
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
    upstream = (stanza for stanza in stanzas if not stanza.get("Files", "").startswith("debian/"))
    return tuple(dict.fromkeys(stanza["License"] for stanza in upstream if stanza.get("License")))


def conda_record(package: Package) -> dict[str, Any]:
    """Return a conda package's record from conda-meta or its archive's index, or {} if it is unreadable."""
    if isinstance(package.root, ArchiveRoot):
        texts = [read_conda_info(package.root.archive.path).get("info/index.json", b"")]
    else:
        records = Path(package.root.path, "conda-meta").glob(f"{package.name}-{package.version}-*.json")
        texts = [path.read_bytes() for path in sorted(records) if os.access(path, os.R_OK)]
    for text in texts:
        with suppress(ValueError):
            if (record := conda.parse_record(text)).get("name") == package.name:
                return record
    return {}


def conda_build(package: Package) -> str:
    """Return the build string. A file's name has it, which saves opening the file."""
    name = package.root.archive.path.name if isinstance(package.root, ArchiveRoot) else ""
    named = re.fullmatch(rf"{re.escape(f'{package.name}-{package.version}')}-(\w+)\.(?:conda|tar\.bz2)", name)
    return named[1] if named else str(conda_record(package).get("build", ""))


def conda_placeholders(package: Package) -> dict[str, str]:
    """Map each file of a conda package that holds its installation path to the path that it has now."""
    root = package.root
    if not isinstance(root, ArchiveRoot):
        return {file.path: root.path for file in package.files if file.is_rewritten or file.is_generated}
    try:
        text = read_conda_info(root.archive.path, (_CONDA_PATHS,)).get(_CONDA_PATHS, b'{"paths": []}')
        entries = (entry for entry in conda.parse_record(text)["paths"] if entry.get("prefix_placeholder"))
        return {entry["_path"]: str(entry["prefix_placeholder"]) for entry in entries}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadArchive(root.archive.path, f"its {_CONDA_PATHS} is malformed") from error


def conda_entry_points(package: Package) -> dict[str, tuple[str, str]]:
    """Map each command that a client would write for a noarch package file to its module and function."""
    if package.format != PackageFormat.CONDA or not isinstance(package.root, ArchiveRoot):
        return {}
    if not any(file.path.startswith("site-packages/") for file in package.files):
        return {}
    text = read_conda_info(package.root.archive.path, (_CONDA_LINK,)).get(_CONDA_LINK, b"")
    return {name: (module, function) for name, module, function in _ENTRY_POINT.findall(os.fsdecode(text))}


def read_conda_info(archive: Path, starts: tuple[str, ...] = _INDEX_AND_LICENCES) -> dict[str, bytes]:
    """Return the files in a conda archive's info/ whose paths start so, or {} if it is unreadable."""
    if archive.is_dir():
        return unpacked.read_info(archive, starts)
    with suppress(BadArchive), Archive(archive, CONDA_FORMAT).open() as file:
        return {
            path: os.fsencode(read_small_text(item))
            for item in conda_tar(file, archive.name, "info-")
            if item.content and (path := item.path.removeprefix("./")).startswith(starts)
        }
    return {}


def _wheel_metadata(package: Package) -> PackageMetadata:
    fields = HeaderParser().parsestr(_read_text(package.root, wheels.metadata_path(package)))
    if expression := str(fields.get("License-Expression", "")).strip():
        return PackageMetadata((expression,), is_spdx=True)
    name = str(fields.get("License", "")).strip()
    if name not in ("", "UNKNOWN") and "\n" not in name and len(name) <= _MAX_LICENCE_NAME:
        return PackageMetadata((name,))
    lines = (line for line in map(str, fields.get_all("Classifier", [])) if line.startswith("License ::"))
    return PackageMetadata(tuple(line.rpartition(" :: ")[2] for line in lines))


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
        return package.read_relations()
    return Relations()


def _read_text(root: Sysroot, path: str) -> str:
    real = root.resolve(path)
    return optional_text(real) if real and os.path.isfile(real) else ""
