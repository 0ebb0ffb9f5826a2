"""Code shared by the readers of distro package databases."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from composer import inputs, machine
from composer.findings import Finding
from composer.sources import unowned
from composer.sources.model import (
    UNPRINTABLE,
    Package,
    SourceContents,
    damaged_metadata,
    is_unprintable,
    wrong_architecture,
)
from composer.sources.root import Sysroot


def library_directories() -> tuple[str, ...]:
    triplet = machine.host().triplet
    return (f"usr/lib/{triplet}", f"lib/{triplet}", "usr/lib64", "lib64", "usr/lib", "lib")


def is_native(architecture: str) -> bool:
    """Return True if this dpkg, rpm or pacman architecture name matches the host."""
    host = machine.host()
    return architecture in ("", "all", "any", "noarch", host.debian) or architecture.startswith(host.name)


def read_text(path: Path | str) -> str:
    return inputs.read_bytes(path).decode("utf-8", "surrogateescape")


def optional_text(path: Path | str) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""


@dataclass
class PackageDatabase:
    """The packages and findings that a reader has collected under one root."""

    root: Sysroot
    format: str
    packages: list[Package] = field(default_factory=list)
    passed_over: list[tuple[Package, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, package: Package, architecture: str, skip_reason: str = "") -> None:
        if is_unprintable(package.name, package.version):
            self.findings.append(damaged_metadata(f"{str(package)!a} under {self.root.path}", UNPRINTABLE))
        elif reason := skip_reason if is_native(architecture) else wrong_architecture(architecture):
            self.passed_over.append((package, reason))
        else:
            self.packages.append(package)

    def contents(
        self, owned: unowned.OwnedPaths, installer: tuple[str, ...], reinstaller: tuple[str, ...] = ()
    ) -> SourceContents:
        sudo = ("sudo",) if os.geteuid() else ()
        launcher = sudo if self.root.path == "/" else (*sudo, "chroot", self.root.path)
        return SourceContents(
            (*self.packages, unowned.unowned_package(self.root, library_directories(), owned)),
            self.format,
            (*launcher, *installer),
            library_directories(),
            tuple(self.findings),
            tuple(self.passed_over),
            reinstaller=(*launcher, *reinstaller) if reinstaller else (),
        )
