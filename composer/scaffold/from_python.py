"""The components that an installed Python distribution needs, from its requirements and its libraries."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement

from composer.errors import ComposerError
from composer.inventory.inventory import Inventory
from composer.inventory.matching import match_wheel
from composer.inventory.versions import declared_cuda
from composer.project.distribution import Distribution, read_distributions, required_versions
from composer.project.frameworks import Framework, as_framework, known_frameworks
from composer.project.libraries import LibraryNeed, shared_objects
from composer.scaffold.from_elf import NeededComponent, elf_dependencies, library_dependencies
from composer.sources.site_packages import site_directories
from composer.sources.wheels import normalise_name
from composer.spec.catalogue import Catalogue
from composer.spec.fields import Output
from composer.spec.profile import SourceSpec
from composer.versions import ANY


def find_distribution(
    name: str, environments: Iterable[SourceSpec], catalogue: Catalogue
) -> Framework | None:
    """Return the first distribution of this name, or else of the framework of this name, such as `cupy`."""
    name = normalise_name(name)
    for environment in environments:
        installed = read_distributions(environment.sites or site_directories(environment.path))
        if name in installed:
            return as_framework(installed[name], environment, catalogue)
        for framework in known_frameworks(environment, installed, catalogue):
            if framework.name == name:
                return framework
    return None


def distribution_dependencies(
    framework: Framework, extras: Iterable[str], inventory: Inventory
) -> list[NeededComponent]:
    distribution, catalogue = framework.distribution, inventory.catalogue
    package, named_extras = distribution.package, sorted(map(normalise_name, extras))
    for extra in named_extras:
        if extra not in distribution.extras:
            raise ComposerError(f"{package} has no extra '{extra}'", _extras_hint(framework, catalogue))
    deps = list(_requirement_dependencies(distribution, "", catalogue, is_required=True))
    for extra in named_extras or dict.fromkeys((*distribution.installed_extras(), *framework.cuda_extras)):
        deps += _requirement_dependencies(distribution, extra, catalogue, is_required=bool(named_extras))
    deps += library_dependencies(_one_alternative(framework, deps, inventory), inventory)
    # A build for conda may reach CUDA only through another package's library.
    files = (f"{distribution.site}/{path}" for path, _ in shared_objects(distribution))
    deps = deps or elf_dependencies(list(files), inventory)
    if not deps:
        message = f"{package} does not depend on any package or library that a recipe provides"
        raise ComposerError(message, _extras_hint(framework, catalogue))
    return deps


def _one_alternative(
    framework: Framework, deps: Sequence[NeededComponent], inventory: Inventory
) -> list[LibraryNeed]:
    """Return the libraries for one major: that of the requirements, else of the first source that has any."""
    needs, majors = framework.libraries, framework.majors
    providers = filter(None, (inventory.catalogue.provider(need.library) for need in needs))
    candidates = [found for recipe in providers for found in inventory.candidates(recipe.name) if found.cuda]
    candidates.sort(key=lambda found: inventory.sources.index(found.source))
    preferred = (*(dep.cuda for dep in deps), *(found.cuda[0] for found in candidates))
    major = next((major for major in preferred if major in majors), max(majors, default=None))
    return [need for need in needs if need.cuda in (None, major)]


def _extras_hint(framework: Framework, catalogue: Catalogue) -> str:
    distribution = framework.distribution
    useful = [
        f"--for '{distribution.name}[{extra}]'"
        for extra in distribution.extras
        if any(_requirement_dependencies(distribution, extra, catalogue, is_required=True))
    ]
    if useful:
        return f"name an extra: {' or '.join(useful)}"
    return "leave out --for" if framework.facts.any_cuda else "install its CUDA build, or leave out --for"


def _requirement_dependencies(
    distribution: Distribution, extra: str, catalogue: Catalogue, *, is_required: bool
) -> Iterator[NeededComponent]:
    """Yield the components that an extra leads to. Stop at a wheel that a recipe names: it lists the rest."""
    for parent, name, requirement in distribution.follow(
        distribution.requirements(extra), catalogue.has_wheel
    ):
        yield from _wheel_components(parent, name, requirement, catalogue, is_required)


def _wheel_components(
    parent: Distribution, name: str, requirement: Requirement, catalogue: Catalogue, is_required: bool
) -> Iterator[NeededComponent]:
    """Yield a wheel's runtime outputs (ptxas, for nvcc's wheel), or its headers if it has none."""
    installed = parent.installed.get(name)
    if not (match := match_wheel(installed.package if installed else name, catalogue)):
        return
    runtime = [recipe for recipe in match.recipes if recipe.outputs[Output.runtime].files]
    if match.owner in runtime:
        runtime = runtime[:1]  # CUDA 11's runtime wheel also has libOpenCL, which is incidental
    level = Output.runtime if runtime else Output.dev
    cuda, reason = (
        next(iter(declared_cuda(match)), None),
        f"{parent.name} needs {name}{requirement.specifier}",
    )
    for recipe in runtime or match.recipes[:1]:
        versions = required_versions(requirement) if recipe is match.owner or recipe.is_release else ANY
        yield NeededComponent(recipe.name, level, reason, versions, cuda, is_required)
