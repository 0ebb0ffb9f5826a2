"""Wrapper scripts in bin/, which give each program its search paths and, if needed, an ELF interpreter."""

import os
import posixpath
import sys
from collections.abc import Iterator, Sequence, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from composer.elf.reader import read_elf
from composer.errors import ComposerError
from composer.findings import Finding, abbreviate_list
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY
from composer.plan.entries import Entries, render
from composer.plan.host_compiler import HostCompiler
from composer.plan.libraries import is_executable_path, is_program_path, private_library_directory
from composer.prefix.model import Entry, EntryKind
from composer.quoting import quote_sh
from composer.resolve.problem import Resolution
from composer.spec.facts import toolkit_facts


def add_wrappers(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler
) -> list[Finding]:
    """Move each program in bin/ aside and put a wrapper script in its place."""
    directories = _directories_by_component(entries)
    replaced = []
    programs = list(_runnable_programs(entries))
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
        used = {directory for component in closure for directory in directories.get(component, ())}
        # Another name for the program, such as llvm-spirv for llvm-spirv-19, shares its private libraries.
        names = [
            name,
            *(posixpath.basename(alias) for alias, other in programs if other.value == program.value),
        ]
        entries.wrappers[path] = partial(
            _render_wrapper,
            programs=[prefix / directory for directory in ("bin", *sorted(used - {"bin", "lib"}))],
            libraries=[prefix / directory for directory in _library_path(names, program, used, entries)],
            interpreter=interpreter,
            compiler=compiler if path == toolkit_facts().compiler.program else None,
        )
        script = entries.wrappers[path](quote_sh(prefix / real))
        entries.by_path[path] = Entry(
            EntryKind.TEXT, script, program.component, program.package, executable=True, wraps=real
        )
        entries.add(real, program)
        replaced += [name] if interpreter else []
    message = (
        f"the dynamic loader of {abbreviate_list(replaced)} is missing, so the wrapper uses this machine's"
    )
    return [Finding("interpreter-replaced", "note", message)] if replaced else []


def _render_wrapper(real: str, **values: object) -> str:
    return render("wrapper.sh", real=real, **values)


def _runnable_programs(entries: Entries) -> Iterator[tuple[str, Entry]]:
    for path, entry in entries.sourced():
        if is_executable_path(path) and _is_runnable(entry.value):
            # Some wheels were packed without the executable bit, and source files must not be modified.
            kind = EntryKind.FILE if os.access(entry.value, os.X_OK) else EntryKind.COPY
            yield path, entry._replace(kind=kind, executable=True)


def _library_path(names: Sequence[str], program: Entry, used: Set[str], entries: Entries) -> list[str]:
    private = [
        path for path in map(private_library_directory, dict.fromkeys(names)) if entries.has_directory(path)
    ][:1]
    facts = read_elf(program.value)
    # It may need a library that was bundled for another component.
    needs_lib = facts is not None and any(f"lib/{soname}" in entries for soname in facts.needed)
    return private + (["lib"] if private or needs_lib or "lib" in used else [])


def _directories_by_component(entries: Entries) -> dict[str, set[str]]:
    directories: dict[str, set[str]] = {}
    for path, entry in entries.sourced():
        if is_executable_path(path) or SHARED_LIBRARY.fullmatch(path):
            directories.setdefault(entry.component, set()).add(posixpath.dirname(path))
    return directories


def _is_runnable(real: str) -> bool:
    with open(real, "rb") as stream:
        return stream.read(4).startswith((b"\x7fELF", b"#!"))


class Interpreter(NamedTuple):
    path: str
    directory: str
    """The directory of its libc. The two only work as a pair."""
    has_argv0: bool


def substitute_interpreter(program: str) -> Interpreter | None:
    """Return the host's interpreter if the program's own is missing, else None."""
    facts = read_elf(program)
    if facts is None or not facts.interpreter or _is_usable_interpreter(facts.interpreter):
        return None
    for known_to_run in ("/bin/sh", sys.executable):
        host = read_elf(tracked.realpath(known_to_run))
        if host and "ld-musl" not in host.interpreter and _is_usable_interpreter(host.interpreter):
            real = Path(tracked.realpath(host.interpreter))
            # Search the binary rather than compare versions: distros backport the option.
            return Interpreter(host.interpreter, str(real.parent), b"--argv0" in real.read_bytes())
    message = f"{program} needs the loader {facts.interpreter}, and no glibc loader is installed"
    raise ComposerError(message, "install glibc, or use the prefix in a root that `composer chroot` makes")


def _is_usable_interpreter(interpreter: str) -> bool:
    # NixOS has a stub at the standard path, which only prints an error.
    return tracked.is_file(interpreter) and "stub-ld" not in tracked.realpath(interpreter)
