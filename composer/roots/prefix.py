"""Plan the prefix inside a root."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from composer.hashing import file_digest
from composer.layout import MANIFEST, REQUIRED_DIRECTORIES
from composer.lock.digests import file_digests
from composer.plan.host_compiler import HostCompiler
from composer.plan.model import Component, Entry, Plan
from composer.plan.planner import make_plan
from composer.resolve.preferences import source_label
from composer.resolve.resolution import Resolution
from composer.roots import drivers, model
from composer.roots.licences import bundled_licence_files, licence_files
from composer.roots.model import SKELETON, Owner, RootEntry
from composer.roots.system import SystemLibraries
from composer.roots.tree import copied_entry
from composer.write import manifest


def plan_root_prefix(
    resolution: Resolution, mode: str, libraries: SystemLibraries | None, compiler: HostCompiler | None
) -> Plan:
    """Plan the prefix, with licence files and without the driver. Entries still refer to host files."""
    prefix = Path(resolution.problem.profile.chroot.prefix)
    digests = file_digests(resolution, remember=True)
    draft = make_plan(resolution, prefix, mode, digests, libraries=libraries, compiler=compiler)
    plan = draft.relocate(prefix)
    entries = {
        path: Entry("copy", real, path.split("/")[2], digest=file_digest(real)).with_current_stat()
        for path, real in (licence_files(resolution) | bundled_licence_files(resolution, plan)).items()
    }
    # A package must not ship a .gitignore, and a root is never in a checkout.
    entries |= {path: entry for path, entry in plan.entries.items() if path != ".gitignore"}
    driver_files = [path for path in entries if drivers.is_driver_file(path)]
    return replace(
        plan,
        entries={path: entry for path, entry in sorted(entries.items()) if path not in driver_files},
        findings=(*plan.findings, *drivers.excluded_driver_findings(driver_files)),
    )


def prefix_root_entries(
    plan: Plan, resolution: Resolution, links: Mapping[str, str]
) -> tuple[Plan, dict[str, RootEntry]]:
    """Return the manifest's plan and the prefix's root entries. Paths in `links` are linked, not copied."""
    portable_plan = _strip_host_details(plan, resolution, links)
    entries = dict.fromkeys(REQUIRED_DIRECTORIES, model.directory_entry())
    for path, entry in plan.entries.items():
        owner = Owner("component", entry.component) if entry.component in resolution.choices else SKELETON
        if path in links or entry.kind == "link":
            entries[path] = model.link_entry(links.get(path, entry.value), owner)
        elif entry.is_sourced:
            entries[path] = copied_entry(entry.value, owner, executable=entry.executable)
        else:
            entries[path] = model.data_entry(entry.content, owner, executable=entry.executable)
    entries[MANIFEST] = model.data_entry(manifest.dump(portable_plan).encode())
    return portable_plan, entries


def _strip_host_details(plan: Plan, resolution: Resolution, links: Mapping[str, str]) -> Plan:
    """Return the plan without any trace of where or when it was made, or what else that machine had."""
    profile = resolution.problem.profile
    # A tree is named after its directory on the host.
    trees = {
        str(package)
        for choice in resolution.choices.values()
        for package in choice.packages
        if package.format == "tree"
    }

    def entry_inside(path: str, entry: Entry) -> Entry:
        value = links.get(path, posixpath.join(plan.prefix, path)) if entry.is_sourced else entry.value
        return entry._replace(
            value=value, modified=0, package="" if entry.package in trees else entry.package
        )

    def component_inside(component: Component) -> Component:
        choice = resolution.choices[component.name]
        versions = dict(
            sorted((package.name, package.version) for package in choice.packages if package.format != "tree")
        )
        source = source_label(choice.candidate.source, profile)
        return replace(
            component, source=source, source_path="", packages=list(versions), package_versions=versions
        )

    return replace(
        plan,
        profile=profile.path.name,
        components=tuple(map(component_inside, plan.components)),
        explanations={
            name: explanation._replace(rivals=[]) for name, explanation in plan.explanations.items()
        },
        entries={path: entry_inside(path, entry) for path, entry in plan.entries.items()},
        findings=(),
    )
