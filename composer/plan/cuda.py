"""The links, version files and stub libraries that other tools expect in a CUDA root."""

import base64
import json
import os
import posixpath
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from composer import machine
from composer.environ import tool_environment
from composer.errors import ComposerError
from composer.findings import Finding
from composer.fs import tracked
from composer.plan.entries import Entries
from composer.plan.host_compiler import HostCompiler
from composer.plan.toolchain import program_in_source
from composer.prefix.model import Entry, EntryKind
from composer.resolve.problem import Choice, Resolution
from composer.spec.facts import Stub, stub_facts
from composer.spec.fields import Output
from composer.versions import Numbers, dotted

# Like NVIDIA's stub, the result depends on no library. It is also reproducible.
_STUB_FLAGS = ("-x", "assembler", "-shared", "-nostdlib", "-s", "-Wl,--build-id=none")
# Assembly that returns a number, for each machine type that CUDA supports. Compiling C is three times slower.
_RETURN_ASM = {"x86_64": "movl ${}, %eax; ret", "aarch64": "mov w0, #{}; ret", "ppc64le": "li 3, {}; blr"}


def add_cuda_root(entries: Entries, resolution: Resolution) -> None:
    entries.link("lib64", "lib")
    if any(choice.candidate.recipe.cuda for choice in resolution.choices.values()):
        for target in machine.host().targets:
            entries.link(f"targets/{target}/lib", "lib")
            if entries.has_directory("include"):
                entries.link(f"targets/{target}/include", "include")
    # Without nvcc, CMake reads the version from these files, and needs three numbers.
    if len(resolution.cuda) > 1:
        version = pad_version(resolution.cuda[:3])
        entries.add_text("version.txt", f"CUDA Version {version}\n")
        entries.add_text("version.json", _version_json(resolution, version))


def _version_json(resolution: Resolution, version: str) -> str:
    records = {"cuda": {"name": "CUDA SDK", "version": version}}
    for choice in resolution.choices.values():
        recipe = choice.candidate.recipe
        if recipe.redist and choice.candidate.version:
            records[recipe.redist] = {"name": recipe.name, "version": pad_version(choice.candidate.version)}
    return json.dumps(records, indent=2) + "\n"


def pad_version(version: Numbers) -> str:
    """Format a version with at least three numbers."""
    return dotted(version + (0,) * (3 - len(version)))


def add_stubs(entries: Entries, resolution: Resolution, host: HostCompiler) -> list[Finding]:
    """Build each stub library that no package has, from the functions that its headers declare."""
    findings = []
    for path, stub in stub_facts().items():
        choice = resolution.choices.get(stub.component)
        if path in entries or choice is None or choice.level < Output.dev:
            continue
        if not (names := _stub_functions(stub, entries)):
            continue
        try:
            source = stub_assembly(names, stub.returns, machine.host().name)
            if own := resolution.host_compiler:
                library = _link_stub_with_binutils(source, stub.soname, entries, own)
            else:
                library = _link_stub(source, (*_STUB_FLAGS, f"-Wl,-soname,{stub.soname}"), host)
        except ComposerError as error:
            flag = "-l" + posixpath.basename(path).removeprefix("lib").removesuffix(".so")
            message = f"{flag} will not link: no package has {path}, and {error}"
            hint = "with a working C compiler (gcc or clang) on PATH, the next build makes one"
            findings.append(Finding("stub-not-made", "note", message, hint))
        else:
            entries.add(path, Entry(EntryKind.DATA, base64.b64encode(library).decode(), stub.component))
    return findings


def _stub_functions(stub: Stub, entries: Entries) -> list[str]:
    headers = filter(None, (entries.by_path.get(f"include/{name}") for name in stub.headers))
    text = "\n".join(Path(header.value).read_text("latin-1") for header in headers if header.is_sourced)
    found = ((rule, re.finditer(rule.pattern, text, re.ASCII)) for rule in stub.functions)
    return sorted({f"{match[1]}{rule.suffix}" for rule, matches in found for match in matches})


def stub_assembly(names: list[str], result: int, machine_name: str) -> str:
    if machine_name not in _RETURN_ASM:
        raise ComposerError(f"composer cannot make one for {machine_name}")
    lines = [".text", *(f".globl {name}; .type {name}, %function; {name}:" for name in names)]
    lines += [_RETURN_ASM[machine_name].format(result), '.section .note.GNU-stack, "", %progbits\n']
    return "\n".join(lines)


def _link_stub(source: str, flags: tuple[str, ...], host: HostCompiler) -> bytes:
    """Link a stub with the first compiler that works. CC is ignored: it is often a cross compiler."""
    reasons = []
    for program in filter(None, map(tracked.which, ("as", "ld"))):  # a compiler finds them on PATH
        tracked.stat(program)
    for compiler in filter(None, map(tracked.which, (host.path, "cc", "gcc", "clang"))):
        tracked.stat(compiler)
        try:
            return _run_step([os.path.abspath(compiler), *flags, "-"], source.encode(), {})
        except ComposerError as error:
            reasons.append(error.message)
    if reasons:
        tracked.mark_uncacheable(reasons[0])
    raise ComposerError(reasons[0] if reasons else "there is no C compiler to make one")


def _link_stub_with_binutils(source: str, soname: str, entries: Entries, compiler: Choice) -> bytes:
    """Link a stub with the `as` and `ld` of the prefix's compiler, which cannot itself run yet."""
    assembler, libraries = program_in_source(entries, compiler, "as")
    code = _run_step([assembler], source.encode(), libraries)
    linker, libraries = program_in_source(entries, compiler, "ld")
    return _run_step(
        [linker, "-shared", "-s", "--build-id=none", f"-soname={soname}"], code, libraries, "stub.o"
    )


def _run_step(command: list[str], data: bytes, libraries: Mapping[str, str], file: str = "") -> bytes:
    """Run a command on `data`, given as its standard input or as a `file`, and return its output file."""
    try:
        with tempfile.TemporaryDirectory(prefix="composer-") as directory:
            for soname, real in libraries.items():
                Path(directory, soname).symlink_to(real)
            if file:
                Path(directory, file).write_bytes(data)
            subprocess.run(
                [*command, *filter(None, [file]), "-o", "stub.out"],
                input=data,
                cwd=directory,
                env={**tool_environment(), **({"LD_LIBRARY_PATH": directory} if libraries else {})},
                capture_output=True,
                timeout=120,
                check=True,
            )
            return Path(directory, "stub.out").read_bytes()
    except subprocess.CalledProcessError as error:
        reason = (
            error.stderr.decode(errors="replace").strip().partition("\n")[0]
            or f"exit status {error.returncode}"
        )
    except (OSError, subprocess.SubprocessError) as error:
        reason = str(error)
    raise ComposerError(f"{command[0]} could not make one: {reason}")
