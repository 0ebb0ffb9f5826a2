"""The entries that make an application work in opt/NAME, whatever its source and the prefix's mode."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from composer.elf.scripts import parse_shebang, read_head
from composer.findings import FileFinding, Finding, abbreviate_list
from composer.fs.files import with_parents
from composer.inventory.prefixes import installation_paths
from composer.plan.application_tree import ApplicationTree
from composer.plan.entries import Entries
from composer.plan.libraries import (
    HostLibraries,
    LibraryResolver,
    Unloadable,
    bundle_libraries,
    is_program_path,
    private_library_directory,
    unmet_need_hint,
)
from composer.prefix.model import Entry, EntryKind, LinkMode
from composer.resolve.problem import Resolution
from composer.sources.metadata import conda_placeholders
from composer.sources.model import Package
from composer.spec.fields import PackageFormat

_PROGRAM_DIRECTORIES = ("bin", "sbin")


def add_applications(
    entries: Entries, resolution: Resolution, prefix: Path, mode: LinkMode, host: HostLibraries
) -> list[Finding]:
    findings: list[Finding] = []
    resolver = LibraryResolver(resolution.catalogue, host, resolution.sources)
    for choice in resolution.choices.values():
        if choice.candidate.layout and choice.files:
            tree = ApplicationTree(choice)
            _add_links(entries, tree)
            programs = _copy_programs(entries, tree)
            findings += _add_private_libraries(entries, tree, programs, resolver)
            findings += _interpreter_findings(tree) if mode != LinkMode.SYMLINK else ()
            _share_libraries(entries, tree)
            _replace_placeholders(entries, tree, str(prefix / tree.top))
    return list(dict.fromkeys(findings))


def _add_links(entries: Entries, tree: ApplicationTree) -> None:
    present = with_parents(tree.files)
    for path, target in tree.layout.links.items():
        if tree.resolve(path) in present:
            entries.link(path, target)


def _copy_programs(entries: Entries, tree: ApplicationTree) -> list[str]:
    """Copy the files that must not be links, and return the ELF programs.

    A program finds its libraries and data from its real path. Likewise ld applies the sysroot to the paths
    in a linker script only if the script's real path is inside that.
    """
    programs = []
    for path, file in tree.files.items():
        directory, name = path.split("/")[-2:]
        entry, is_library = entries.by_path[path], name.endswith((".so", ".a")) or ".so." in name
        if is_library:
            is_script = name.endswith((".so", ".a")) and not read_head(file.real).startswith(
                (b"\x7fELF", b"!<")
            )
            entries.by_path[path] = entry._replace(
                kind=EntryKind.COPY if is_script else entry.kind, optional=True
            )
        elif directory in _PROGRAM_DIRECTORIES or os.access(file.real, os.X_OK):
            programs += [path] if tree.binary(path) else []
            entry = entry._replace(optional=True)
            if directory in _PROGRAM_DIRECTORIES or any(
                one.is_on_rpath for one in tree.libraries_of(path).values()
            ):
                is_runnable = read_head(file.real).startswith((b"\x7fELF", b"#!"))
                entry = entry._replace(kind=EntryKind.COPY, executable=is_runnable)
            entries.by_path[path] = entry
    return programs


def _add_private_libraries(
    entries: Entries, tree: ApplicationTree, programs: list[str], resolver: LibraryResolver
) -> Iterator[Finding]:
    """Give the application's wrappers the libraries that its programs would not find by themselves."""
    directory, choice = private_library_directory(tree.name), tree.choice
    origins = tree.layout.origins
    places = {
        tree.resolve(origins[file.place]): file.place for file in choice.files if is_program_path(file.place)
    }
    required = [globs for output in choice.outputs for globs in output.required]
    _mark_needed(entries, places)
    for path in programs:
        own, place = tree.libraries_of(path), places.get(path, "")
        for soname, library in own.items():
            if not library.is_on_rpath:
                entries.link(f"{directory}/{soname}", library.path)
        binaries = [*filter(None, [tree.binary(path)]), *(library.binary for library in own.values())]
        result = resolver.resolve(binaries, {soname: library.binary.real for soname, library in own.items()})
        result.bundled = {
            name: one for name, one in result.bundled.items() if f"{directory}/{name}" not in entries
        }
        yield from bundle_libraries(entries, result, directory, linkable=False)
        # A compiler is of no use without its helpers, such as cc1plus.
        is_helper = (
            choice.candidate.recipe.is_host_compiler and path.split("/")[-2] not in _PROGRAM_DIRECTORIES
        )
        if result.unmet and (
            is_helper or place == f"bin/{tree.name}" or any(place in globs for globs in required)
        ):
            raise Unloadable(result.unmet, resolver.catalogue)
        if result.unmet and place:
            need = result.unmet[0]
            yield FileFinding(
                "program-cannot-start",
                "warning",
                str(need),
                unmet_need_hint(need, resolver.catalogue),
                (place,),
            )
        if is_helper:
            _mark_needed(entries, [path])


def _mark_needed(entries: Entries, paths: Iterable[str]) -> None:
    """Have a root supply what these programs need. An application's other files may never run."""
    for path in paths:
        entries.by_path[path] = entries.by_path[path]._replace(optional=False)


def _interpreter_findings(tree: ApplicationTree) -> list[Finding]:
    """Warn of pip's launchers, which a copy does not free from their Python environment."""
    names = [
        posixpath.basename(file.place)
        for file in tree.choice.files
        if is_program_path(file.place) and file.package.format == PackageFormat.WHEEL
        if parse_shebang(read_head(file.real))
    ]
    source = tree.choice.candidate.source.name
    message = (
        f"the Python of {source} runs {abbreviate_list(names)}, so the prefix still needs that environment"
    )
    return [Finding("tool-needs-source", "warning", message, f"take {tree.name} from conda")] if names else []


def _share_libraries(entries: Entries, tree: ApplicationTree) -> None:
    """Keep each library that lib/ has too only there. Its $ORIGIN is the directory that it is found in."""
    in_lib = {}
    for path, entry in entries.sourced("lib/"):
        if entry.component == tree.name and ".so" in path:
            in_lib[entry.value] = path
            is_module = path.count("/") > 1  # as in lib/ucx
            entries.by_path[path] = entry._replace(optional=entry.optional or is_module)
    for path, file in tree.files.items():
        if file.real in in_lib:
            del entries.by_path[path]
            entries.link(path, in_lib[file.real])


def _replace_placeholders(entries: Entries, tree: ApplicationTree, new: str) -> None:
    """Put the application's directory where conda's files have their installation path."""
    packages = {file.package for file in tree.files.values()}
    by_package = {package: _installation_paths(package, tree) for package in packages}
    old_paths = {file.real: by_package[file.package].get(file.listed.path) for file in tree.files.values()}
    for path, entry in entries.sourced():
        if entry.component == tree.name and (old := old_paths.get(entry.value)) and not is_program_path(path):
            entries.by_path[path] = _with_path(entry, old, new)


def _installation_paths(package: Package, tree: ApplicationTree) -> dict[str, str]:
    if package.format == PackageFormat.PREFIX:
        return installation_paths(package, tree.choice.candidate.source, tree.name)
    return conda_placeholders(package) if package.format == PackageFormat.CONDA else {}


def _with_path(entry: Entry, old: str, new: str) -> Entry:
    if b"\0" in read_head(entry.value) or b"\0" in (content := Path(entry.value).read_bytes()):
        return entry._replace(kind=EntryKind.COPY, rewrite_from=old, rewrite_to=new)
    is_executable = entry.executable or os.access(entry.value, os.X_OK)
    return entry._replace(
        kind=EntryKind.TEXT, value=os.fsdecode(content).replace(old, new), executable=is_executable
    )
