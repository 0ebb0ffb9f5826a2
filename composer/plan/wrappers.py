"""Wrapper scripts in bin/, which give each program its search paths and, if needed, an ELF interpreter."""

import os
import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from composer.elf.reader import read_elf
from composer.elf.scripts import read_head
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY
from composer.layout import APPLICATIONS
from composer.plan.application_tree import ApplicationTree
from composer.plan.compiler_paths import rpath_option
from composer.plan.entries import Entries, render
from composer.plan.host_compiler import Drivers, HostCompiler
from composer.plan.libraries import is_executable_path, is_program_path, private_library_directory
from composer.plan.relocation import moved_guard
from composer.plan.toolchain import driver_lines
from composer.prefix.model import Entry, EntryKind, Plan
from composer.quoting import quote_sh
from composer.resolve.problem import Resolution
from composer.spec.facts import toolkit_facts
from composer.spec.fields import OUTPUTS


class Interpreter(NamedTuple):
    path: str
    directory: str
    """The directory of its libc. The two only work as a pair."""
    has_argv0: bool


def add_wrappers(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler, drivers: Drivers
) -> list[Finding]:
    """Move each program in bin/ aside and put a wrapper script in its place."""
    owners = {path: entry.component for path, entry in entries.sourced() if is_executable_path(path)}
    replaced = []
    programs = list(_runnable_programs(entries))
    choices = resolution.choices.items()
    trees = {name: ApplicationTree(choice) for name, choice in choices if choice.candidate.layout}
    for path, program in programs:
        entries.by_path[path] = program
        interpreter = substitute_interpreter(program.value)
        # A helper such as cicc inherits its caller's environment, so it needs a wrapper only for a loader.
        if not (is_program_path(path) or interpreter):
            continue
        name = posixpath.basename(path)
        recipe = resolution.choices[program.component].candidate.recipe
        real = recipe.real_programs.get(name, f"libexec/{name}")
        closure = resolution.problem.closure.reachable_from(program.component)
        used = {posixpath.dirname(other) for other, component in owners.items() if component in closure}
        aliases = [alias for alias, other in programs if other.value == program.value]
        libraries = _library_path(entries.by_path, [path, *aliases], program.value, closure)
        lines, is_compiler = "", path == toolkit_facts().compiler.program
        if tree := trees.get(program.component):
            real, lines = tree.layout.origins[path], _application_lines(tree, name, prefix, drivers)
            libraries = _application_library_path(entries.by_path, tree.name)
        entries.wrappers[path] = partial(
            _render_wrapper,
            guard=moved_guard(prefix, path),
            programs=[prefix / directory for directory in ("bin", *sorted(used - {"bin"}))],
            libraries=[prefix / directory for directory in libraries],
            interpreter=interpreter,
            lines=lines,
            compiler=compiler if is_compiler else None,
            rpath=rpath_option(prefix) if is_compiler and resolution.profile.rpath else None,
        )
        command = _application_command(entries, tree, path, prefix) if tree else [str(prefix / real)]
        script = entries.wrappers[path](" ".join(map(quote_sh, command)))
        wrapper = Entry(EntryKind.TEXT, script, program.component, program.package, executable=True)
        entries.by_path[path] = wrapper._replace(wraps=real, loader=interpreter.path if interpreter else "")
        if not tree:
            entries.add(real, program)
        replaced += [name] if interpreter else []
    names = abbreviate_list(replaced)
    message = f"the dynamic loader of {names} is missing, so the wrapper uses this machine's"
    return [Finding("interpreter-replaced", "note", message)] if replaced else []


def _application_lines(tree: ApplicationTree, name: str, prefix: Path, drivers: Drivers) -> str:
    application, commands = tree.choice.candidate.recipe.application, drivers.commands(prefix)
    values = {"prefix": str(prefix), "cc": commands.c or "cc", "cxx": commands.cxx or "c++"}
    templates = (
        template for names, template in (application.wrappers if application else ()) if name in names
    )
    lines = [template.render(**values) for template in templates]
    if f"{tree.top}/bin/python3" in tree.layout.links:
        lines.append("export PYTHONDONTWRITEBYTECODE=1")  # or it would write into the prefix
    return "".join(f"{text.rstrip()}\n" for text in (*lines, driver_lines(tree, name, prefix)) if text)


def _application_command(entries: Entries, tree: ApplicationTree, path: str, prefix: Path) -> list[str]:
    """Return the words that run the application's program for `path`."""
    origin, top = tree.layout.origins[path], f"{prefix / tree.top}/"
    if path in tree.layout.entry_points:
        module, function = tree.layout.entry_points[path]
        imports = f"import sys; from {module} import {function.partition('.')[0]}"
        code = f"{imports}; del sys.argv[0]; sys.exit({function}())"
        return [str(prefix / origin), "-IBc", code, str(prefix / path)]
    entry = entries.by_path[tree.resolve(origin)]
    if entry.kind != EntryKind.TEXT or not entry.value.startswith(f"#!{top}"):
        return [str(prefix / origin)]
    # The kernel would split the path of its interpreter at a space, and cut a long one short.
    interpreter, *options = entry.value.removeprefix(f"#!{top}").partition("\n")[0].split(maxsplit=1) or [""]
    return [top + interpreter, *options, str(prefix / origin)]


def _application_library_path(entries: Mapping[str, Entry], component: str) -> list[str]:
    """Return only its private libraries: what a build tool or a compiler runs inherits this path."""
    private = private_library_directory(component)
    return [private] if any(path.startswith(f"{private}/") for path in entries) else []


def _render_wrapper(real: str, **values: object) -> str:
    return render("wrapper.sh", real=real, **values)


def _runnable_programs(entries: Entries) -> Iterator[tuple[str, Entry]]:
    for path, entry in entries.sourced():
        if is_executable_path(path) and read_head(entry.value).startswith((b"\x7fELF", b"#!")):
            # Some wheels were packed without the executable bit, and source files must not be modified.
            kind = EntryKind.FILE if os.access(entry.value, os.X_OK) else EntryKind.COPY
            yield path, entry._replace(kind=kind, executable=True)


def wrapper_library_path(plan: Plan, prefix: Path, path: str) -> list[str]:
    """Return the directories that a wrapper of the built `prefix` puts on LD_LIBRARY_PATH."""
    wrapper, source = plan.entries[path], plan.real_path(path)
    if wrapper.wraps.startswith(APPLICATIONS):
        return _application_library_path(plan.entries, wrapper.component)
    wrappers = (other for other, entry in plan.entries.items() if entry.wraps)
    aliases = [other for other in wrappers if plan.real_path(other) == source]
    closure = _recorded_closure(plan, wrapper.component)
    return _library_path(plan.entries, [path, *aliases], str(prefix / wrapper.wraps), closure)


def _recorded_closure(plan: Plan, name: str) -> set[str]:
    """Return a component and its transitive dependencies. An output has those of the outputs below it."""
    implied = {output: OUTPUTS[: index + 1] for index, output in enumerate(OUTPUTS)}
    reached = [(name, OUTPUTS[-1])] if name in plan.explanations else []
    for component, output in reached:
        outputs = implied.get(output, ())
        needs = [need for need in plan.explanations[component].needs if need.output in outputs]
        reached += {(need.component, need.needed_output) for need in needs}.difference(reached)
    return {component for component, _ in reached}


def _library_path(
    entries: Mapping[str, Entry], names: Sequence[str], real: str, closure: Set[str]
) -> list[str]:
    """Return the library directories for the program `real`, given its paths and the components it needs."""
    candidates = [path for path in entries if path.startswith("lib")]
    # Another name for the program, such as llvm-spirv for llvm-spirv-19, shares its private libraries.
    for private in map(private_library_directory, map(posixpath.basename, names)):
        if any(path.startswith(f"{private}/") for path in candidates):
            return [private, "lib"]
    if any(entries[path].component in closure for path in filter(SHARED_LIBRARY.fullmatch, candidates)):
        return ["lib"]
    # It may need a library that was bundled for another component.
    facts = read_elf(real)
    return ["lib"] if facts and any(f"lib/{soname}" in entries for soname in facts.needed) else []


def libc_directory(interpreter: str) -> str:
    return os.path.dirname(tracked.realpath(interpreter))


def substitute_interpreter(program: str) -> Interpreter | None:
    """Return the host's interpreter if the program's own is missing, else None."""
    facts = read_elf(program)
    if facts is None or not facts.interpreter or _is_usable_interpreter(facts.interpreter):
        return None
    for known_to_run in ("/bin/sh", sys.executable):
        host = read_elf(tracked.realpath(known_to_run))
        if host and "ld-musl" not in host.interpreter and _is_usable_interpreter(host.interpreter):
            # Search the binary rather than compare versions: distros backport the option.
            has_argv0 = b"--argv0" in Path(host.interpreter).read_bytes()
            return Interpreter(host.interpreter, libc_directory(host.interpreter), has_argv0)
    message = f"{program} needs the loader {facts.interpreter}, and no glibc loader is installed"
    raise ComposerError(message, "install glibc, or use the prefix in a root that `composer chroot` makes")


def _is_usable_interpreter(interpreter: str) -> bool:
    # NixOS has a stub at the standard path, which only prints an error.
    return tracked.is_file(interpreter) and "stub-ld" not in tracked.realpath(interpreter)
