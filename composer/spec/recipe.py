"""Recipes: the description of one component. docs/recipes.md describes the format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from composer.spec.globs import Globs, Rename
from composer.spec.level import Output
from composer.spec.probe import Probe
from composer.spec.settings import Setting
from composer.spec.templates import Template
from composer.spec.versions import ANY, Constraint, Numbers


@dataclass(frozen=True)
class Need:
    component: str
    level: Output
    cuda: Constraint = ANY
    """The CUDA majors for which the dependency applies."""
    match: str = ""
    """How the two versions must relate: `same-release`, `at-least-release`, `same-origin` or empty."""


@dataclass(frozen=True)
class OutputSpec:
    files: Globs = field(default_factory=Globs)
    plugins: Globs = field(default_factory=Globs)
    """The subset of `files` that is allowed to fail to load."""
    required: tuple[Globs, ...] = ()
    """The output is present when each of these matches a file."""
    needs: tuple[Need, ...] = ()
    settings: tuple[Setting, ...] = ()
    generated: Mapping[str, Template] = field(default_factory=dict)
    opens: tuple[tuple[Globs, Globs], ...] = ()
    """Pairs of library names and the names that those libraries open with dlopen."""


@dataclass(frozen=True)
class Packaging:
    """A component's packages in one repository."""

    match: Globs
    """Packages whose files all belong to this component, except those that another recipe takes as shared."""
    shared: Globs
    """Packages from which the component takes only the files that its outputs' globs match."""
    install: Mapping[Output, Template]
    version: Template | None
    """The version to install for a CUDA release, if the component's own numbering does not imply it."""


@dataclass(frozen=True)
class CudaBinding:
    is_release: bool
    """Whether the component's version starts with the CUDA release."""
    any_minor: bool
    """Whether it works with every release of its major, so that `cuda = "12.4"` does not pin it."""
    since: tuple[tuple[Numbers, Numbers], ...]
    """CUDA releases in order, each with the first version of the component that came with it."""
    builds: Mapping[int, Constraint]
    """The versions that exist for some CUDA majors, where one version may be built for several."""
    probes: tuple[Probe, ...]

    def release_of(self, version: Numbers) -> Numbers:
        reached = [release for release, first in self.since if Constraint(low=first).admits(version)]
        return reached[-1] if reached else ()

    def versions_for(self, cuda: Numbers) -> Constraint:
        """Return the component's known versions for a CUDA major or release."""
        if self.is_release:
            return Constraint.under(cuda)
        within = [entry for entry in self.since if entry[0][: len(cuda)] == cuda]
        if not within:
            return self.versions_for(cuda[:1]) if len(cuda) > 1 else ANY
        later = [first for release, first in self.since if release > within[-1][0]]
        return Constraint(within[0][1], later[0] if later else ())


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    path: Path
    summary: str
    outputs: Mapping[Output, OutputSpec]
    packages: Mapping[str, Packaging]
    version_probes: tuple[Probe, ...]
    cuda: CudaBinding | None
    """None for a component that is independent of the CUDA version."""
    redist: str
    """Its key in NVIDIA's version.json."""
    kept: tuple[Rename, ...]
    """Maps from a package's paths directly to prefix paths, for an application with its own layout."""
    moves: tuple[Rename, ...]
    aliases: tuple[tuple[str, Template], ...]
    ignored: tuple[tuple[Globs, str], ...]
    real_programs: Mapping[str, str]
    members: tuple[str, ...]
    optional_members: tuple[str, ...]

    @property
    def is_group(self) -> bool:
        return bool(self.members or self.optional_members)

    @property
    def is_release(self) -> bool:
        return self.cuda is not None and self.cuda.is_release

    @property
    def sets_release(self) -> bool:
        """Return True if the component's version defines the toolkit's release."""
        return self.cuda is not None and self.cuda.is_release and not self.cuda.any_minor

    def needs(self, level: Output) -> list[Need]:
        return [need for implied in level.implied for need in self.outputs[implied].needs]

    def dlopen_targets(self, library: str) -> Globs:
        """Return globs for the names that `library` opens with dlopen."""
        pairs = (pair for output in self.outputs.values() for pair in output.opens)
        return Globs(tuple(glob for openers, opened in pairs if library in openers for glob in opened.globs))

    def has_content(self, level: Output) -> bool:
        return any(self.outputs[implied].files for implied in level.implied) or bool(self.needs(level))
