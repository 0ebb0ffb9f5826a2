"""Find the licence files of resolved packages, so that they can be shipped with their components."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from composer.dirs import cache_directory, require_home
from composer.fs.atomic import replacing_file
from composer.fs.cache import file_digest
from composer.layout import LICENCES
from composer.prefix.model import Plan
from composer.resolve.problem import Choice, Resolution
from composer.sources.archives.source import ArchiveRoot
from composer.sources.metadata import conda_record, read_conda_info
from composer.sources.model import Package
from composer.spec.fields import PackageFormat

_LICENCE_NAME = re.compile(
    r"(?:.*[-_. ])?(?:licen[cs]es?|copying|copyright|notices?|eula)(?:[-_. ].*)?|.*thirdpartynotices.*", re.I
)
_CODE_NAME = re.compile(r".*\.(?:h|hpp|cuh|c|cpp|cu|py|pyc|cmake|a|so(?:\.[0-9.]+)?)")
_IN_LICENCE_DIRECTORY = re.compile(r"(?:share|\.dist-info)/licenses/")


def licence_files(resolution: Resolution) -> dict[str, str]:
    """Map each licence's path in the prefix (share/licenses/COMPONENT/FILE) to its real path."""
    return {
        f"{LICENCES}/{name}/{file}": real
        for name, choice in sorted(resolution.choices.items())
        for file, real in _distinct_licences(choice.packages, choice).items()
    }


def bundled_licence_files(resolution: Resolution, plan: Plan) -> dict[str, str]:
    """Map each bundled library's licence (share/licenses/COMPONENT/PACKAGE/FILE) to its real path."""
    component_files = {file.real for choice in resolution.choices.values() for file in choice.files}
    bundled = {
        (entry.component, entry.value)
        for entry in plan.entries.values()
        if entry.is_sourced and entry.component in resolution.choices and entry.value not in component_files
    }
    return {
        f"{LICENCES}/{name}/{package.name}/{file}": real
        for name, library in sorted(bundled)
        if (package := owning_package(resolution, name, library))
        for file, real in _distinct_licences([package], resolution.choices[name]).items()
    }


def owning_package(resolution: Resolution, component: str, real: str) -> Package | None:
    """Return the package that owns a library bundled because the host's is too old, such as libstdc++."""
    name = os.path.basename(real)
    sources = (resolution.choices[component].candidate.source, *resolution.sources)
    for package in (package for source in sources if ".so" in name for package in source.contents.packages):
        if package.format != PackageFormat.TREE and real.startswith(package.root.path):
            with suppress(OSError, ValueError):  # ignore an unrequested package's damaged file list
                same_name = (file.path for file in package.files if os.path.basename(file.path) == name)
                if any(package.root.resolve(path) == real for path in same_name):
                    return package
    return None


def _distinct_licences(packages: Iterable[Package], choice: Choice) -> dict[str, str]:
    """Map file names to real paths for the licences of `packages`, keeping identical texts only once."""
    files: dict[str, str] = {}
    seen = set()
    for package in sorted(packages, key=str):
        for name, real in _licence_candidates(package, choice):
            if not (real and os.path.isfile(real) and os.access(real, os.R_OK)):
                continue
            if (digest := file_digest(real)) not in seen:
                seen.add(digest)
                files[f"{name}.{digest[-8:]}" if name in files else name] = real
    return dict(sorted(files.items()))


def _licence_candidates(package: Package, choice: Choice) -> Iterator[tuple[str, str | None]]:
    if package.format == PackageFormat.CONDA:
        yield from (found := _conda_licences(package))
        if found:
            return  # a LICENSE at the top of an environment belongs to the package installed last
    if package.format == PackageFormat.DEB:
        # The file list omits it when the doc directory is a link to another package's.
        yield "copyright", package.root.resolve(f"usr/share/doc/{package.name}/copyright")
    # A tree lists only files that can go into a prefix, and its list may cover a whole system.
    files = () if package.format == PackageFormat.TREE else package.files
    listed = sorted(file.path for file in files if _is_licence(file.path))
    if not listed and package.format in (PackageFormat.TREE, PackageFormat.REDIST):
        chosen = [file.listed.path for file in choice.files if file.package is package]
        listed = _nearest_licences(package, chosen)
    yield from ((posixpath.basename(path), package.root.resolve(path)) for path in listed)


def _is_licence(path: str) -> bool:
    name = posixpath.basename(path)
    is_named = _LICENCE_NAME.fullmatch(name) and not _CODE_NAME.fullmatch(name)
    return bool(is_named or _IN_LICENCE_DIRECTORY.search(path))


def _nearest_licences(package: Package, paths: list[str]) -> list[str]:
    """Return the licence files in the nearest common ancestor of `paths` that has any."""
    directory = posixpath.commonpath([posixpath.dirname(path) for path in paths] or [""])
    # These two are shared, so a licence there could belong to any software.
    while directory not in ("usr", "usr/local"):
        real = package.root.resolve(directory or ".")
        names = sorted(os.listdir(real)) if real and os.path.isdir(real) and os.access(real, os.R_OK) else []
        found = [posixpath.join(directory, name) for name in names if _is_licence(name)]
        if found or not directory:
            return found
        directory = posixpath.dirname(directory)
    return []


def _conda_licences(package: Package) -> list[tuple[str, str]]:
    """Return (name, real path) for each licence in the package's info/, which conda does not install."""
    if isinstance(package.root, ArchiveRoot):
        info = read_conda_info(package.root.archive.path)
        paths = sorted(path for path in info if path != "info/index.json")
        return [(posixpath.basename(path), _cache_licence(info[path])) for path in paths]
    extracted = conda_record(package).get("extracted_package_dir")
    if not isinstance(extracted, str) or not os.path.isabs(extracted):
        return []
    # The cache may be in another user's home. Unlike Path's methods, os's skip what cannot be read.
    walk = os.walk(os.path.join(extracted, "info/licenses"))
    files = sorted(Path(directory, name) for directory, _, names in walk for name in names)
    return [(path.name, os.path.realpath(path)) for path in files if not os.path.islink(path)]


def _cache_licence(content: bytes) -> str:
    """Save `content` in the cache and return its path. The store has only the files a package installs."""
    path = cache_directory() / "licences" / hashlib.sha256(content).hexdigest()
    if not path.is_file() or path.read_bytes() != content:
        require_home(path, "COMPOSER_CACHE")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_file(path) as file:
            file.write(content)
    return str(path)
