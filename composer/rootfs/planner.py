"""Plan a root, and the prefix inside it, from a profile."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from composer.errors import ComposerError
from composer.fs.cache import file_digest
from composer.host.driver import excluded_driver_findings, is_driver_file
from composer.layout import MANIFEST, REQUIRED_DIRECTORIES
from composer.pipeline.resolving import resolve_profile
from composer.plan.host_compiler import HostCompiler
from composer.plan.libraries import Unloadable
from composer.plan.planner import make_plan
from composer.prefix import manifest
from composer.prefix.activation import activated
from composer.prefix.model import Component, Entry, EntryKind, LinkMode, Plan
from composer.prefix.placeholders import rewritten, without_origin
from composer.resolve.locking import file_digests
from composer.resolve.problem import Resolution, source_label
from composer.rootfs import closure, compat, model, selection
from composer.rootfs.base import BaseBuilder, add_skeleton, finalize_tree
from composer.rootfs.licences import bundled_licence_files, licence_files
from composer.rootfs.model import SKELETON, Owner, OwnerKind, RootEntry, RootEntryKind, RootPlan, RootTree
from composer.rootfs.system import SystemLibraries, choose_base_system
from composer.spec.catalogue import load_catalogue
from composer.spec.facts import root_facts
from composer.spec.fields import Output, PackageFormat
from composer.spec.profile import Profile, RootBase
from composer.spec.requests import Request
from composer.store.store import Unpacker, unpack_temporary


def plan_root(profile: Profile, unpacker: Unpacker = unpack_temporary, *, is_image: bool = False) -> RootPlan:
    """Plan a root, writing only to the cache. Its files are readable as long as `unpacker` keeps them.

    Only an image keeps the forward-compatibility driver, since it takes a container runtime to enable it.
    """
    programs = closure.validate_programs(profile)
    resolution = resolve_for_root(profile, programs, unpacker)
    spec, inventory = resolution.profile.chroot, resolution.inventory
    whole_packages = spec.base == RootBase.BUILD
    system, tree = choose_base_system(inventory.sources, spec.packages), RootTree()
    base = BaseBuilder(system, tree, profile)
    compiler, vital, tool_findings = selection.add_base_packages(base, resolution)
    add_skeleton(base, spec.prefix)
    try:
        plan = plan_root_prefix(
            resolution, LinkMode.COPY, SystemLibraries(system), compiler, is_image=is_image
        )
    except Unloadable as error:
        libraries = [need.soname for need in error.components.values() if not need.missing_versions]
        error.hint = base.fix_for_files(libraries) or error.hint
        raise
    prefix, entries = prefix_root_entries(plan, resolution, {})
    _check_prefix_exclusive(tree, spec.prefix[1:], {})
    for path, entry in entries.items():
        tree.add(f"{spec.prefix[1:]}/{path}", entry)
    compat.add_runtime_link(tree, spec.prefix)
    closure.add_programs(tree, programs, inventory.catalogue, spec.prefix)
    selection.add_c_library(base, whole=whole_packages)
    findings = closure.add_dependencies(base, inventory.catalogue, plan, vital, whole=whole_packages)
    _check_prefix_exclusive(tree, spec.prefix[1:], entries)  # again, now that dependencies are added
    variables = sorted(activated({"PATH": root_facts().path}, plan.environment).items())
    environment = {name: value for name, value in variables if not name.startswith("_COMPOSER_")}
    finalize_tree(tree, spec.prefix, environment)
    return RootPlan(
        base=spec.base,
        entries=dict(sorted(tree.entries.items())),
        prefix=prefix,
        environment=environment,
        packages=base.packages(),
        distribution=system.release,
        resolution=resolution,
        findings=(*plan.findings, *base.findings(), *tool_findings, *findings),
    )


def resolve_for_root(
    profile: Profile, programs: list[Path], unpacker: Unpacker = unpack_temporary
) -> Resolution:
    is_minimal = profile.chroot.base == RootBase.MINIMAL
    return resolve_profile(_runtime_profile(profile, programs) if is_minimal else profile, unpacker)


def _runtime_profile(profile: Profile, programs: list[Path]) -> Profile:
    """Return the profile without compilers and headers, plus the components that its programs load."""
    catalogue = load_catalogue(profile.recipe_directories, profile.tools)
    needed = [need.name for path in programs for need in closure.program_needs(path, catalogue)]
    requests = {recipe.name: Request(recipe.name) for recipe in map(catalogue.provider, needed) if recipe}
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


def _check_prefix_exclusive(tree: RootTree, prefix: str, prefix_entries: Mapping[str, RootEntry]) -> None:
    for path, entry in tree.entries.items():
        is_within = f"{path}/".startswith(f"{prefix}/") and entry.kind != RootEntryKind.DIRECTORY
        if is_within and path.removeprefix(f"{prefix}/") not in prefix_entries:
            message = f"/{path}, from {entry.owner.name or 'the root itself'}, is where the prefix would be"
            raise ComposerError(message, "choose another [chroot] prefix, or leave that package out")


def plan_root_prefix(
    resolution: Resolution,
    mode: LinkMode,
    libraries: SystemLibraries | None,
    compiler: HostCompiler | None,
    *,
    is_image: bool = False,
) -> Plan:
    """Plan the prefix, with licence files and without the driver. Entries still refer to host files."""
    prefix = Path(resolution.profile.chroot.prefix)
    digests = file_digests(resolution, save_cache=True)
    relocatable = make_plan(
        resolution, prefix, mode, digests, is_for_root=True, libraries=libraries, compiler=compiler
    )
    plan = relocatable.relocate(prefix)
    plan = compat.with_versioned_files(plan) if is_image else plan
    entries = {
        path: Entry(EntryKind.COPY, real, path.split("/")[2], digest=file_digest(real)).with_current_stat()
        for path, real in (licence_files(resolution) | bundled_licence_files(resolution, plan)).items()
    }
    # A package must not ship a .gitignore, and a root is never in a checkout.
    entries |= {path: entry for path, entry in plan.entries.items() if path != ".gitignore"}
    kept = set(filter(compat.is_compat_file, entries)) if is_image else set()
    driver_files = [path for path in entries if is_driver_file(path) and path not in kept]
    entries = {path: entry for path, entry in sorted(entries.items()) if path not in driver_files}
    return replace(plan, entries=entries, findings=(*plan.findings, *excluded_driver_findings(driver_files)))


def prefix_root_entries(
    plan: Plan, resolution: Resolution, links: Mapping[str, str]
) -> tuple[Plan, dict[str, RootEntry]]:
    """Return the manifest's plan and the prefix's root entries. Paths in `links` are linked, not copied."""
    entries = dict.fromkeys(REQUIRED_DIRECTORIES, model.directory_entry())
    for path, entry in plan.entries.items():
        is_owned = entry.component in resolution.choices
        owner = Owner(OwnerKind.COMPONENT, entry.component) if is_owned else SKELETON
        if path in links or entry.kind == EntryKind.LINK:
            entries[path] = model.link_entry(links.get(path, entry.value), owner)
        elif entry.rewrite_to:
            is_executable = entry.executable or os.access(entry.value, os.X_OK)
            copy = model.data_entry(rewritten(entry), owner, executable=is_executable)
            entries[path] = copy._replace(source=entry.value)
        elif entry.is_sourced:
            entries[path] = model.copied_entry(entry.value, owner, executable=entry.executable)
        else:
            entries[path] = model.data_entry(entry.content, owner, executable=entry.executable)
    portable_plan = _strip_host_details(plan, resolution, links, entries)
    entries[MANIFEST] = model.data_entry(manifest.dump(portable_plan).encode())
    return portable_plan, entries


def _strip_host_details(
    plan: Plan, resolution: Resolution, links: Mapping[str, str], contents: Mapping[str, RootEntry]
) -> Plan:
    """Return the plan without any trace of where or when it was made, or what else that machine had."""
    packages = [package for choice in resolution.choices.values() for package in choice.packages]
    # A tree is named after its directory on the host.
    trees = {str(package) for package in packages if package.format == PackageFormat.TREE}

    def entry_inside(path: str, entry: Entry) -> Entry:
        value = links.get(path, posixpath.join(plan.prefix, path)) if entry.is_sourced else entry.value
        package = "" if entry.package in trees else entry.package
        entry = entry._replace(value=value, modified=0, package=package)
        return without_origin(entry, contents[path].content) if entry.rewrite_to else entry

    def component_inside(component: Component) -> Component:
        choice = resolution.choices[component.name]
        named = (package for package in choice.packages if package.format != PackageFormat.TREE)
        versions = dict(sorted((package.name, package.version) for package in named))
        source = source_label(choice.candidate.source, resolution.profile)
        return replace(
            component, source=source, source_path="", packages=list(versions), package_versions=versions
        )

    return replace(
        plan,
        profile=resolution.profile.path.name,
        components=tuple(map(component_inside, plan.components)),
        explanations={name: why._replace(rivals=[]) for name, why in plan.explanations.items()},
        entries={path: entry_inside(path, entry) for path, entry in plan.entries.items()},
        findings=(),
    )
