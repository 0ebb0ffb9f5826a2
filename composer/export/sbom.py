"""A root's bill of materials in CycloneDX 1.6, with the package that each file came from."""

import hashlib
import json
import os
import posixpath
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from composer import progress
from composer.export.tar import entry_chunks, iso_time
from composer.fs.tracked import optional_text
from composer.layout import LICENCES
from composer.prefix.model import Component
from composer.rootfs.installed import os_release
from composer.rootfs.licences import owning_package
from composer.rootfs.model import SKELETON, Owner, OwnerKind, RootEntryKind, RootPlan, resolve_entry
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
_DEFAULT_VENDORS = {PackageFormat.DEB: "debian", PackageFormat.RPM: "unknown", PackageFormat.PACMAN: "arch"}


class PackageOrigin(NamedTuple):
    url: str
    name: str
    version: str
    metadata: PackageMetadata


def bill_of_materials(root: RootPlan, time: int | None) -> bytes:
    """Return the root's CycloneDX document. It has a timestamp only if `time` is given."""
    sbom = _SbomBuilder(root, _file_digests(root))
    tool = {"type": "application", "name": "cuda-composer", "version": metadata.version("cuda-composer")}
    subject = {"type": "container", "bom-ref": _ROOT_REF, "name": root.prefix.name}
    timestamp = {} if time is None else {"timestamp": iso_time(time)}
    document: SbomItem = {
        "metadata": {**timestamp, "tools": {"components": [tool]}, "component": subject},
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
    size = sum(entry.size for entry in root.entries.values())
    with progress.task("hashing the root's files", size) as report:
        for path, entry in root.entries.items():
            if entry.kind in (RootEntryKind.FILE, RootEntryKind.DATA):
                digest = hashlib.sha256()
                for chunk in entry_chunks(entry):
                    digest.update(chunk)
                    report(done := done + len(chunk))
                digests[path] = digest.hexdigest()
    return digests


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
        # By purl, because a package may supply files to both the base system and a component.
        packages: dict[str, tuple[PackageOrigin, list[str]]] = {}
        for component in sorted(self._root.prefix.components, key=lambda component: component.name):
            paths = self._paths.pop(Owner(OwnerKind.COMPONENT, component.name), [])
            origins = _component_origins(self._root, component.name, paths)
            components.append(self._component_item(component, paths, origins))
            for origin, origin_paths in origins.items():
                packages.setdefault(origin.url, (origin, []))[1].extend(origin_paths)
        base_paths = {}
        for origin in _base_origins(self._root):
            paths = base_paths[origin.url] = self._paths.pop(Owner(OwnerKind.PACKAGE, origin.name), [])
            packages.setdefault(origin.url, (origin, []))[1].extend(paths)
        self.needs[_ROOT_REF] |= set(base_paths)
        listed = [self._package_item(*packages[url], base_paths.get(url, [])) for url in sorted(packages)]
        return components + listed + [self._other_item(*item) for item in sorted(self._paths.items())]

    def _component_item(
        self, component: Component, paths: list[str], origins: Iterable[PackageOrigin]
    ) -> SbomItem:
        name, ref = component.name, f"component:{component.name}"
        explanation = self._root.prefix.explanations[name]
        self.needs[_ROOT_REF].add(ref)
        self.needs[ref] |= {f"component:{need.component}" for need in explanation.needs} - {ref}
        self.needs[ref] |= {origin.url for origin in origins}
        properties = [("outputs", ",".join(component.outputs))]
        licences = posixpath.join(self._root.prefix.prefix, LICENCES, name, "")
        properties += [("licence-file", f"/{path}") for path in paths if f"/{path}".startswith(licences)]
        item = self._item("library", ref, name, paths) | {
            "version": component.version,
            "licenses": _licence_items([origin.metadata for origin in origins]),
            "properties": [{"name": f"composer:{key}", "value": value} for key, value in properties],
        }
        return _without_empty_values(item | {"components": self._files(paths)})

    def _package_item(self, origin: PackageOrigin, paths: list[str], base_paths: list[str]) -> SbomItem:
        item = self._item("library", origin.url, origin.name, paths)
        item |= {"version": origin.version, "purl": origin.url, "licenses": _licence_items([origin.metadata])}
        return _without_empty_values(item | {"components": self._files(base_paths)})

    def _other_item(self, owner: Owner, paths: Sequence[str]) -> SbomItem:
        ref = "generated" if owner == SKELETON else f"{owner.kind}:{owner.name}"
        self.needs[_ROOT_REF].add(ref)
        kind = "application" if owner.kind == OwnerKind.PROGRAM else "library"
        return self._item(kind, ref, owner.name or "generated", paths) | {"components": self._files(paths)}

    def _item(self, kind: str, ref: str, name: str, paths: Iterable[str]) -> SbomItem:
        """Return an item whose digest is the hash of sha256sum's output for its files."""
        lines = b"".join(os.fsencode(f"{self._digests[path]}  /{path}\n") for path in sorted(paths))
        digest = hashlib.sha256(lines).hexdigest()
        return {"type": kind, "bom-ref": ref, "name": name, "hashes": _hashes(digest)}

    def _files(self, paths: Iterable[str]) -> list[SbomItem]:
        digests = self._digests
        return [{"type": "file", "name": f"/{path}", "hashes": _hashes(digests[path])} for path in paths]


def _licence_items(records: Sequence[PackageMetadata]) -> list[SbomItem]:
    """Return the `licenses` value: CycloneDX takes either one SPDX expression or any number of names."""
    names = sorted({name for record in records for name in record.licences})
    if len(names) == 1 and any(record.is_spdx for record in records):
        return [{"expression": names[0]}]
    return [{"license": {"name": name}} for name in names]


def _hashes(digest: str) -> list[SbomItem]:
    return [{"alg": "SHA-256", "content": digest}]


def _without_empty_values(item: SbomItem) -> SbomItem:
    return {key: value for key, value in item.items() if value}


def _component_origins(root: RootPlan, name: str, paths: Iterable[str]) -> dict[PackageOrigin, list[str]]:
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
        identity = (name, dotted(choice.candidate.version)) if is_tree else (package.name, package.version)
        record = package_metadata(package)
        release = {} if isinstance(package.root, ArchiveRoot) else os_release(package.root)
        url = package_url(package.format, *identity, record.qualifiers, release)
        origins.setdefault(PackageOrigin(url, *identity, record), []).extend(package_paths)
    return origins


def _base_origins(root: RootPlan) -> Iterator[PackageOrigin]:
    for package in root.packages:
        record = distro_metadata(package.architecture, package.licence)
        if package.format == PackageFormat.DEB:
            path = resolve_entry(root.entries, f"usr/share/doc/{package.name}/copyright")
            source = path and root.entries[path].source
            record = record._replace(licences=debian_licences(optional_text(Path(source)) if source else ""))
        url = package_url(package.format, package.name, package.version, record.qualifiers, root.distribution)
        yield PackageOrigin(url, package.name, package.version, record)


def package_url(
    package_format: PackageFormat,
    name: str,
    version: str,
    qualifiers: Iterable[tuple[str, str]] = (),
    distribution: Mapping[str, str] | None = None,
) -> str:
    path, params, release = _percent_encode(name), dict(qualifiers), distribution or {}
    if vendor := _DEFAULT_VENDORS.get(package_format):
        path = f"{_percent_encode(release.get('ID', '').lower() or vendor)}/{path}"
        if release.get("ID") and release.get("VERSION_ID"):
            params["distro"] = f"{release['ID']}-{release['VERSION_ID']}"
    if package_format == PackageFormat.RPM:
        params["epoch"], _, version = version.rpartition(":")
    query = "&".join(f"{key}={_percent_encode(value)}" for key, value in sorted(params.items()) if value)
    path += f"@{_percent_encode(version)}" if version else ""
    return f"pkg:{_PURL_TYPES.get(package_format, 'generic')}/{path}" + (f"?{query}" if query else "")


def _percent_encode(text: str) -> str:
    return quote(os.fsencode(text), safe=":")
