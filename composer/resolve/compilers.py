"""Constraints on a host compiler that is a component: nvcc must accept it, and CUDA its glibc."""

from collections.abc import Iterator, Mapping
from functools import partial

from composer.errors import InvalidInput
from composer.host.compiler_limits import nvcc_limits
from composer.host.compilers import Compiler
from composer.inventory.candidate import Candidate
from composer.resolve.constraints import PairRule, Requirement
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe
from composer.versions import Constraint, Numbers, dotted


def compiler_component(profile: Profile, recipes: Mapping[str, Recipe]) -> str:
    """Return the host compiler among the components, or "". A profile can have only one."""
    names = [name for name, recipe in recipes.items() if recipe.is_host_compiler]
    if len(names) + bool(profile.host_compiler) > 1:
        plain = [f'host-compiler = "{profile.host_compiler}"'] * bool(profile.host_compiler)
        message = f"{profile.label} has two host compilers: {' and '.join([*names, *plain][:2])}"
        raise InvalidInput(message, "remove one of them")
    return names[0] if names else ""


def as_compiler(candidate: Candidate, path: str = "") -> Compiler:
    assert candidate.recipe.application
    return Compiler(path, candidate.recipe.application.compiler, candidate.version or (0,))


def compiler_pair_rules(compiler: Recipe, catalogue: Catalogue) -> Iterator[PairRule]:
    nvcc = toolkit_facts().compiler.component
    yield PairRule(nvcc, compiler.name, partial(_require_accepted, compiler, catalogue))
    yield PairRule(compiler.name, nvcc, partial(_require_accepting, nvcc, catalogue))


def _require_accepted(compiler: Recipe, catalogue: Catalogue, nvcc: Candidate) -> Requirement | None:
    return require_accepted_by(compiler, catalogue, nvcc.version, str(nvcc)) if nvcc.version else None


def require_accepted_by(compiler: Recipe, catalogue: Catalogue, nvcc: Numbers, origin: str) -> Requirement:
    assert compiler.application
    limits = nvcc_limits(nvcc, None, catalogue)
    newest = limits.newest.get(compiler.application.compiler)
    versions = Constraint.parse(f"<={newest}" if newest else "*")

    def rejection(candidate: Candidate) -> str | None:
        if limits.supports(as_compiler(candidate)):
            return None
        return f"nvcc {dotted(nvcc)} fails with it" if versions.admits(candidate.version) else str(limits)

    return Requirement(compiler.name, origin, str(versions) if newest else "", rejection, versions)


def _require_accepting(nvcc: str, catalogue: Catalogue, chosen: Candidate) -> Requirement:
    compiler = as_compiler(chosen)

    def accepts(release: Numbers) -> bool:
        return nvcc_limits(release, None, catalogue).supports(compiler)

    def rejection(candidate: Candidate) -> str | None:
        if not candidate.version or accepts(candidate.version):
            return None
        return f"{nvcc_limits(candidate.version, None, catalogue)}, not {chosen.name} {chosen.version_text}"

    releases = sorted(catalogue.rules.newest_compilers)
    first = next(filter(accepts, releases), ())
    versions = Constraint(low=first if first != releases[0] else ())
    return Requirement(nvcc, str(chosen), str(versions) if versions.low else "", rejection, versions)
