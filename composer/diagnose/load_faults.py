"""Describe the problems that the loader model finds in a process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from composer.diagnose.driver_files import is_stub
from composer.elf.process import LoadedFile, Need, Process
from composer.findings import Finding, abbreviate_list
from composer.spec.catalogue import Catalogue


@dataclass(frozen=True)
class FileFinding(Finding):
    files: tuple[str, ...] = ()
    """Every affected file. The message may name only a few."""
    package: str = ""


class LoadFault(NamedTuple):
    code: str
    file: LoadedFile
    problem: str
    """A phrase to follow the file's name in a sentence."""
    need: Need | None = None
    """The library at fault, if any."""


def is_linked(file: LoadedFile) -> bool:
    """Return True if the file is reached through NEEDED entries alone, with no dlopen."""
    return not any(ancestor.cause and ancestor.cause.is_dlopen for ancestor in file.chain)


def load_faults(process: Process) -> Iterator[LoadFault]:
    """Yield the faults of the main file and the libraries it links.

    Libraries opened later with dlopen are left out, since they cannot stop it from loading.
    """
    if process.missing_interpreter:
        problem = (
            f"names the interpreter {process.missing_interpreter}, which is missing, "
            'so starting it gives "No such file or directory"'
        )
        yield LoadFault("interpreter-missing", process.main, problem)
    files = [file for file in process.files if is_linked(file)]
    needs = [need for file in files for need in file.needs if not need.is_dlopen]
    faults = [fault for need in needs if (fault := _need_fault(need))]
    yield from faults
    # A library fault leaves symbols undefined, and is the better explanation. But it cannot explain a symbol
    # whose version belongs to another library: a login node's lack of a driver must not hide that.
    faulty_names = {fault.need.name for fault in faults if fault.need}
    for file in files:
        explained = {version for name in faulty_names for version in file.facts.versions_needed.get(name, ())}
        yield from _symbol_faults(process, file, explained if faults else None)


def _need_fault(need: Need) -> LoadFault | None:
    subject = f"needs {need.name}"
    if need.blocker:
        problem = f"{subject}, and the search stops at {need.blocker.path}, which {need.blocker.reason}"
        return LoadFault("library-unusable", need.user, problem, need)
    if not need.found:
        skipped = "".join(f"; {file.path} {file.reason}" for file in need.skipped[:3])
        return LoadFault("library-missing", need.user, f"{subject}, which is not found{skipped}", need)
    if need.found.cause is need and is_stub(need.found.real):
        return LoadFault("stub-loaded", need.user, f"{subject}, and gets the stub {_provider(need)}", need)
    if need.missing_versions:
        problem = f"{subject} with {need.missing_versions[-1]}, and {_provider(need)} is too old"
        return LoadFault("library-too-old", need.user, problem, need)
    return None


def _symbol_faults(process: Process, file: LoadedFile, explained: set[str] | None) -> Iterator[LoadFault]:
    """Yield faults for undefined symbols. Given `explained`, only for versioned ones outside that set."""
    # An extension module takes Python's own symbols from the interpreter.
    symbols = [symbol for symbol in process.undefined(file) if not symbol.name.startswith(("Py", "_Py"))]
    if explained is not None:
        symbols = [symbol for symbol in symbols if symbol.version and symbol.version not in explained]
    owners = {
        version: need for need in file.needs for version in file.facts.versions_needed.get(need.name, ())
    }
    for need in dict.fromkeys(owners.get(symbol.version) for symbol in symbols):
        names = abbreviate_list(
            sorted(symbol.name for symbol in symbols if owners.get(symbol.version) is need), 2
        )
        clause = f"{_provider(need)} does not define" if need else "no library defines"
        yield LoadFault("symbol-undefined", file, f"uses {names}, which {clause}", need)


def _provider(need: Need) -> str:
    first = need.found.cause or need if need.found else need
    return f"{need.found.path} (by {first.rule})" if need.found and first.rule != "loaded" else need.name


def fault_hint(fault: LoadFault, catalogue: Catalogue) -> str:
    """Return the hint for a fault that the environment or the host caused."""
    need = fault.need
    if fault.code == "interpreter-missing":
        return "install the C library that it was built for, or start it through this system's ld.so"
    if need is None:
        return "use the versions of its libraries that it was built with"
    if need.blocker:
        return f"remove {need.blocker.path}, or take its directory off the search path"
    if fault.code == "stub-loaded":
        return "stubs are only for linking: take the stub and its directory off the search path"
    if need.name in catalogue.driver:
        return "install or upgrade NVIDIA's driver; in a container, start it with GPU access"
    if need.name in catalogue.glibc:
        return "use a build made for an older glibc, or a newer system"
    if need.found and (hidden := (need.found.cause or need).hides):
        return f"it hides {hidden[0]}: put that one first on the search path, or get a newer {need.name}"
    if provider := catalogue.provider(need.name):
        newer = "a newer " if need.found else ""
        return f"build a prefix with {newer}{provider.name}, and start the program with `composer run`"
    return f"{'upgrade' if need.found else 'install'} the package that has {need.name}"
