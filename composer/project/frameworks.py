"""The frameworks that are installed in a Python environment, each with the CUDA that it says it needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from composer import log
from composer.elf.reader import ElfFacts
from composer.errors import ComposerError
from composer.fs import tracked
from composer.fs.files import search_file
from composer.project.distribution import Distribution, required_versions
from composer.project.libraries import LibraryNeed, library_needs, needed_majors, shared_objects
from composer.spec.catalogue import Catalogue
from composer.spec.facts import FileText, FrameworkFacts, framework_facts
from composer.spec.profile import SourceSpec
from composer.versions import Constraint, Numbers, dotted, parse_version


class Pin(NamedTuple):
    """A framework's requirement on a wheel, direct or through other wheels."""

    versions: Constraint
    specifier: str
    """The same in pip's words, which may be more exact."""
    installed: Distribution | None
    is_binding: bool
    """False if it is another wheel's, behind an extra that the user may not have asked for."""

    def admits(self, version: str) -> bool:
        return self.versions.admits(parse_version(version))


@dataclass(frozen=True, eq=False)
class Framework:
    name: str
    distribution: Distribution
    environment: SourceSpec
    facts: FrameworkFacts
    """Its entry in data/frameworks.toml. Empty for a distribution that has none."""
    catalogue: Catalogue

    @property
    def version(self) -> Numbers:
        return parse_version(self.distribution.package.version)

    def __str__(self) -> str:
        return f"{self.name} {self.distribution.package.version}".strip()

    @cached_property
    def stated_cuda(self) -> Numbers:
        """Return the release or major in its version file, or () if it has none."""
        return parse_version(self.read_text(self.facts.cuda))[:2]

    @cached_property
    def majors(self) -> frozenset[int]:
        """Return the CUDA majors that it can run with. Empty if it is tied to none."""
        if self.stated_cuda or self.facts.any_cuda:
            return frozenset(self.stated_cuda[:1])
        named = (
            (self.catalogue.split_package_name(name)[1][:1] for name in self.pins)
            if self.facts.distributions
            else ()
        )
        return frozenset(next(filter(None, named), ())) or needed_majors(self.libraries)

    @property
    def cuda_text(self) -> str:
        return dotted(self.stated_cuda) or " or ".join(map(str, sorted(self.majors)))

    @cached_property
    def shared_objects(self) -> Mapping[str, ElfFacts]:
        """Return its libraries and extension modules, by their paths in site-packages."""
        return dict(shared_objects(self.distribution))

    @cached_property
    def libraries(self) -> list[LibraryNeed]:
        return library_needs(self.distribution, self.shared_objects, self.facts, self.catalogue)

    @property
    def cuda_extras(self) -> list[str]:
        return [extra.render(cuda=dotted(self.stated_cuda[:1])) for extra in self.facts.extras]

    @cached_property
    def pins(self) -> Mapping[str, Pin]:
        """Return its requirements by name, with those of the extras that bring its CUDA wheels."""
        distribution, pins = self.distribution, dict[str, Pin]()
        try:
            requirements = [
                req for extra in ("", *self.cuda_extras) for req in distribution.requirements(extra)
            ]
            for parent, name, requirement in distribution.follow(requirements):
                if name not in pins or not pins[name].specifier:
                    versions, installed = required_versions(requirement), distribution.installed.get(name)
                    is_binding = parent is distribution or not self.facts.extras
                    pins[name] = Pin(versions, str(requirement.specifier), installed, is_binding)
        except ComposerError as error:
            log.debug("skipped the other requirements of %s: %s", self, error)
        return pins

    def read_text(self, places: tuple[FileText, ...]) -> str:
        """Return what the first of `places` that matches captures in the framework's files, or ""."""
        distribution = self.distribution
        for place in places:
            # The files of an editable install are not beside its metadata.
            tops = (distribution.site, *distribution.checkout, *self.environment.sites)
            paths = next(filter(None, (tracked.glob(top, place.file) for top in tops)), [])
            for path in filter(tracked.is_readable, paths):
                if tracked.is_file(path) and (text := search_file(str(path), place.text)):
                    return text
        return ""


def known_frameworks(
    environment: SourceSpec, installed: Mapping[str, Distribution], catalogue: Catalogue
) -> Iterator[Framework]:
    """Yield the installed frameworks that have an entry, in the order of the entries."""
    for name, facts in framework_facts().items():
        tracked.track_packages(globs=facts.distributions.globs)
        for distribution in installed.values():
            if distribution.name in facts.distributions:
                yield Framework(name, distribution, environment, facts, catalogue)


def as_framework(distribution: Distribution, environment: SourceSpec, catalogue: Catalogue) -> Framework:
    """Return any distribution as a framework, with its entry if it has one."""
    known = known_frameworks(environment, {distribution.name: distribution}, catalogue)
    return next(known, None) or Framework(
        distribution.name, distribution, environment, FrameworkFacts(), catalogue
    )
