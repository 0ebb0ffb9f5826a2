"""The package that each file of a root came from."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from composer.export.purl import package_url
from composer.export.records import PackageMetadata, debian_licences, distro_metadata, package_metadata
from composer.roots.licences import owning_package
from composer.roots.model import BasePackage, RootPlan
from composer.roots.system import os_release
from composer.sources.archives.shelf import ArchiveRoot
from composer.sources.model import Package
from composer.sources.root import MAX_LINKS
from composer.sources.system import optional_text
from composer.spec.versions import dotted


class PackageOrigin(NamedTuple):
    url: str
    name: str
    version: str
    metadata: PackageMetadata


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
        is_tree = package.format == "tree"
        label = (name, dotted(choice.candidate.version)) if is_tree else (package.name, package.version)
        record = package_metadata(package)
        release = {} if isinstance(package.root, ArchiveRoot) else os_release(package.root)
        url = package_url(package.format, *label, record.qualifiers, release)
        origins.setdefault(PackageOrigin(url, *label, record), []).extend(package_paths)
    return origins


def base_origin(root: RootPlan, package: BasePackage) -> PackageOrigin:
    record = distro_metadata(package.architecture, package.licence)
    if package.format == "deb":
        text = _read_root_text(root, f"usr/share/doc/{package.name}", "copyright")
        record = record._replace(licences=debian_licences(text))
    url = package_url(package.format, package.name, package.version, record.qualifiers, root.distribution)
    return PackageOrigin(url, package.name, package.version, record)


def _read_root_text(root: RootPlan, directory: str, name: str) -> str:
    entry = root.entries.get(_follow_links(root, f"{_follow_links(root, directory)}/{name}"))
    return optional_text(Path(entry.source)) if entry and entry.source else ""


def _follow_links(root: RootPlan, path: str) -> str:
    for _ in range(MAX_LINKS):
        if path not in root.entries or root.entries[path].kind != "link":
            break
        path = os.path.normpath(os.path.join(os.path.dirname(path), root.entries[path].target))
    return path
