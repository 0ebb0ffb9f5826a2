"""The data model that all kinds of source share: packages, their files and their dependencies."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs.sysroot import Sysroot
from composer.spec.fields import PackageFormat, SourceLocation

UNPRINTABLE = "its name or version is not text"
_DIGEST_LENGTHS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_HEX = re.compile("[0-9a-f]+")


class ListedFile(NamedTuple):
    path: str
    """The path under the package's root. It may be missing, or be a directory."""
    digest: str = ""
    """The digest that the package manager recorded, as `ALGORITHM:HEX`, or empty."""
    size: int | None = None
    is_rewritten: bool = False
    """Whether the installer changed it, so that `digest` is not that of the file on disk."""
    is_generated: bool = False
    """Whether the installer made it, as conda does a Python package's commands."""


class Relations(NamedTuple):
    needs: tuple[tuple[str, ...], ...] = ()
    """The dependencies, each a tuple of alternatives. In rpm a name may be a file's path."""
    provides: tuple[str, ...] = ()
    architecture: str = ""
    licence: str = ""


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    """The version in the package manager's spelling, or empty if there is no package manager."""
    format: PackageFormat
    root: Sysroot
    read_files: Callable[[], Iterable[ListedFile]]
    """A lazy reader of the file list. A system has thousands of packages that no recipe names."""
    depends: tuple[str, ...] = ()
    on_disk: bool = True
    """False for an archive that is not unpacked yet: its listed files cannot be inspected."""
    read_relations: Callable[[], Relations] = Relations
    """A lazy reader of dependencies. Distro databases and archives have them."""
    findings: list[Finding] = field(default_factory=list)
    """Non-fatal damage found while reading `files`."""
    directories: tuple[str, ...] = ()
    """For a plain tree other than /usr, its directories under the root. `files` lists only parts of them."""

    @cached_property
    def files(self) -> tuple[ListedFile, ...]:
        return tuple(self.read_files())

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True)
class SourceContents:
    packages: tuple[Package, ...]
    format: PackageFormat | None = None
    """The format of the packages that `installer` installs."""
    installer: tuple[str, ...] = ()
    """The command that installs a package here, without the package's name."""
    library_directories: tuple[str, ...] = ()
    """The directories under a package's root to search for the dependencies of its libraries."""
    findings: tuple[Finding, ...] = ()
    """Problems to show at every build."""
    passed_over: tuple[tuple[Package, str], ...] = ()
    """Skipped packages, each with the reason. These are too routine to be findings."""
    reinstaller: tuple[str, ...] = ()
    """The command that restores a package's files, where that is not `installer` with a flag."""


@dataclass(frozen=True, eq=False)
class Source(SourceLocation):
    contents: SourceContents


class TruncatedError(EOFError, ValueError):
    """Data that ends before its stated length."""


class BadArchive(ComposerError, ValueError):
    """A package file that cannot be read, or must not be unpacked."""

    def __init__(self, path: Path, problem: str, hint: str = "download it again, or remove it") -> None:
        super().__init__(f"refused {path}: {problem}", hint)

    @property
    def finding(self) -> Finding:
        return Finding("archive-refused", "warning", self.message, self.hint)


def recorded_digest(algorithm: str, value: str) -> str:
    """Return `ALGORITHM:HEX`, or "" if malformed, since that would make an intact file seem changed."""
    is_valid = len(value) == _DIGEST_LENGTHS.get(algorithm) and _HEX.fullmatch(value)
    return f"{algorithm}:{value}" if is_valid else ""


def is_unprintable(name: str, version: str) -> bool:
    """Return True if the name or version is unprintable. No package manager or lock allows that."""
    return not (name + version).isprintable()


def wrong_architecture(architecture: str) -> str:
    """Return the reason for skipping a package of another architecture."""
    return f"it is for another type of machine ({architecture})"


def damaged_metadata(path: Path | str, problem: object, hint: str = "reinstall that package") -> Finding:
    """Return the warning for an unreadable record, which skips one package rather than the whole source."""
    if isinstance(problem, BadArchive):
        return problem.finding
    return Finding("damaged-metadata", "warning", f"skipped {path}: {problem}", hint)
