"""Plan a root from a profile."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from composer import machine
from composer.activation import activated
from composer.drafting import resolve_profile
from composer.elf.dialect import INTERPRETERS
from composer.errors import ComposerError
from composer.plan.host_compiler import HostCompiler
from composer.plan.model import Plan
from composer.resolve.resolution import Resolution
from composer.roots import ld_cache
from composer.roots.base import BaseBuilder, require_packages
from composer.roots.closure import add_root_dependencies, supply_library
from composer.roots.compilers import add_compiler_aliases, choose_packaged_compiler
from composer.roots.model import RootEntry, RootPlan
from composer.roots.prefix import plan_root_prefix, prefix_root_entries
from composer.roots.programs import add_programs, program_needs, validate_programs
from composer.roots.skeleton import add_skeleton, finalize_tree
from composer.roots.system import BaseSystem, SystemLibraries
from composer.roots.tree import RootTree
from composer.spec.catalogue import load_catalogue
from composer.spec.level import Output
from composer.spec.profile import Profile
from composer.spec.root_facts import root_facts
from composer.spec.wishes import Request
from composer.store import access
from composer.store.access import Unpacker


@contextmanager
def plan_root(profile: Profile, unpacker: Unpacker = access.unpack_temporary) -> Iterator[RootPlan]:
    """Yield the plan of a root, writing only to the cache. Its files are readable until the block ends."""
    programs = validate_programs(profile)
    yield _plan_from_resolution(resolve_for_root(profile, programs, unpacker), programs)


def resolve_for_root(
    profile: Profile, programs: list[Path], unpacker: Unpacker = access.unpack_temporary
) -> Resolution:
    is_minimal = profile.chroot.base == "minimal"
    return resolve_profile(_runtime_profile(profile, programs) if is_minimal else profile, unpacker)


def _plan_from_resolution(resolution: Resolution, programs: list[Path]) -> RootPlan:
    spec, inventory = resolution.problem.profile.chroot, resolution.problem.inventory
    whole_packages = spec.base == "build"
    system, tree = BaseSystem.from_sources(inventory.sources), RootTree()
    base = BaseBuilder(system, tree)
    compiler = _add_base_packages(base, resolution)
    add_skeleton(base, spec.prefix)
    plan = plan_root_prefix(resolution, "copy", SystemLibraries(system), compiler)
    prefix, entries = prefix_root_entries(plan, resolution, {})
    _add_prefix_entries(tree, spec.prefix[1:], entries)
    add_programs(tree, programs, inventory.catalogue, spec.prefix)
    _add_c_library(base, whole=whole_packages)
    findings = add_root_dependencies(base, inventory.catalogue, plan, whole=whole_packages)
    _check_prefix_exclusive(tree, spec.prefix[1:], entries)  # again, now that dependencies are added
    environment = _root_environment(plan)
    finalize_tree(tree, spec.prefix, environment)
    return RootPlan(
        base=spec.base,
        entries=dict(sorted(tree.entries.items())),
        prefix=prefix,
        environment=environment,
        packages=base.packages(),
        distribution=system.release,
        resolution=resolution,
        findings=(*plan.findings, *base.findings(), *findings),
    )


def _add_base_packages(base: BaseBuilder, resolution: Resolution) -> HostCompiler:
    profile, system, facts = resolution.problem.profile, base.system, root_facts()
    named = require_packages(system, profile.chroot.packages, profile.label)
    if profile.chroot.base == "minimal":
        base.add_packages(named)
        return HostCompiler()
    compiler, packaged = choose_packaged_compiler(resolution, system, named)
    names = (*facts.tools, *(facts.build_tools if packaged else ()))
    tools = [package for name in names for package in system.providers(name)[:1]]
    base.add_packages([*named, *tools, *([packaged.package] if packaged else [])])
    # Without /bin/sh, nvcc silently exits with status 127.
    if not base.supply("/bin/sh", whole=True):
        if not (shell := next(filter(None, map(base.tree.resolve, ("bin/sh", "bin/bash"))), None)):
            raise ComposerError(f"{system.label} has no shell for the root", system.install_hint(["bash"]))
        base.tree.add_link("usr/bin/sh", shell)
    if packaged:
        add_compiler_aliases(base.tree, packaged.compiler)
    return compiler


def _add_c_library(base: BaseBuilder, *, whole: bool) -> None:
    """Add libc and the loader: even a root of only libraries exists to run a program that is added later."""
    for name in sorted(set(root_facts().libraries) - set(ld_cache.ld_cache_libraries(base.tree))):
        supply_library(base, name, whole=whole)
    interpreter = INTERPRETERS.get(machine.host().elf)
    if interpreter and base.tree.resolve(interpreter) is None:
        base.supply(interpreter, whole=whole)


def _add_prefix_entries(tree: RootTree, prefix: str, entries: Mapping[str, RootEntry]) -> None:
    _check_prefix_exclusive(tree, prefix, {})
    for path, entry in entries.items():
        tree.add(f"{prefix}/{path}", entry)


def _check_prefix_exclusive(tree: RootTree, prefix: str, prefix_entries: Mapping[str, RootEntry]) -> None:
    for path, entry in tree.entries.items():
        is_within = f"{path}/".startswith(f"{prefix}/") and entry.kind != "directory"
        if is_within and path.removeprefix(f"{prefix}/") not in prefix_entries:
            message = f"/{path}, from {entry.owner.name or 'the root itself'}, is where the prefix would be"
            raise ComposerError(message, "choose another [chroot] prefix, or leave that package out")


def _root_environment(plan: Plan) -> dict[str, str]:
    variables = activated({"PATH": root_facts().path}, plan.environment)
    return {name: value for name, value in sorted(variables.items()) if not name.startswith("_COMPOSER_")}


def _runtime_profile(profile: Profile, programs: list[Path]) -> Profile:
    """Return the profile without compilers and headers, plus the components that its programs load."""
    catalogue = load_catalogue(profile.recipe_directories)
    needed = [catalogue.provider(need.name) for path in programs for need in program_needs(path, catalogue)]
    requests = {recipe.name: Request(recipe.name) for recipe in needed if recipe}
    cuda = profile.cuda
    for request in profile.requests:
        recipe = catalogue.recipe(request.component, profile.label)
        if recipe.is_group or recipe.has_content(Output.runtime):
            requests[recipe.name] = replace(request, level=None)
        elif recipe.sets_release:
            cuda &= request.version.widened(2)
    if not requests and not programs:
        message = f"a minimal root holds only runtime outputs, and no component of {profile.label} has one"
        raise ComposerError(message, 'add cudart or a library, or use base = "build"')
    return replace(profile, requests=tuple(requests.values()), level=Output.runtime, cuda=cuda)
