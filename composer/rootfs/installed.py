"""A system whose installed packages a root can copy: the host, or another root."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path

from composer.elf.loader import Loader
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.rootfs.model import usr_merged
from composer.sources.detect import load_reader, open_source
from composer.sources.model import Package, Source
from composer.spec.fields import PACKAGE_DATABASES, PackageFormat
from composer.spec.profile import SourceSpec


class InstalledSystem:
    """A sysroot with a dpkg, pacman or rpm database."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.root = Sysroot(source.path, confined=True)
        self.is_host = self.root.path == "/"
        self.label = "this machine" if self.is_host else self.root.path
        packages = (package for package in source.contents.packages if package.format != PackageFormat.TREE)
        self.packages = {package.name: package for package in packages}
        self._loader = Loader(source.path)

    @classmethod
    def from_path(cls, path: Path) -> InstalledSystem | None:
        """Open the system at `path`, or return None if it has no package database."""
        kind = next((kind for kind in PACKAGE_DATABASES if load_reader(kind).detect(path)), None)
        return cls(open_source(SourceSpec(path, str(path), kind))) if kind else None

    def paths(self, package: Package) -> list[str]:
        """Return the package's paths, or [] if its record is damaged, so that a search can continue."""
        try:
            return [file.path for file in package.files]
        except (OSError, ValueError):
            return []

    def owner(self, real: str) -> Package | None:
        """Return the package that owns a real path, reading the likeliest packages' file lists first."""
        name, stem = posixpath.basename(real), name_stem(real)
        for package in sorted(self.packages.values(), key=lambda item: (stem not in item.name, item.name)):
            if any(package.root.locate(path) == real for path in self.paths(package) if path.endswith(name)):
                return package
        return None

    def find_library(self, soname: str) -> str | None:
        """Return the path, inside the system, at which its loader finds `soname`."""
        found = self._loader.find(soname, list_hidden=False).found
        return found.path if found else None

    def path_in_root(self, real: str) -> str:
        """Convert the real path of one of this system's files to its path in a root."""
        return usr_merged(real[len(self.root.path) :].lstrip("/"))


def name_stem(path: str) -> str:
    """Return the start of a file's name, which its package's name is likely to contain."""
    return re.split(r"[^a-z+]", posixpath.basename(path).lower())[0]


def os_release(root: Sysroot) -> dict[str, str]:
    return read_os_release(root.resolve("etc/os-release") or root.resolve("usr/lib/os-release"))


def read_os_release(real: str | None) -> dict[str, str]:
    text = optional_text(Path(real)) if real else ""
    return dict(re.findall(r"""^(\w+)=["']?(.*?)["']?[ \t]*$""", text, re.MULTILINE))
