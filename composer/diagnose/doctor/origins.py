"""Identify the package and version that a library belongs to."""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError
from composer.layout import is_prefix
from composer.plan.model import Plan
from composer.sources import wheels
from composer.sources.usual import active_environment
from composer.spec.versions import Numbers, parse_version
from composer.write import manifest

# Python's extension modules are left out: nothing finds them through a search path.
_LIBRARY_NAME = re.compile(r"lib[^.]*(\.alt)?\.so(\.\d+)*")


class Library(NamedTuple):
    path: str
    real: str
    version: Numbers = ()
    cuda: int | None = None
    package: str = ""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def is_for_other_cuda(self, other: "Library") -> bool:
        return bool(self.cuda and other.cuda and self.cuda != other.cuda)

    def is_older(self, other: "Library") -> bool:
        shared = min(len(self.version), len(other.version))
        return self.version[:shared] < other.version[:shared]

    def is_same_build(self, other: "Library") -> bool:
        """Return True if versions or contents match. conda edits files, so bytes alone cannot tell."""
        is_known = min(len(self.version), len(other.version)) >= 3
        if is_known and not (self.is_older(other) or other.is_older(self) or self.is_for_other_cuda(other)):
            return True
        with suppress(OSError):
            return os.path.samefile(self.real, other.real) or filecmp.cmp(self.real, other.real, False)
        return False


def wheel_libraries(environ: Mapping[str, str]) -> list[Library]:
    """Return the libraries of the wheels in the active venv, or else the active conda environment."""
    environment = active_environment(environ)
    libraries = []
    with suppress(OSError):
        for package in wheels.read(Path(environment)).packages if environment else ():
            with suppress(OSError, ValueError):  # a damaged RECORD is irrelevant to the caller
                for file in package.files:
                    is_library = _LIBRARY_NAME.fullmatch(file.path.rpartition("/")[2])
                    if (
                        is_library
                        and "/stubs/" not in file.path
                        and (real := package.root.resolve(file.path))
                    ):
                        cuda_tag = re.search(r"[-/]cu(\d\d)\b", f"{package.name} {file.path}")
                        version, cuda = parse_version(package.version), int(cuda_tag[1]) if cuda_tag else None
                        libraries.append(
                            Library(package.root.host_path(file.path), real, version, cuda, str(package))
                        )
    return libraries


def prefix_libraries(plan: Plan) -> Iterator[Library]:
    """Yield the libraries in a prefix's lib/, from the plan alone, since a dry run writes no files."""
    components = {component.name: component for component in plan.components}
    for path, entry in plan.entries.items():
        directory, _, name = path.rpartition("/")
        if directory == "lib" and _LIBRARY_NAME.fullmatch(name) and (real := plan.real_path(path)):
            owner = components.get(entry.component)
            version, cuda = (parse_version(owner.version or ""), owner.cuda) if owner else ((), None)
            yield Library(str(plan.prefix / path), real, version, cuda, entry.package)


@dataclass
class LibraryIndex:
    """An index that identifies a library from the venv's wheels or from the prefix that contains it."""

    wheels: list[Library]
    _prefixes: dict[Path, dict[str, Library]] = field(default_factory=dict)

    def identify(self, path: str) -> Library:
        real = os.path.realpath(path)
        prefix = Path(os.path.realpath(os.path.dirname(path))).parent
        if prefix not in self._prefixes:
            self._prefixes[prefix] = {}
            with suppress(ComposerError):
                listed = prefix_libraries(manifest.load(prefix)) if is_prefix(prefix) else ()
                self._prefixes[prefix] = {library.name: library for library in listed}
        known = self._prefixes[prefix].get(os.path.basename(path))
        known = known or next((library for library in self.wheels if library.real == real), None)
        if known:
            return known._replace(path=path, real=real)
        return Library(path, real, parse_version(real.rpartition(".so.")[2]))
