"""A root's bill of materials in CycloneDX 1.6, with the package that each file came from."""

import hashlib
import json
import os
import posixpath
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from composer import progress
from composer.export.tar import entry_chunks, iso_time
from composer.fs.tracked import optional_text
from composer.rootfs.licences import LICENCE_DIRECTORY, owning_package
from composer.rootfs.model import (
    SKELETON,
    BasePackage,
    Owner,
    OwnerKind,
    RootEntryKind,
    RootPlan,
    resolve_entry,
)
from composer.rootfs.system import os_release
from composer.sources.archives.source import ArchiveRoot
from composer.sources.metadata import PackageMetadata, debian_licences, distro_metadata, package_metadata
from composer.sources.model import Package
from composer.spec.fields import PackageFormat
from composer.versions import dotted

SbomItem = dict[str, Any]
_ROOT_REF = "root"
_PURL_TYPES = {
    PackageFormat.WHEEL: "pypi",
    PackageFormat.CONDA: "conda",
    PackageFormat.DEB: "deb",
    PackageFormat.RPM: "rpm",
    PackageFormat.PACMAN: "alpm",
}
# These types require a vendor, and a package file does not record one.
_DEFAULT_VENDORS = {"deb": "debian", "rpm": "unknown", "alpm": "arch"}


def bill_of_materials(root: RootPlan, time: int | None) -> bytes:
    """Return the root's CycloneDX document. It has a timestamp only if `time` is given."""
    sbom = _SbomBuilder(root, _file_digests(root))
    tool = {"type": "application", "name": "cuda-composer", "version": metadata.version("cuda-composer")}
    subject = {"type": "container", "bom-ref": _ROOT_REF, "name": root.prefix.name}
    document: SbomItem = {
        "metadata": {
            **({} if time is None else {"timestamp": iso_time(time)}),
            "tools": {"components": [tool]},
            "component": subject,
        },
        "components": sbom.items(),
        "dependencies": [{"ref": ref, "dependsOn": sorted(deps)} for ref, deps in sorted(sbom.needs.items())],
    }
    # Derived from the content, so that it changes exactly when the content does.
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(document)).urn
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial, "version": 1}
    return json.dumps(head | document, indent=1).encode() + b"\n"


def _file_digests(root: RootPlan) -> dict[str, str]:
    """Hash every file. A package manager's recorded digests may be MD5, or out of date."""
    digests, done = {}, 0
    with progress.task("hashing the root's files", root.size) as report:
        for path, entry in root.entries.items():
            if entry.kind in (RootEntryKind.FILE, RootEntryKind.DATA):
                digest = hashlib.sha256()
                for chunk in entry_chunks(entry):
                    digest.update(chunk)
                    report(done := done + len(chunk))
                digests[path] = digest.hexdigest()
    return digests


class PackageOrigin(NamedTuple):
    url: str
    name: str
    version: str
    metadata: PackageMetadata


class _SbomBuilder:
    """A builder of the SBOM's components and dependencies. Each file is listed once, under its owner."""

    def __init__(self, root: RootPlan, digests: Mapping[str, str]) -> None:
        self._root, self._digests = root, digests
        self._paths: dict[Owner, list[str]] = defaultdict(list)
        for path in digests:
            self._paths[root.entries[path].owner].append(path)
        self.needs: dict[str, set[str]] = defaultdict(set)

    def items(self) -> list[SbomItem]:
        components = []
        paths_by_origin: dict[PackageOrigin, list[str]] = defaultdict(list)
        for name in sorted(component.name for component in self._root.components):
            paths = self._paths.pop(Owner(OwnerKind.COMPONENT, name), [])
            origins = component_origins(self._root, name, paths)
            components.append(self._component_item(name, paths, origins))
            for origin, origin_paths in origins.items():
                paths_by_origin[origin] += origin_paths
        base = {package.name: base_origin(self._root, package) for package in self._root.packages}
        base_paths = {
            origin.url: self._paths.pop(Owner(OwnerKind.PACKAGE, name), []) for name, origin in base.items()
        }
        self.needs[_ROOT_REF] |= set(base_paths)
        # A package may supply files to both the base system and a component.
        packages: dict[str, tuple[PackageOrigin, list[str]]] = {}
        for origin, paths in (
            *paths_by_origin.items(),
            *((origin, base_paths[origin.url]) for origin in base.values()),
        ):
            packages.setdefault(origin.url, (origin, []))[1].extend(paths)
        listed = [self._package_item(*packages[url], base_paths.get(url, [])) for url in sorted(packages)]
        return components + listed + [self._other_item(*item) for item in sorted(self._paths.items())]

    def _component_item(self, name: str, paths: Sequence[str], origins: Iterable[PackageOrigin]) -> SbomItem:
        component, ref = (
            next(component for component in self._root.components if component.name == name),
            f"component:{name}",
        )
        explanation = self._root.prefix.explanations[name]
        self.needs[_ROOT_REF].add(ref)
        self.needs[ref] |= {f"component:{need.component}" for need in explanation.needs} - {ref}
        self.needs[ref] |= {origin.url for origin in origins}
        properties = [("outputs", ",".join(component.outputs))]
        licences = posixpath.join(str(self._root.prefix.prefix), LICENCE_DIRECTORY, name)
        properties += [
            ("licence-file", f"/{path}") for path in paths if f"/{path}".startswith(f"{licences}/")
        ]
        return _without_empty_values(
            {
                **self._item("library", ref, name, paths),
                "version": component.version,
                "licenses": _licence_items([origin.metadata for origin in origins]),
                "properties": [{"name": f"composer:{key}", "value": value} for key, value in properties],
                "components": self._files(paths),
            }
        )

    def _package_item(
        self, origin: PackageOrigin, paths: Sequence[str], base_paths: Sequence[str]
    ) -> SbomItem:
        details = {
            "version": origin.version,
            "purl": origin.url,
            "licenses": _licence_items([origin.metadata]),
        }
        item = self._item("library", origin.url, origin.name, paths) | details
        return _without_empty_values(item | {"components": self._files(base_paths)})

    def _other_item(self, owner: Owner, paths: Sequence[str]) -> SbomItem:
        ref = "generated" if owner == SKELETON else f"{owner.kind}:{owner.name}"
        self.needs[_ROOT_REF].add(ref)
        kind = "application" if owner.kind == OwnerKind.PROGRAM else "library"
        return self._item(kind, ref, owner.name or "generated", paths) | {"components": self._files(paths)}

    def _item(self, kind: str, ref: str, name: str, paths: Iterable[str]) -> SbomItem:
        """Return an item whose digest is the hash of sha256sum's output for its files."""
        lines = b"".join(os.fsencode(f"{self._digests[path]}  /{path}\n") for path in sorted(paths))
        return {
            "type": kind,
            "bom-ref": ref,
            "name": name,
            "hashes": _hash_items(hashlib.sha256(lines).hexdigest()),
        }

    def _files(self, paths: Iterable[str]) -> list[SbomItem]:
        return [
            {"type": "file", "name": f"/{path}", "hashes": _hash_items(self._digests[path])} for path in paths
        ]


def _licence_items(records: Sequence[PackageMetadata]) -> list[SbomItem]:
    """Return the `licenses` value: CycloneDX takes either one SPDX expression or any number of names."""
    names = sorted({name for record in records for name in record.licences})
    if len(names) == 1 and any(record.is_spdx for record in records):
        return [{"expression": names[0]}]
    return [{"license": {"name": name}} for name in names]


def _hash_items(digest: str) -> list[SbomItem]:
    return [{"alg": "SHA-256", "content": digest}]


def _without_empty_values(item: SbomItem) -> SbomItem:
    return {key: value for key, value in item.items() if value}


def component_origins(root: RootPlan, name: str, paths: Iterable[str]) -> dict[PackageOrigin, list[str]]:
    """Map each package of a component to the `paths` that it supplied."""
    choice = root.resolution.choices[name]
    owners = {file.real: file.package for file in choice.files}
    paths_by_package: dict[Package, list[str]] = {package: [] for package in choice.packages}
    for path in paths:
        real = root.entries[path].source
        if real and (package := owners.get(real) or owning_package(root.resolution, name, real)):
            paths_by_package.setdefault(package, []).append(path)
    origins: dict[PackageOrigin, list[str]] = {}
    for package, package_paths in paths_by_package.items():
        # A tree is named after its directory, which differs between machines.
        is_tree = package.format == PackageFormat.TREE
        label = (name, dotted(choice.candidate.version)) if is_tree else (package.name, package.version)
        record = package_metadata(package)
        release = {} if isinstance(package.root, ArchiveRoot) else os_release(package.root)
        url = package_url(package.format, *label, record.qualifiers, release)
        origins.setdefault(PackageOrigin(url, *label, record), []).extend(package_paths)
    return origins


def base_origin(root: RootPlan, package: BasePackage) -> PackageOrigin:
    record = distro_metadata(package.architecture, package.licence)
    if package.format == PackageFormat.DEB:
        text = _read_root_text(root, f"usr/share/doc/{package.name}", "copyright")
        record = record._replace(licences=debian_licences(text))
    url = package_url(package.format, package.name, package.version, record.qualifiers, root.distribution)
    return PackageOrigin(url, package.name, package.version, record)


def _read_root_text(root: RootPlan, directory: str, name: str) -> str:
    entry = root.entries.get(resolve_entry(root.entries, f"{directory}/{name}") or "")
    return optional_text(Path(entry.source)) if entry and entry.source else ""


def package_url(
    package_format: PackageFormat,
    name: str,
    version: str,
    qualifiers: Iterable[tuple[str, str]] = (),
    distribution: Mapping[str, str] | None = None,
) -> str:
    kind, params, release = (_PURL_TYPES.get(package_format, "generic"), dict(qualifiers), distribution or {})
    path = _percent_encode(name)
    if kind in _DEFAULT_VENDORS:
        path = f"{_percent_encode(release.get('ID', '').lower() or _DEFAULT_VENDORS[kind])}/{path}"
        if release.get("ID") and release.get("VERSION_ID"):
            params["distro"] = f"{release['ID']}-{release['VERSION_ID']}"
    if kind == "rpm":
        params["epoch"], _, version = version.rpartition(":")
    query = "&".join(f"{key}={_percent_encode(value)}" for key, value in sorted(params.items()) if value)
    return (
        f"pkg:{kind}/{path}"
        + (f"@{_percent_encode(version)}" if version else "")
        + (f"?{query}" if query else "")
    )


def _percent_encode(text: str) -> str:
    return quote(os.fsencode(text), safe=":")
