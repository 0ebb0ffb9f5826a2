"""The planner, which computes every entry of a prefix from a resolution."""

from collections.abc import Mapping
from pathlib import Path

from composer.inventory.candidate import as_component
from composer.layout import LOCK
from composer.plan.build_systems import (
    add_meson_native_file,
    add_pc_files,
    add_toolchain_files,
    cmake_changes,
)
from composer.plan.clangd import add_clangd_config
from composer.plan.compiler_paths import add_compiler_paths
from composer.plan.cuda import add_cuda_root, add_stubs
from composer.plan.entries import Entries
from composer.plan.environment import add_activation_scripts, environment_changes
from composer.plan.files import add_component_files, add_generated_files, copy_leaking_headers
from composer.plan.frameworks import framework_settings, keep_own_libraries
from composer.plan.host_compiler import (
    Drivers,
    HostCompiler,
    MachineCompilers,
    choose_host_compiler,
    driver_settings,
    named_drivers,
)
from composer.plan.libraries import HostLibraries, add_bundled_libraries
from composer.plan.modules import add_modulefiles
from composer.plan.relocation import with_relocate_script
from composer.plan.toolchain import add_toolchain, own_compiler
from composer.plan.wrappers import add_wrappers
from composer.prefix.model import ChosenSet, LinkMode, Plan
from composer.prefix.relocate import RelocatablePlan
from composer.resolve.locking import make_lock
from composer.resolve.problem import Resolution
from composer.resolve.report import explain
from composer.spec.fields import Output
from composer.spec.lock import dump_lock
from composer.versions import dotted


def make_plan(
    resolution: Resolution,
    prefix: Path,
    mode: LinkMode,
    digests: Mapping[str, str],
    *,
    is_for_root: bool = False,
    libraries: HostLibraries | None = None,
    compiler: HostCompiler | None = None,
) -> RelocatablePlan:
    """Plan the prefix for a resolution. A root passes its own `libraries` and `compiler`, not the host's."""
    profile, entries = resolution.profile, Entries()
    compiler = own_compiler(resolution, prefix, is_for_root=is_for_root) or compiler
    compiler = compiler or choose_host_compiler(resolution, MachineCompilers())
    drivers = named_drivers(compiler, profile, is_for_root=is_for_root) if compiler.path else Drivers()
    libraries = libraries or HostLibraries()

    # The components' own files, and what they need to run.
    add_component_files(entries, resolution)
    findings = [*libraries.findings, *add_bundled_libraries(entries, resolution, libraries)]
    keep_own_libraries(entries, resolution)
    add_toolchain(entries, resolution, libraries)
    if any(choice.candidate.layout for choice in resolution.choices.values()):
        from composer.plan.applications import add_applications

        findings += add_applications(entries, resolution, prefix, mode, libraries)
    findings += add_wrappers(entries, resolution, prefix, compiler, drivers)
    add_generated_files(entries, resolution, prefix)

    # What compilers, build systems and shells expect to find.
    add_cuda_root(entries, resolution)
    if any(choice.level >= Output.dev for choice in resolution.choices.values()):
        findings += add_stubs(entries, resolution, compiler)
        add_pc_files(entries, resolution, prefix)
        add_toolchain_files(entries, resolution, prefix, drivers)
        add_clangd_config(entries, resolution, prefix)
        findings += add_meson_native_file(entries, prefix, drivers)
    search, search_findings = add_compiler_paths(entries, profile, prefix)
    guards, guard_findings = framework_settings(resolution, is_for_root=is_for_root)
    findings += search_findings + guard_findings
    settings = [*driver_settings(drivers, prefix), *search, *guards]
    changes = environment_changes(resolution, prefix, settings) + cmake_changes(resolution, prefix)
    add_activation_scripts(entries, changes, prefix)
    add_modulefiles(entries, resolution, prefix, changes)
    lock = make_lock(resolution, digests, compiler.chosen)
    entries.add_text(LOCK, dump_lock(lock))
    entries.add_text(".gitignore", "*\n")
    max_prefix_lengths = copy_leaking_headers(entries) if mode == LinkMode.SYMLINK else {}

    # A view links to the other entries, so it comes last.
    if "bazel" in profile.views:
        from composer.plan.bazel.view import add_bazel_view

        findings += add_bazel_view(entries, resolution, prefix, compiler, digests)
    plan = Plan(
        **vars(describe_resolution(resolution)),
        profile=str(profile.path),
        prefix=prefix,
        mode=mode,
        cuda=dotted(resolution.cuda[:2]) or None,
        architectures=tuple(map(str, profile.architectures)),
        host_compiler=compiler.path or None,
        environment=changes,
        entries=with_relocate_script(
            entries.finish(digests), prefix, mode, compiler, is_for_root=is_for_root
        ),
        findings=(*resolution.findings, *compiler.findings, *findings),
    )
    return RelocatablePlan(plan, lock, resolution.sources, max_prefix_lengths)


def describe_resolution(resolution: Resolution) -> ChosenSet:
    """Return the chosen components and the explanation for each."""
    return ChosenSet(
        name=resolution.profile.name,
        components=tuple(
            as_component(choice.candidate, choice.packages, choice.level.implied)
            for choice in resolution.choices.values()
        ),
        explanations={name: explain(resolution, name) for name in resolution.choices},
    )
