"""A component as found in one source."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from composer.prefix.model import Component
from composer.sources.model import ListedFile, Package, Source
from composer.spec.fields import Output
from composer.spec.recipe import Recipe
from composer.versions import Numbers, dotted


class ComponentFile(NamedTuple):
    """One file of a candidate."""

    place: str
    level: Output
    package: Package
    listed: ListedFile
    real: str
    """The path with every link followed. Empty if the file is unusable."""
    fault: str = ""
    """Why the file is unusable, as a phrase that follows its name."""
    replaces: str = ""
    """For an override, the real path of the package's own file."""
    is_unnamed: bool = False
    """Whether it is a toolkit's file that no recipe names, so that its component is inferred."""


class Variant(NamedTuple):
    """The files of one version of a component, built for one CUDA major."""

    files: list[ComponentFile]
    cuda: Numbers = ()
    """The CUDA major that its directory is named after."""
    header_mismatch: str = ""
    """Why the headers next to it do not belong to it."""


class MissingOutput(NamedTuple):
    """The reason why a candidate cannot provide an output."""

    reason: str
    damaged: tuple[Package, ...] = ()
    """The packages that would provide it if they were reinstalled."""
    is_fault: bool = False
    """Whether a required file is listed but unusable."""


class Layout(NamedTuple):
    """What an application has besides its files. All paths are in the prefix."""

    links: Mapping[str, str]
    origins: Mapping[str, str]
    """For each place outside the application's directory, the path inside that it stands for."""
    entry_points: Mapping[str, tuple[str, str]]
    """For each place whose origin is Python, the module and the function that it is to call."""
    libc: Numbers
    """For a compiler, the version of its sysroot's glibc."""


@dataclass(frozen=True, eq=False)
class Candidate:
    recipe: Recipe
    source: Source
    version: Numbers
    """The component's version. Empty if unknown."""
    cuda: Numbers
    """The CUDA major that it was built for, then the minor where that matters and is known."""
    repository: str
    packages: tuple[Package, ...]
    all_files: tuple[ComponentFile, ...]
    missing_outputs: Mapping[Output, MissingOutput]
    override_version: Numbers = ()
    """The version read from an override file. Empty if there is none, or it is unknown."""
    read_unnamed: Callable[[], Iterable[ComponentFile]] = tuple
    """A lazy reader of the unnamed files. They never affect a choice, and finding them tries every recipe."""
    layout: Layout | None = None
    """None unless it is an application."""

    @cached_property
    def unnamed_files(self) -> tuple[ComponentFile, ...]:
        return tuple(self.read_unnamed())

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def version_text(self) -> str:
        return dotted(self.version) or "(unknown version)"

    @property
    def levels(self) -> list[Output]:
        """Return the outputs that the candidate can provide."""
        return [level for level in Output if not self.why_missing(level)]

    def why_missing(self, level: Output) -> MissingOutput | None:
        return next(filter(None, map(self.missing_outputs.get, level.implied)), None)

    def files(self, level: Output) -> list[ComponentFile]:
        named = [file for file in self.all_files if file.real and file.level <= level]
        # An unnamed file never brings in a package: that would change the lock.
        packages = {file.package for file in named}
        unnamed = (file for file in self.unnamed_files if file.package in packages)
        return named + [file for file in unnamed if file.real and file.level <= level]

    def has_library(self, library: str) -> bool:
        """Return True if it has `library`, or a longer name that the prefix will link that to."""
        files = (file for file in self.all_files if file.real and file.level is Output.runtime)
        return any(f"{file.place}.".startswith(f"lib/{library}.") for file in files)

    def __str__(self) -> str:
        return f"{self.name} {self.version_text} ({self.source.name})"


def as_component(candidate: Candidate, packages: Iterable[Package], levels: Iterable[Output]) -> Component:
    versions = dict(sorted((package.name, package.version) for package in packages))
    return Component(
        name=candidate.name,
        version=dotted(candidate.version) or None,
        cuda=candidate.cuda[0] if candidate.cuda else None,
        source=candidate.source.name,
        source_path=str(candidate.source.path),
        packages=list(versions),
        package_versions=versions,
        outputs=[level.name for level in levels],
    )
